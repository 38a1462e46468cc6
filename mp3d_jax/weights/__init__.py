"""Model folders, and importers for other projects' checkpoints."""
