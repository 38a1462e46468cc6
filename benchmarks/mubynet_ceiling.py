"""The AP of volumes drawn from true labels: what a canvas's size leaves within reach.

    python -m benchmarks.mubynet_ceiling data annotations.json photos --long-sides 448 560 672

Their 3D poses are model-labelled, as in training. Nothing is learnt: limbs get geometric scores.
"""

import dataclasses
import itertools
from pathlib import Path

import grain
import numpy as np
import tyro

from mp3d_jax.datasets.coco import Coco, read_labels
from mp3d_jax.datasets.transforms.windows import renamed
from mp3d_jax.evaluation.benchmarks.coco_ap import average_precisions
from mp3d_jax.evaluation.pose_table import PoseTable
from mp3d_jax.geometry.skeletons import MP3D
from mp3d_jax.training.lifted_labels import Labeller
from tests.fixtures.volumes import CONFIG, Oracle, labels_of, seeing


def main(
    data: Path,
    annotations: str,
    images: str,
    /,
    long_sides: tuple[int, ...] = (560,),
    photos: int = 300,
) -> None:
    """Score the first `photos` on 4:3 canvases. The other two paths are within `data`."""
    reader, labels = Coco(annotations, images), read_labels(data / annotations)
    labels["images"], theirs = labels["images"][:photos], reader.skeleton(data)
    chosen = [renamed(x, theirs, MP3D, ()) for x in itertools.islice(reader.read(data), photos)]
    chosen = list(Labeller("default", MP3D)(grain.MapDataset.source(chosen)))
    slots = max(photo.labelled.any(axis=-1).sum() for photo in chosen)
    # Everything is drawn in the corner of one square, so that one program serves.
    side, shown = max(long_sides), {}
    find = seeing(Oracle(dataclasses.replace(CONFIG, canvas_px=(side, side))), lambda: shown)
    blank = np.zeros((side, side, 3), np.uint8)

    for long_side in long_sides:
        frames, joints_px, scores = [], [], []
        for frame, (photo, image) in enumerate(zip(chosen, labels["images"], strict=True)):
            short, long = sorted((image["width"], image["height"]))
            scale, posed = long_side * min(1 / long, 0.75 / short), photo.labelled.any(axis=-1)
            xy_px = (photo.joints_px[posed] + 0.5) * scale - 0.5
            area_px = photo.area_px[posed] * scale**2
            rows = xy_px, photo.joints_camera_m[posed], photo.labelled[posed]
            shown.update(labels_of(*rows, area_px=area_px, slots=slots))
            (people,) = find([blank], 0.0)
            frames += [frame] * len(people)
            joints_px += list((people.xy_px + 0.5) / scale - 0.5)
            scores += list(people.scores)
        found = PoseTable.of(MP3D, frames, joints_px=np.array(joints_px), score=np.array(scores))
        figures = average_precisions(labels, found)
        print(f"{long_side} px:", ", ".join(f"{name} {x:.1f}" for name, x in figures.items()))


if __name__ == "__main__":
    tyro.cli(main)
