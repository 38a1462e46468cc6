"""A source's scores on a benchmark, and their tables, pictures and files."""
