"""What a camera and a keypoint detector would make of a body, made under `jit`.

Everything here is in the joint order of `skeletons.MP3D`.
"""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from mp3d_jax.datasets.transforms.draws import Draws
from mp3d_jax.geometry.rotations import about, rotate, unit
from mp3d_jax.geometry.skeletons import COCO, MP3D

Joints = Float[Array, "22 3"]

_FACE = np.isin(MP3D.joints, COCO.joints[:5])
_CROWN = np.isin(MP3D.joints, ("head_top", "neck"))
_INNER = np.isin(MP3D.joints, ("pelvis", "spine", "head"))
_HEAD = MP3D.joints.index("head")
_FEWEST_GIVEN = 3


@dataclasses.dataclass(frozen=True)
class ViewAugmentation:
    detector_chance: float = 0.5
    """Errors then follow the confidences. Otherwise every given joint has confidence 1."""
    label_noise_m: tuple[float, float] = (0.002, 0.025)
    cut_off_chance: float = 0.2
    face_chance: float = 0.55
    crown_chance: float = 0.65
    """That head top and neck are given."""
    log_focal_sd: float = 0.15
    """How wrong the focal length is that turns pixels into rays."""


class View(NamedTuple):
    joints_camera_m: Float[Array, "*batch 22 3"]
    rays: Float[Array, "*batch 22 2"]
    confidence: Float[Array, "*batch 22"]
    true_rays: Float[Array, "*batch 22 2"]
    """The same noisy joints as `rays`, through the true focal length."""


def observe(body: Joints, how: ViewAugmentation, rng: Draws) -> View:
    """Film a body that has y up from a random place."""
    joints = _in_random_camera(body, rng)
    rays, confidence = measure(joints, how, rng, rng)
    lens_error = jnp.exp(how.log_focal_sd * rng.normal() * rng.exponential())
    return View(joints, rays * lens_error, confidence, rays)


def measure(
    joints: Joints, how: ViewAugmentation, tool: Draws, rng: Draws
) -> tuple[Float[Array, "22 2"], Float[Array, "22"]]:
    """Noisy rays and their confidences. `tool` draws what a whole dataset has in common."""
    rays = joints[:, :2] / joints[:, 2:]
    given = _given(joints, rays, how, tool, rng)
    depth = joints[:, 2].mean()
    low, high = np.log(how.label_noise_m)
    label_noise_m = jnp.exp(tool.uniform(low=low, high=high)) * jnp.where(_FACE, 0.5, 1)
    labels = rays + label_noise_m[:, None] * rng.normal((22, 2)) / depth
    detections, confidence = _detected(rays, depth, rng)
    detector = tool.chance(how.detector_chance)
    return jnp.where(detector, detections, labels), given * jnp.where(detector, confidence, 1)


def _in_random_camera(body: Joints, rng: Draws) -> Joints:
    """Mostly a hand-held or tripod camera at eye height, but sometimes anywhere."""
    centre = body.mean(axis=0)
    distance = jnp.clip(4.5 * jnp.exp(0.65 * rng.normal()), 1.5, 60)
    distance = jnp.where(rng.chance(0.05), rng.uniform(low=0.7, high=2.0), distance)
    unusual = rng.chance(0.15)
    camera_height = jnp.maximum(1.35 + 0.45 * rng.normal(), 0.2)
    rise = camera_height - (centre[1] - body[:, 1].min() + 0.07)
    elevation = jnp.where(unusual, 0.3 + 0.4 * rng.normal(), jnp.arctan2(rise, distance))
    # A photographer tilts toward the person, part of the way.
    below_axis = jnp.clip(elevation * rng.uniform() + 0.12 * rng.normal(), -0.55, 0.55)
    beside_axis = jnp.clip(0.28 * rng.normal(), -0.8, 0.8)
    roll = rng.normal() * jnp.select([rng.chance(0.02), unusual], [1.5, 0.2], 0.04)
    level = rotate(about(1, rng.uniform(high=2 * np.pi)), body - centre) * jnp.array([1, -1, -1])
    toward = rotate(about(1, beside_axis) @ about(0, -elevation), jnp.array([[0.0, 0.0, 1.0]]))
    R_camera_level = about(2, roll) @ about(0, elevation - below_axis)
    joints = rotate(R_camera_level, level + distance * toward)
    return joints.at[:, 2].add(jnp.maximum(0.4 - joints[:, 2].min(), 0))


def _given(
    joints: Joints, rays: Float[Array, "22 2"], how: ViewAugmentation, tool: Draws, rng: Draws
) -> Bool[Array, "22"]:
    """Which joints the user's skeleton has, less those that are hidden or out of the frame."""
    has = ~(_FACE | _CROWN | _INNER)
    has |= _FACE & tool.chance(how.face_chance)
    has |= _CROWN & tool.chance(how.crown_chance)
    has |= (_INNER | _CROWN) & tool.chance(0.15) & tool.chance(0.75, (22,))
    outward = jnp.sum(unit(joints - joints[_HEAD]) * unit(joints), axis=-1)
    seen = ~(_FACE & (outward > 0.45 + 0.2 * rng.normal((22,))) & rng.chance(0.7))
    seen &= ~rng.chance(rng.chance(0.35) * 0.15 * rng.exponential(), (22,))
    edge = jnp.where(rng.chance(0.8), 0.1 * rng.normal(), rng.uniform(high=2 * np.pi))
    along = rays[:, 0] * jnp.sin(edge) + rays[:, 1] * jnp.cos(edge)
    kept = rng.uniform(low=0.07) * jnp.ptp(along)
    seen &= ~rng.chance(how.cut_off_chance) | (along - along.min() < kept)
    return jnp.where(jnp.sum(has & seen) >= _FEWEST_GIVEN, has & seen, has)


def _detected(
    rays: Float[Array, "22 2"], depth_m: Float[Array, ""], rng: Draws
) -> tuple[Float[Array, "22 2"], Float[Array, "22"]]:
    """Small errors on sure joints; large ones, and left taken for right, on doubtful joints."""
    difficulty = 0.08 + 0.75 * rng.uniform() ** 2
    confidence = jnp.maximum(jnp.exp(-difficulty * (0.3 + rng.exponential((22,)))), 0.05)
    doubt = 1 - confidence
    # Follows the crop network's errors on held-out training photos.
    sd_m = (0.014 + 0.13 * doubt**2) * jnp.where(_FACE, 0.5, 1)
    sd_m *= jnp.exp(0.3 * rng.normal() + 0.4 * rng.normal((22,)))
    swapped = rng.chance(0.25 * doubt**2, (22,))
    rays = jnp.where(swapped[:, None], rays[MP3D.mirror], rays)
    return rays + sd_m[:, None] * rng.normal((22, 2)) / depth_m, confidence
