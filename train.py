"""Train a network and export a model folder: python train.py configs/NAME.py --workdir DIR"""

import sys

from mp3d_jax.training.command import main

if __name__ == "__main__":
    main(sys.argv[1:])
