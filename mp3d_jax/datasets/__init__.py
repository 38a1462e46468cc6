"""Dataset readers, TFDS builders, Grain pipelines and augmentation."""
