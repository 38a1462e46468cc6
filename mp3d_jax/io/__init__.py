"""Readers for media and keypoints, and writers for results."""
