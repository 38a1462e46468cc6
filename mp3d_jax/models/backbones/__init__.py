"""Image trunks."""
