import sys

from mp3d_jax.datasets.command import main

main(sys.argv[1:])
