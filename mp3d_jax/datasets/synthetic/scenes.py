"""Random shots of people on a floor, made under `jit`, for learning what they say of the camera.

Each detection is made on its own. What it shares with others, it draws from the same key.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from mp3d_jax.datasets.synthetic.bodies import Body
from mp3d_jax.datasets.synthetic.views import ViewAugmentation, measure
from mp3d_jax.datasets.transforms.draws import Draws
from mp3d_jax.geometry.cameras import ASSUMED_FOV_DEG
from mp3d_jax.geometry.rotations import about, rotate
from mp3d_jax.geometry.skeletons import MP3D

_USUAL_FOCAL = 0.5 / np.tan(np.radians(ASSUMED_FOV_DEG) / 2)
_NEAREST_M = 0.2
_FEWEST_JOINTS = 3
# The frame does the cutting off here.
_LABELS = ViewAugmentation(cut_off_chance=0.03, detector_chance=0.4)


class Sighting(NamedTuple):
    """Image lengths are shares of the image's longer side, from its centre."""

    xy: Float[Array, "*batch 22 2"]
    confidence: Float[Array, "*batch 22"]
    focal: Float[Array, "*batch"]
    up: Float[Array, "*batch 3"]
    """In the camera's frame, on average over the shot."""
    depth_m: Float[Array, "*batch 22"]


class _Camera(NamedTuple):
    focal: Array
    half_size: Array
    distance_m: Array
    """To the people, roughly."""
    height_m: Array
    pitch: Array
    roll: Array


def film(body: Body, shot: Draws, person: Draws, frame: Draws, own: Draws) -> Sighting:
    """`body` has y up, and its pelvis at the origin."""
    camera = _camera(shot)
    level = _on_the_floor(body, camera, shot, person, own)
    moving = shot.chance(0.35) * shot.uniform()
    pitch, roll, height_m = moving * frame.normal((3,)) * jnp.array([0.08, 0.03, 0.15])
    level = level.at[:, 1].add(camera.height_m + height_m)
    joints = rotate(about(2, camera.roll + roll) @ about(0, camera.pitch + pitch), level)
    in_front = joints[:, 2].min() > _NEAREST_M
    joints = joints.at[:, 2].max(_NEAREST_M)
    rays, confidence = measure(joints, _LABELS, shot, own)

    barrel = shot.chance(0.15) * shot.uniform(low=-0.15)
    rays *= 1 + barrel * jnp.minimum(jnp.sum(rays**2, axis=-1, keepdims=True), 1.5)
    cropped = jnp.where(shot.chance(0.1), 0.12, 0.012) * shot.normal((2,))
    xy = rays * camera.focal + cropped
    inside = jnp.all(jnp.abs(xy) < camera.half_size, axis=-1)
    # Labels from motion capture go on beyond the frame.
    confidence *= (inside | shot.chance(0.25)) & in_front
    confidence *= jnp.sum(inside & (confidence > 0)) >= _FEWEST_JOINTS
    up = -(about(2, camera.roll) @ about(0, camera.pitch))[:, 1]
    return Sighting(xy, confidence, camera.focal, up, joints[:, 2])


def _camera(rng: Draws) -> _Camera:
    zoomed = rng.chance(0.07)
    focal = _USUAL_FOCAL * jnp.exp(0.36 * rng.normal() + zoomed * (0.9 + 0.3 * rng.normal()))
    # Mostly the distance has nothing to do with the lens. But a photographer may frame a subject.
    framed = rng.chance(0.25) | zoomed
    distance_m = jnp.where(framed, 4 * focal, 5.0) * jnp.exp(0.7 * rng.normal())
    distance_m = jnp.clip(distance_m, 0.8, 80)
    short = rng.uniform(low=0.5, high=1.0) / 2
    half_size = jnp.where(rng.chance(0.7), jnp.stack([0.5, short]), jnp.stack([short, 0.5]))

    mounted = rng.chance(0.22)
    held_m = jnp.maximum(1.35 + 0.42 * rng.normal(), 0.15)
    height_m = jnp.where(mounted, 1.2 + distance_m * rng.uniform(high=0.7), held_m)
    aimed = jnp.arctan2(height_m - 0.9 - 0.5 * jnp.exp(-distance_m / focal / 2), distance_m)
    half_angle = jnp.arctan(half_size[1] / focal)
    pitch = aimed + half_angle * jnp.clip(0.3 * rng.normal(), -0.8, 0.8)
    levelled = rng.chance(0.2) & (jnp.abs(aimed) < 0.6 * half_angle)
    pitch = jnp.where(levelled, 0.02 * rng.normal(), pitch)
    roll = rng.normal() * jnp.select([rng.chance(0.01), rng.chance(0.12)], [1.5, 0.2], 0.03)
    return _Camera(focal, half_size, distance_m, height_m, pitch, roll)


def _on_the_floor(body: Body, camera: _Camera, shot: Draws, person: Draws, own: Draws) -> Body:
    """With y down and z along the floor, from the point under the camera."""
    # Each dataset has its own idea of how high a joint lies, and each person their own stance.
    offsets_m = 0.01 * shot.normal((22,))
    body = body.at[:, 1].add(offsets_m + offsets_m[MP3D.mirror])
    yaw = person.uniform(high=2 * np.pi) + 2.5 * person.uniform() * own.normal()
    lean = 0.025 * person.normal((2,))
    body = rotate(about(1, yaw) @ about(0, lean[0]) @ about(2, lean[1]), body)
    child = person.chance(0.07) * person.uniform(low=-0.6)
    body *= jnp.exp(0.06 * person.normal() + child)

    uneven_m = shot.chance(0.2) * person.chance(0.6) * 0.1 * camera.distance_m * person.normal()
    in_the_air_m = own.chance(0.06) * 0.2 * own.exponential()
    lowest_m = 0.08 + 0.015 * (person.normal() + own.normal()) + uneven_m + in_the_air_m
    spread, wander = shot.uniform(low=0.05, high=0.45), person.uniform() ** 2
    log_z = spread * person.normal() + 0.3 * wander * own.normal()
    across = shot.uniform(low=0.3) * person.uniform(low=-1.0) + 0.5 * wander * own.normal()
    z = camera.distance_m * jnp.exp(log_z)
    x = z * jnp.sin(across * np.pi / 2) * 0.85 * camera.half_size[0] / camera.focal
    return body * jnp.array([1, -1, -1]) + jnp.stack([x, body[:, 1].min() - lowest_m, z])
