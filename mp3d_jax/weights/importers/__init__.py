"""Other projects' checkpoints, read into our networks."""
