"""What a camera and a keypoint detector would make of a body, made under `jit`.

Everything here is in the joint order of `skeletons.MP3D`.
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from mp3d_jax.datasets.transforms.draws import Draws
from mp3d_jax.geometry.people import POSTURES
from mp3d_jax.geometry.rotations import about, rotate, unit
from mp3d_jax.geometry.skeletons import COCO, MP3D

Joints = Float[Array, "22 3"]

_FACE = np.isin(MP3D.joints, COCO.joints[:5])
_CROWN = np.isin(MP3D.joints, ("head_top", "neck"))
_INNER = np.isin(MP3D.joints, ("pelvis", "spine", "head"))
_HEAD, _SPINE, _PELVIS = MP3D.indices("head", "spine", "pelvis")
_HIPS, _KNEES, _ANKLES = (
    MP3D.indices(f"left_{part}", f"right_{part}") for part in ("hip", "knee", "ankle")
)
_FEWEST_GIVEN = 3
_DETECTOR_FACE_CHANCE = 0.9
_POSTURE_SKILL = 2.6
"""At best, a posture scores this many standard deviations more where it is the true one."""

# Each part's parent, the correlation of their errors, and how hard the part is to find. These and
# the errors' sizes follow the crop network on COCO training photos that it was not trained on.
_PARTS = {
    "pelvis": ("pelvis", 0.0, 1.2),
    "hip": ("pelvis", 0.75, 1.25),
    "knee": ("hip", 0.3, 1.25),
    "ankle": ("knee", 0.4, 1.1),
    "spine": ("pelvis", 0.7, 1.0),
    "neck": ("spine", 0.7, 0.7),
    "shoulder": ("neck", 0.55, 0.6),
    "elbow": ("shoulder", 0.3, 0.9),
    "wrist": ("elbow", 0.4, 1.2),
    "head": ("neck", 0.4, 0.6),
    "head_top": ("head", 0.5, 0.7),
    "nose": ("head", 0.85, 0.35),
    "eye": ("head", 0.85, 0.35),
    "ear": ("head", 0.7, 0.9),
}


def _part(joint: str) -> str:
    return joint.removeprefix("left_").removeprefix("right_")


def _correlating(correlation: Callable[[str], float]) -> Float[np.ndarray, "22 22"]:
    """Mixes independent unit normals so that each is correlated with its parent."""

    def row(joint: str) -> np.ndarray:
        own, part = np.eye(22)[MP3D.joints.index(joint)], _part(joint)
        if (parent := _PARTS[part][0]) == part:
            return own
        parent = parent if parent in MP3D.joints else joint.replace(part, parent)
        return correlation(part) * row(parent) + np.sqrt(1 - correlation(part) ** 2) * own

    return np.array([row(joint) for joint in MP3D.joints], np.float32)


_SHARED_ERRORS = _correlating(lambda part: _PARTS[part][1])
_SHARED_DOUBT = _correlating(lambda _: 0.7)
_DIFFICULTY = np.array([_PARTS[_part(joint)][2] for joint in MP3D.joints], np.float32)


@dataclasses.dataclass(frozen=True)
class ViewAugmentation:
    detector_chance: float = 0.5
    """Errors then follow the confidences. Otherwise every given joint has confidence 1."""
    label_noise_m: tuple[float, float] = (0.002, 0.025)
    cut_off_chance: float = 0.2
    face_chance: float = 0.55
    """That labels have the face, and with it COCO's hips. Detectors nearly always do."""
    crown_chance: float = 0.65
    """That head top and neck are given."""
    log_focal_sd: float = 0.15
    """How wrong the focal length is that turns pixels into rays."""
    mounted_chance: float = 0.15
    """That the camera looks down from a wall, a ceiling or a drone."""
    furniture_chance: float = 0.06
    """That something hides the legs of someone who stands."""
    blanket_chance: float = 0.0
    """That something hides the legs, and perhaps the hips, of someone who lies."""


class _Tool(NamedTuple):
    """A detector, or a way of labelling."""

    detector: Bool[Array, ""]
    face: Bool[Array, ""]
    has: Bool[Array, "22"]
    label_sd_m: Float[Array, ""]


class View(NamedTuple):
    joints_camera_m: Float[Array, "*batch 22 3"]
    rays: Float[Array, "*batch 22 2"]
    confidence: Float[Array, "*batch 22"]
    true_rays: Float[Array, "*batch 22 2"]
    """The same noisy joints as `rays`, through the true focal length."""
    posture_log_odds: Float[Array, "*batch posture"]
    up: Float[Array, "*batch 3"]
    """As something else in the picture shows it, with an error of `up_sd` radians."""
    up_sd: Float[Array, "*batch"]


