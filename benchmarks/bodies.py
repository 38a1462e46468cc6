"""What bodies add to drawing and saving a frame, beside Pillow painting the same faces.

python benchmarks/bodies.py
"""

import dataclasses
import tempfile
import timeit
from pathlib import Path

import numpy as np
from PIL import Image

import mp3d_jax
from mp3d_jax.io.media.photos import read_photo
from mp3d_jax.io.results.meshes import write_glb
from mp3d_jax.scene import Frame
from mp3d_jax.viz.canvas import Canvas
from mp3d_jax.viz.overlay import draw_overlay
from mp3d_jax.viz.picture import draw_picture
from mp3d_jax.viz.stage import fit_stage

SAMPLE = Path(__file__).parents[1] / "data" / "sample.jpg"
SIZE = 1280, 720


def painted(frame: Frame) -> Image.Image:
    """The usual way without a depth buffer: flat faces from far to near."""
    camera, canvas = frame.camera, Canvas(Image.new("RGB", SIZE))
    faces = np.concatenate([p.body.vertices[p.body.faces] for p in frame.people if p.body])
    normals = np.cross(faces[:, 1] - faces[:, 0], faces[:, 2] - faces[:, 0])
    faces = faces[np.sum(normals * faces[:, 0], axis=1) < 0]
    faces = faces[np.argsort(-faces[..., 2].sum(axis=1))]
    xy = faces[..., :2] / faces[..., 2:] * camera.fx + (camera.cx, camera.cy)
    for corners in xy * SIZE[0] / camera.width:
        canvas.polygon(corners, (200, 200, 200))
    return canvas.finish()


def main() -> None:
    estimator = mp3d_jax.load()
    [frame] = estimator.predict(SAMPLE, mesh=True).frames
    people = tuple(dataclasses.replace(person, body=None) for person in frame.people)
    plain, skeleton = dataclasses.replace(frame, people=people), estimator.skeleton
    pixels, stage = read_photo(SAMPLE)[0], fit_stage([frame], skeleton)
    with tempfile.TemporaryDirectory() as folder:
        jobs = {
            "picture with skeletons": lambda: draw_picture(plain, pixels, skeleton, stage),
            "picture with bodies": lambda: draw_picture(frame, pixels, skeleton, stage),
            "bodies alone, ours": lambda: draw_overlay(frame, None, skeleton, SIZE),
            "bodies alone, Pillow's polygons": lambda: painted(frame),
            "GLB file": lambda: write_glb(frame, Path(folder, "frame.glb")),
        }
        for name, job in jobs.items():
            print(f"{name}: {1000 * min(timeit.repeat(job, number=1, repeat=7)):.1f} ms")


if __name__ == "__main__":
    main()
