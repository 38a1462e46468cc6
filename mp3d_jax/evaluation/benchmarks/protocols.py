"""Each benchmark's rules, as a function of one frame's padded labels and predictions."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from mp3d_jax.evaluation import matching
from mp3d_jax.evaluation.matching import Match, Slots
from mp3d_jax.evaluation.metrics import (
    PCK_MM,
    Tally,
    about_people,
    aligned,
    auc,
    curve,
    lengths,
    mean,
    percent,
)
from mp3d_jax.geometry import skeletons
from mp3d_jax.geometry.skeletons import H36M, LSP, MUPOTS, Skeleton


class Comparison(NamedTuple):
    tallies: dict[str, Tally]
    """A dot in a name nests it in the JSON. Those of `curves.` have a value for each threshold."""
    match: Int[Array, "*slot"]
    errors: Float[Array, "*slot joint"]
    """What the sheet of cases ranks people by."""


class Scale(NamedTuple):
    unit: str
    thresholds: np.ndarray
    """Of the PCK curves."""


MILLIMETRES = Scale("mm", np.arange(0, 301, 10))
_HEADS = Scale("head sizes", np.arange(51) / 100)
_SIDES = Scale("× √area", np.arange(31) / 100)


@dataclasses.dataclass(frozen=True, eq=False)
class Protocol:
    name: str
    compare: Callable[[Slots, Slots], Comparison]
    skeleton: Skeleton
    scored: tuple[str, ...]
    """Those of them that a person has labels for."""
    needs: tuple[str, ...]
    """The joints that predictions must have."""
    spaces: tuple[int, ...]
    """2, 3 or both: what predictions must be given in."""
    tables: Mapping[str, Mapping[str, str]]
    """By title, the name of a tally for each column's heading."""
    scale: Scale = MILLIMETRES

    def without(self, *joints: str) -> "Protocol":
        """For a model that lacks these joints."""
        return dataclasses.replace(
            self,
            name=f"{self.name}, without {', '.join(joints)}",
            scored=tuple(name for name in self.scored if name not in joints),
            needs=tuple(name for name in self.needs if name not in joints),
        )


_PEOPLE = {
    "Found %": "people.found",
    "False %": "people.false",
    "Depth error mm": "people.depth_error_mm",
    "Depth order %": "people.depth_order",
    "Focal error %": "people.focal_error",
}
_PELVIS = 14
_PARENTS = (1, 15, 1, 2, 3, 1, 5, 6, 14, 8, 9, 14, 11, 12, _PELVIS, 14, 1)
_PARENTS_FIRST = (15, 1, 0, 16, *range(2, 14))
_FOURTEEN, _UPPER_BODY = np.arange(17) < 14, np.arange(17) < 8


def _mupots(matcher: Callable[[Slots, Slots], Match], true: Slots, found: Slots) -> Comparison:
    paired = found.take(match := matcher(true, found))
    offsets = _retargeted(paired.joints_mm, true.joints_mm) - true.joints_mm
    relative = lengths(offsets - offsets[:, _PELVIS, None], paired.present)
    matched = true.scored & paired.present[:, None]
    # Setting 2 confuses people in similar poses, which would pass for errors in depth.
    tallies = about_people(true, found, matching.by_votes(true, found))
    tallies["upper_body.pck"] = percent(relative < PCK_MM, true.scored & _UPPER_BODY)
    for mode, errors in (("relative", relative), ("absolute", lengths(offsets, paired.present))):
        tallies[f"{mode}_matched.mpjpe_mm"] = mean(errors, matched)
        for variant, where in ((f"{mode}_all", true.scored), (f"{mode}_matched", matched)):
            tallies |= {
                f"{variant}.pck": percent(errors < PCK_MM, where),
                f"{variant}.auc": auc(errors, where),
                # The script's occlusion tables, unlike its main one, accept exactly 150 mm.
                f"{variant}.pck_occluded": percent(errors <= PCK_MM, where & true.occluded),
                f"{variant}.pck_visible": percent(errors <= PCK_MM, where & ~true.occluded),
            }
        tallies[f"curves.{mode}_all"] = _curve(errors, true.scored)
    tallies["curves.relative_occluded"] = _curve(relative, true.scored & true.occluded)
    return Comparison(tallies, match, relative)


def _retargeted(
    found_mm: Float[Array, "person 17 3"], true_mm: Float[Array, "person 17 3"]
) -> Float[Array, "person 17 3"]:
    """The predicted bone directions with the true bone lengths."""
    found_bones, true_bones = (x - x[:, np.array(_PARENTS)] for x in (found_mm, true_mm))
    length, true_length = (
        jnp.linalg.norm(x, axis=-1, keepdims=True) for x in (found_bones, true_bones)
    )
    bones = found_bones * true_length / length
    moved = {_PELVIS: found_mm[:, _PELVIS]}
    for joint in _PARENTS_FIRST:
        moved[joint] = moved[_PARENTS[joint]] + bones[:, joint]
    return jnp.stack([moved[joint] for joint in range(17)], axis=1)


def _poses(matcher: Callable[[Slots, Slots], Match], true: Slots, found: Slots) -> Comparison:
    """The error with pelvises aligned, and with the whole pose aligned."""
    paired = found.take(match := matcher(true, found))
    matched = true.scored & paired.present[:, None]
    tallies = about_people(true, found, matching.by_place(true, found))
    errors = {
        "relative": paired.pose_mm,
        "aligned": aligned(paired.pose_mm, true.pose_mm, matched),
    }
    for mode, pose_mm in errors.items():
        errors[mode] = lengths(pose_mm - true.pose_mm, paired.present)
        tallies[f"{mode}.mpjpe_mm"] = mean(errors[mode], matched)
        tallies[f"curves.{mode}"] = _curve(errors[mode], true.scored)
    return Comparison(tallies, match, errors["relative"])


