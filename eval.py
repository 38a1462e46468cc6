"""Score a model or its predictions on a benchmark: python eval.py --help"""

import sys

from mp3d_jax.errors import Mp3dError
from mp3d_jax.evaluation.command import main
from mp3d_jax.training.cluster import join_cluster

if __name__ == "__main__":
    try:
        join_cluster()
        main(sys.argv[1:])
    except Mp3dError as error:
        sys.exit(str(error))
