"""Write the labels of a few photos of a COCO file, as configs/hg_rcnn_overfit.py needs."""

import json
import sys
from pathlib import Path

import tyro

from mp3d_jax.datasets.coco import first_photos, read_labels
from mp3d_jax.errors import Mp3dError
from mp3d_jax.io.files import replacing


def main(labels: Path, out: Path, /, photos: int = 16) -> None:
    """Keep the first `photos` photos in which someone has keypoints."""
    try:
        with replacing(out) as partial:
            partial.write_text(json.dumps(first_photos(read_labels(labels), photos)))
    except Mp3dError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    tyro.cli(main)
