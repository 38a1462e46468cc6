"""The training loop's machinery: devices, checkpoints, logs and signals."""