def _mpi_inf_3dhp(true: Slots, found: Slots) -> Comparison:
    """The script averages the error of all 17 joints, but counts hits among 14."""
    tallies, match, errors = _poses(matching.by_place, true, found)
    where = true.scored & _FOURTEEN
    tallies = {name: tally for name, tally in tallies.items() if not name.startswith("curves.")}
    tallies["relative.pck"] = percent(errors < PCK_MM, where)
    tallies["relative.auc"] = auc(errors, where)
    return Comparison(tallies | {"curves.relative": _curve(errors, where)}, match, errors)


def _curve(errors_mm: Array, where: Array) -> Tally:
    return curve(errors_mm[..., None] < MILLIMETRES.thresholds, where)


def _in_image(
    matcher: Callable[[Slots, Slots], Match], scale: Scale, true: Slots, found: Slots
) -> Comparison:
    paired = found.take(match := matcher(true, found))
    errors = lengths(paired.joints_px - true.joints_px, paired.present) / true.size_px[:, None]
    pck = curve(errors[..., None] <= scale.thresholds, true.scored)
    return Comparison({"curves.all": pck}, match, errors)


MPII_PARTS = {"head": ("head_top",)} | {
    part: (f"left_{part}", f"right_{part}")
    for part in ("shoulder", "elbow", "wrist", "hip", "knee", "ankle")
}
"""A column is the mean of its joints' scores, however many labels each has."""


def _mpii(true: Slots, found: Slots) -> Comparison:
    tallies, match, errors = _in_image(matching.by_place, _HEADS, true, found)
    tallies["pckh"] = percent(errors <= 0.5, true.scored)
    tallies["pckh_tenth"] = percent(errors <= 0.1, true.scored)
    for i, joint in enumerate(LSP.joints):
        tallies[f"joints.{joint}"] = percent(errors[:, i] <= 0.5, true.scored[:, i])
    return Comparison(tallies, match, errors)


def _mupots_setting(number: int, matcher: Callable[[Slots, Slots], Match]) -> Protocol:
    pck = {
        f"{mode.title()}, {who}": f"{mode}_{who}.pck"
        for mode in ("relative", "absolute")
        for who in ("all", "matched")
    }
    relative = {
        "AUC": "relative_all.auc",
        "Occluded PCK": "relative_all.pck_occluded",
        "Visible PCK": "relative_all.pck_visible",
        "Upper body PCK": "upper_body.pck",
        "MPJPE mm, matched": "relative_matched.mpjpe_mm",
    }
    tables = {"PCK": pck, "Relative, all people": relative, "People": _PEOPLE}
    joints = MUPOTS.joints[:14], MUPOTS.joints[:16]
    compare = functools.partial(_mupots, matcher)
    return Protocol(f"MuPoTS-3D, Setting {number}", compare, MUPOTS, *joints, (2, 3), tables)


def _in_space(
    name: str,
    compare: Callable[[Slots, Slots], Comparison],
    skeleton: Skeleton,
    columns: Mapping[str, str],
) -> Protocol:
    tables = {"Poses": columns, "People": _PEOPLE}
    return Protocol(name, compare, skeleton, skeleton.joints, skeleton.joints, (3,), tables)


def coco(skeleton: Skeleton) -> Protocol:
    """For the curve and the sheet. Its AP comes from pycocotools."""
    sizes = {"AP": "ap", "AP50": "ap50", "AP75": "ap75", "Small": "ap_small"}
    sizes |= {"Medium": "ap_medium", "Large": "ap_large", "AR": "ar"}
    tables = {"Keypoints": sizes, "Boxes": {name: f"box.{key}" for name, key in sizes.items()}}
    return Protocol("COCO, people", _coco, skeleton, skeleton.joints, (), (), tables, _SIDES)


_coco = functools.partial(_in_image, matching.by_overlap, _SIDES)
_one_person = functools.partial(_poses, matching.by_place)
_ERRORS = {"MPJPE mm": "relative.mpjpe_mm", "Aligned MPJPE mm": "aligned.mpjpe_mm"}

MUPOTS_SETTINGS = {
    1: _mupots_setting(1, matching.by_votes),
    2: _mupots_setting(2, matching.by_pose),
}
HUMAN36M = _in_space(
    "Human3.6M, protocols 1 and 2",
    _one_person,
    H36M,
    {"Protocol 1 mm": "relative.mpjpe_mm", "Protocol 2 mm": "aligned.mpjpe_mm"},
)
HUMAN80K = _in_space("Human80K", _one_person, H36M, _ERRORS)
MPI_INF_3DHP = _in_space(
    "MPI-INF-3DHP, universal skeleton",
    _mpi_inf_3dhp,
    MUPOTS,
    {"PCK": "relative.pck", "AUC": "relative.auc"} | _ERRORS,
)
PANOPTIC = _in_space(
    "CMU Panoptic, close to Zanfir et al.'s protocol",
    functools.partial(_poses, matching.by_pose_with_reuse),
    Skeleton(skeletons.PANOPTIC.joints[:15]),
    _ERRORS,
)
MPII = Protocol(
    "MPII, PCKh",
    _mpii,
    LSP,  # MPII's joints but for the pelvis and thorax, which are not scored.
    LSP.joints,
    LSP.joints,
    (2,),
    {
        "PCKh at 0.5": {part.title(): part for part in MPII_PARTS}
        | {"Mean": "pckh", "Mean at 0.1": "pckh_tenth"}
    },
    _HEADS,
)