def observe(body: Joints, how: ViewAugmentation, rng: Draws) -> View:
    """Film a body that has y up from a random place."""
    tool = _tool(how, rng)
    body = jnp.where(tool.face, _as_coco_labels(body), body)
    joints, up = _in_random_camera(body, how.mounted_chance, rng)
    hidden = _behind_furniture(body, how.furniture_chance, rng)
    hidden |= _under_a_blanket(body, how.blanket_chance, rng)
    rays, confidence = _measure(joints, hidden, how, tool, rng)
    lens_error = jnp.exp(how.log_focal_sd * rng.normal() * rng.exponential())
    looks = tool.detector * _posture_log_odds(body, confidence, rng)
    return View(joints, rays * lens_error, confidence, rays, looks, *_noisy_up(up, rng))


def measure(
    joints: Joints, how: ViewAugmentation, tool: Draws, rng: Draws
) -> tuple[Float[Array, "22 2"], Float[Array, "22"]]:
    """Noisy rays and their confidences. `tool` draws what a whole dataset has in common."""
    return _measure(joints, jnp.zeros(22, bool), how, _tool(how, tool), rng)


def _posture_log_odds(
    body: Joints, confidence: Float[Array, "22"], rng: Draws
) -> Float[Array, " posture"]:
    """The exact log likelihood ratios of a classifier that is weak for some people."""
    skill = rng.uniform(high=_POSTURE_SKILL) * (confidence[_KNEES].sum() < 1)
    truth = np.arange(len(POSTURES)) == _posture(body)
    logits = skill * (skill * truth + rng.normal((len(POSTURES),)))
    return logits - logits[0]


def _posture(body: Joints) -> Int[Array, ""]:
    trunk_rise = unit(body[_HEAD] - body[_PELVIS])[1]
    bent = unit(body[_KNEES] - body[_HIPS])[:, 1].mean() > -0.6
    return bent * jnp.where(trunk_rise > 0.7, POSTURES.index("sitting"), POSTURES.index("lying"))


def _noisy_up(up: Float[Array, "3"], rng: Draws) -> tuple[Float[Array, "3"], Float[Array, ""]]:
    """The error bar is often too small, and now and then the picture deceives altogether."""
    sd = jnp.where(rng.chance(0.25), 1.0, 0.015 * jnp.exp(rng.uniform(high=2.6)))
    error = jnp.where(rng.chance(0.03), 0.6, sd * jnp.exp(0.5 * rng.normal()))
    return unit(up + error * rng.normal((3,))), sd


def _in_random_camera(
    body: Joints, mounted_chance: float, rng: Draws
) -> tuple[Joints, Float[Array, "3"]]:
    """Mostly at eye height, but sometimes anywhere. Also which way is up in the camera's frame."""
    centre = body.mean(axis=0)
    distance = jnp.clip(4.5 * jnp.exp(0.65 * rng.normal()), 1.5, 60)
    distance = jnp.where(rng.chance(0.05), rng.uniform(low=0.7, high=2.0), distance)
    unusual = rng.chance(0.08)
    camera_height = jnp.maximum(1.35 + 0.45 * rng.normal(), 0.2)
    rise = camera_height - (centre[1] - body[:, 1].min() + 0.07)
    elevation = jnp.where(unusual, 0.1 + 0.4 * rng.normal(), jnp.arctan2(rise, distance))
    from_above = jnp.minimum(0.2 + 0.3 * rng.exponential() + 0.2 * rng.uniform(), 1.5)
    elevation = jnp.where(rng.chance(mounted_chance), from_above, elevation)
    # A photographer tilts toward the person, part of the way.
    below_axis = jnp.minimum(elevation, 0.5) * rng.uniform() + 0.12 * rng.normal()
    below_axis = jnp.clip(below_axis, -0.55, 0.55)
    beside_axis = jnp.clip(0.28 * rng.normal(), -0.8, 0.8)
    # Seen from straight above, a picture has no upright.
    any_roll = rng.chance(0.03) | (elevation > 1.3)
    roll = rng.normal() * jnp.select([any_roll, unusual], [2.0, 0.25], 0.04)
    level = rotate(about(1, rng.uniform(high=2 * np.pi)), body - centre) * jnp.array([1, -1, -1])
    toward = rotate(about(1, beside_axis) @ about(0, -elevation), jnp.array([[0.0, 0.0, 1.0]]))
    R_camera_level = about(2, roll) @ about(0, elevation - below_axis)
    joints = rotate(R_camera_level, level + distance * toward)
    return joints.at[:, 2].add(jnp.maximum(0.4 - joints[:, 2].min(), 0)), -R_camera_level[:, 1]


def _tool(how: ViewAugmentation, rng: Draws) -> _Tool:
    detector = rng.chance(how.detector_chance)
    face = rng.chance(jnp.where(detector, _DETECTOR_FACE_CHANCE, how.face_chance))
    has = ~(_FACE | _CROWN | _INNER) | (_FACE & face) | (_CROWN & rng.chance(how.crown_chance))
    has |= (_INNER | _CROWN) & rng.chance(0.15) & rng.chance(0.75, (22,))
    low, high = np.log(how.label_noise_m)
    return _Tool(detector, face, jnp.asarray(has), jnp.exp(rng.uniform(low=low, high=high)))


