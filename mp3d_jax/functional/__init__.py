"""The pipeline as pure functions, for `jit`, `vmap`, `grad` and `jax.export`."""
