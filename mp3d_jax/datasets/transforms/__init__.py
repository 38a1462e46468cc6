"""Augmentation, and the batches that some networks need."""