def _as_coco_labels(body: Joints) -> Joints:
    """In COCO's training labels the hips are lower and wider than the motion capture's."""
    up, across = unit(body[_SPINE] - body[_PELVIS]), unit(body[_HIPS] - body[_HIPS[::-1]])
    body = body.at[_HIPS].add(0.012 * across - 0.02 * up).at[_PELVIS].add(-0.02 * up)
    return body + 0.012 * up * _FACE[:, None]


def _behind_furniture(body: Joints, chance: float, rng: Draws) -> Bool[Array, "22"]:
    """What is lower than the top of a table or a fence. It hides the seated far more often."""
    rise = body[:, 1] - body[_PELVIS, 1]
    seated = (rise[_KNEES].min() > -0.2) & (rise[_ANKLES].max() < -0.15)
    top = 0.18 - jnp.where(seated, 0.2, 0.68) * (1 - rng.uniform())
    return rng.chance(jnp.where(seated, 5, 1) * chance) & (rise[_HEAD] > 0.4) & (rise < top)


def _under_a_blanket(body: Joints, chance: float, rng: Draws) -> Bool[Array, "22"]:
    legs = np.isin(np.arange(22), [_KNEES, _ANKLES])
    hips = np.isin(np.arange(22), [*_HIPS, _PELVIS, _SPINE]) & rng.chance(0.6)
    in_bed = (_posture(body) == POSTURES.index("lying")) & (jnp.ptp(body[:, 1]) < 0.7)
    return rng.chance(chance) & in_bed & (legs | hips)


def _measure(
    joints: Joints, hidden: Bool[Array, "22"], how: ViewAugmentation, tool: _Tool, rng: Draws
) -> tuple[Float[Array, "22 2"], Float[Array, "22"]]:
    rays = joints[:, :2] / joints[:, 2:]
    guessed = hidden & tool.detector & rng.chance(0.35, (22,))
    seen = tool.has & _seen(joints, rays, how, rng) & (guessed | ~hidden)
    given = jnp.where(seen.sum() >= _FEWEST_GIVEN, seen, tool.has)

    confidence = _confidence(joints, guessed, rng)
    doubt = 1 - confidence
    spread = jnp.exp(0.3 * rng.normal() + (0.25 + 0.6 * doubt) * rng.normal((22,)))
    detector_sd_m = (0.015 + 0.12 * doubt**2) * spread
    sd_m = jnp.where(tool.detector, detector_sd_m, tool.label_sd_m) * np.where(_FACE, 0.5, 1)
    errors_m = sd_m[:, None] * (_SHARED_ERRORS @ rng.normal((22, 2)))
    swapped = tool.detector & _swapped(doubt, rng)
    rays = jnp.where(swapped[:, None], rays[MP3D.mirror], rays) + errors_m / joints[:, 2].mean()
    return rays, given * jnp.where(tool.detector, confidence, 1)


def _seen(
    joints: Joints, rays: Float[Array, "22 2"], how: ViewAugmentation, rng: Draws
) -> Bool[Array, "22"]:
    """Less the far side of the face, a few joints at random, and what the frame cuts off."""
    outward = jnp.sum(unit(joints - joints[_HEAD]) * unit(joints), axis=-1)
    seen = ~(_FACE & (outward > 0.45 + 0.2 * rng.normal((22,))) & rng.chance(0.7))
    seen &= ~rng.chance(rng.chance(0.35) * 0.15 * rng.exponential(), (22,))
    edge = jnp.where(rng.chance(0.8), 0.1 * rng.normal(), rng.uniform(high=2 * np.pi))
    along = rays[:, 0] * jnp.sin(edge) + rays[:, 1] * jnp.cos(edge)
    kept = rng.uniform(low=0.07) * jnp.ptp(along)
    return jnp.logical_and(seen, ~rng.chance(how.cut_off_chance) | (along - along.min() < kept))


def _confidence(joints: Joints, guessed: Bool[Array, "22"], rng: Draws) -> Float[Array, "22"]:
    """Some people are hard to read, and some limbs, above all those on the far side."""
    behind_m = joints[:, 2] - joints[MP3D.mirror, 2]
    difficulty = (0.08 + 0.75 * rng.uniform() ** 2) * _DIFFICULTY
    difficulty *= jnp.exp(0.85 * _SHARED_DOUBT @ rng.normal((22,)) + 0.7 * behind_m)
    return jnp.maximum(0.95 * jnp.exp(-difficulty - guessed), 0.05)


def _swapped(doubt: Float[Array, "22"], rng: Draws) -> Bool[Array, "22"]:
    """Left is taken for right in a doubtful joint, in both legs, or in the whole body."""
    legs = np.isin(np.arange(22), [_KNEES, _ANKLES])
    swapped = rng.chance(0.14 * doubt**2, (22,))
    swapped |= legs & rng.chance(0.15 * doubt[legs].mean() ** 2)
    return swapped ^ rng.chance(0.1 * doubt.mean() ** 2)
