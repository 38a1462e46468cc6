"""Skeletons, cameras, boxes and rotations. Integer pixel coordinates are pixel centres."""
