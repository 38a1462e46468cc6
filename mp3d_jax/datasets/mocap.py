"""ASF/AMC motion as our 22 joints, on a body of standard size."""

import dataclasses
import tarfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import numpy as np
from jaxtyping import Float

from mp3d_jax.datasets.asf_amc import Asf, parse_amc, parse_asf, pose
from mp3d_jax.datasets.examples import Motion
from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.skeletons import MP3D, STANDARD_SHOULDER_TO_ANKLE_M, Skeleton

_LIMB_BONES = {
    "shoulder": "clavicle",
    "elbow": "humerus",
    "wrist": "radius",
    "hip": "hipjoint",
    "knee": "femur",
    "ankle": "tibia",
}
# From the point between the ears: left, up, forward. The mocap has no face, and its head bone
# ends some 8 cm below the crown, so these follow upright people in COCO's and LSP's labels.
_ON_HEAD_M = {
    "head": (0, 0, 0),
    "head_top": (0, 0.125, 0),
    "nose": (0, -0.005, 0.105),
    "left_eye": (0.033, 0.028, 0.08),
    "right_eye": (-0.033, 0.028, 0.08),
    "left_ear": (0.08, 0, 0),
    "right_ear": (-0.08, 0, 0),
}
_SHOULDERS_TO_NECK_M = 0.06
_NECK_TO_HEAD_M = 0.125


@dataclasses.dataclass(frozen=True)
class AsfAmc:
    archive: str
    """A tar file within the data folder. `NAME_*.amc` moves the skeleton `NAME.asf` beside it."""

    def index_files(self, root: Path) -> list[Path]:
        return [root / self.archive]

    def skeleton(self, root: Path) -> Skeleton:
        return MP3D

    def read(self, root: Path) -> Iterator[Motion]:
        with tarfile.open(root / self.archive) as archive:
            texts = {
                member.name: file.read().decode("utf-8-sig", errors="replace")
                for member in archive
                if not PurePosixPath(member.name).name.startswith(".")
                and member.name.endswith((".asf", ".amc"))
                and (file := archive.extractfile(member))
            }
        subjects = [name.removesuffix(".asf") for name in texts if name.endswith(".asf")]
        for name in (name for name in texts if name.endswith(".amc")):
            subject = max((s for s in subjects if name.startswith(f"{s}_")), key=len, default=None)
            if subject is None:
                raise Mp3dError(f"{self.archive}: {name} has no .asf skeleton beside it.")
            try:
                joints = standard_joints(parse_asf(texts[f"{subject}.asf"]), parse_amc(texts[name]))
            except (ValueError, LookupError) as error:
                raise Mp3dError(
                    f"{self.archive}: {name} or its skeleton is damaged, or lacks the bones of "
                    f"CMU's layout ({error!r})."
                ) from error
            yield Motion(name, PurePosixPath(subject).name, joints.astype(np.float32))


def standard_joints(asf: Asf, motion: dict[str, np.ndarray]) -> Float[np.ndarray, "frame 22 3"]:
    bones = pose(asf, motion)
    scale = STANDARD_SHOULDER_TO_ANKLE_M / _shoulder_to_ankle_m(asf)
    end = {name: scale * bone.end_m for name, bone in bones.items()}
    joints = {
        f"{side}_{joint}": end[side[0] + bone]
        for side in ("left", "right")
        for joint, bone in _LIMB_BONES.items()
    }
    joints["spine"] = (end["lowerback"] + end["upperback"]) / 2
    to_neck, to_head = end["lowerneck"] - end["upperback"], end["head"] - end["thorax"]
    return with_neck_and_head(joints, to_neck, to_head, bones["head"].R_world_rest)


def with_neck_and_head(
    body_m: dict[str, Float[np.ndarray, "frame 3"]],
    to_neck: Float[np.ndarray, "frame 3"],
    to_head: Float[np.ndarray, "frame 3"],
    R_world_head: Float[np.ndarray, "frame 3 3"],
) -> Float[np.ndarray, "frame 22 3"]:
    """Completes the limbs and the spine. A rig gives only directions, as their necks all differ."""
    joints = body_m | {"pelvis": (body_m["left_hip"] + body_m["right_hip"]) / 2}
    shoulders = (joints["left_shoulder"] + joints["right_shoulder"]) / 2
    joints["neck"] = shoulders + _SHOULDERS_TO_NECK_M * unit(to_neck)
    head = joints["neck"] + _NECK_TO_HEAD_M * unit(to_head)
    joints |= {name: head + R_world_head @ at for name, at in _ON_HEAD_M.items()}
    return np.stack([joints[name] for name in MP3D.joints], axis=1)


def _shoulder_to_ankle_m(asf: Asf) -> float:
    """Along the straightened body, so that it is the same for every clip of a subject."""
    rest = pose(asf, {"root": np.zeros((1, len(asf.root_channels)))})
    torso = sum(rest[f"{s}clavicle"].end_m - rest[f"{s}hipjoint"].end_m for s in "lr") / 2
    legs = [asf.bones[side + bone].offset_m for side in "lr" for bone in ("femur", "tibia")]
    return float(np.linalg.norm(torso) + np.linalg.norm(legs, axis=-1).sum() / 2)


def unit(vectors: Float[np.ndarray, "frame 3"]) -> Float[np.ndarray, "frame 3"]:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
