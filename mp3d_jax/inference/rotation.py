"""Quarter turns, clockwise, of everything that is measured in an image's pixels."""

import dataclasses

import numpy as np
from jaxtyping import Float

from mp3d_jax.geometry.people import People
from mp3d_jax.scene import Camera

ROTATIONS = (0, 90, 180, 270)
_Size = tuple[int, int]


def rotated_size(size_px: _Size, degrees: int) -> _Size:
    return (size_px[1], size_px[0]) if degrees % 180 else size_px


def rotated_points(
    xy_px: Float[np.ndarray, "*batch 2"], size_px: _Size, degrees: int
) -> Float[np.ndarray, "*batch 2"]:
    """`size_px` is the image's before the turn."""
    for done in range(0, degrees, 90):
        height = rotated_size(size_px, done)[1]
        xy_px = np.stack([height - 1 - xy_px[..., 1], xy_px[..., 0]], axis=-1)
    return xy_px


def rotated_boxes(
    xyxy_px: Float[np.ndarray, "person 4"], size_px: _Size, degrees: int
) -> Float[np.ndarray, "person 4"]:
    corners = rotated_points(xyxy_px.reshape(-1, 2, 2), size_px, degrees)
    return np.sort(corners, axis=1).reshape(-1, 4)


def rotated_people(people: People, size_px: _Size, degrees: int) -> People:
    xy_px = rotated_points(np.asarray(people.joints_image), size_px, degrees)
    return people.replace(
        box=rotated_boxes(np.asarray(people.box), size_px, degrees),
        joints_image=np.where(people.confidence[..., None] > 0, xy_px, 0),
    )


def rotated_camera(camera: Camera, degrees: int) -> Camera:
    for _ in range(degrees // 90):
        lens = list(camera.distortion)
        # OpenCV's (p2, p1), (s1, s3) and (s2, s4) are vectors in the image.
        for x, y in (3, 2), (8, 10), (9, 11):
            if y < len(lens):
                lens[x], lens[y] = -lens[y], lens[x]
        camera = dataclasses.replace(
            camera,
            width=camera.height,
            height=camera.width,
            fx=camera.fy,
            fy=camera.fx,
            cx=camera.height - 1 - camera.cy,
            cy=camera.cx,
            distortion=tuple(lens),
            up=camera.up and (-camera.up[1], camera.up[0], camera.up[2]),
        )
    return camera
