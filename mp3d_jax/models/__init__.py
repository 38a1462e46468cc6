"""Networks, as Flax NNX modules. Nothing here touches a file."""
