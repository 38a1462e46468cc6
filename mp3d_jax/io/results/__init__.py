"""The output folder, and `poses.json`."""
