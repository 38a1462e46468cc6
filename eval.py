"""Score a model or its predictions on a benchmark: python eval.py {mupots,coco} --help"""

import sys

from mp3d_jax.evaluation.command import main

if __name__ == "__main__":
    main(sys.argv[1:])
