"""The host's side of inference: reading ahead, batching, devices, tiling and the `Estimator`."""
