"""Bodies, cameras and scenes that are generated under `jit`."""
