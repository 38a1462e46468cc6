"""ASF/AMC motion as our 22 joints, on a body of standard size."""

import dataclasses
import io
import tarfile
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath

import numpy as np
from jaxtyping import Float

from mp3d_jax.datasets.examples import Motion
from mp3d_jax.datasets.motion.asf_amc import Asf, parse_amc, parse_asf, pose
from mp3d_jax.datasets.published import files_under, parsing, require
from mp3d_jax.geometry.skeletons import MP3D, STANDARD_SHOULDER_TO_ANKLE_M, Skeleton
from mp3d_jax.io.files import file_error, reading

_SOURCE = "mocap.cs.cmu.edu or resources.mpi-inf.mpg.de/HDM05"
_SUFFIXES = (".asf", ".amc")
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
    """A folder or a tar file within the data folder. `NAME_*.amc` moves the skeleton `NAME.asf`."""

    def index_files(self, root: Path) -> list[Path]:
        path = require(root / self.archive, _SOURCE)
        return files_under(path, _SUFFIXES, _SOURCE) if path.is_dir() else [path]

    def skeleton(self, root: Path) -> Skeleton:
        return MP3D

    def read(self, root: Path) -> Iterator[Motion]:
        files = self._files(root)
        skeletons = [name for name in files if name.suffix.lower() == ".asf"]
        for name in (name for name in files if name.suffix.lower() == ".amc"):
            fitting = [s for s in skeletons if f"{name.stem}_".startswith(f"{s.stem}_")]
            if not fitting:
                problem = f"{name} has no .asf skeleton of its name. Get it from {_SOURCE}."
                raise file_error(self.archive, problem)
            skeleton = max(fitting, key=lambda s: (s.parent == name.parent, len(s.stem)))
            with reading(root / self.archive / name):
                asf, amc = (files[n]().decode("utf-8-sig", "replace") for n in (skeleton, name))
            try:
                with np.errstate(divide="raise", invalid="raise", over="raise"):
                    joints = standard_joints(parse_asf(asf), parse_amc(amc))
                    joints = np.asarray_chkfinite(joints, np.float32)
            except (ValueError, LookupError, ArithmeticError) as error:
                raise file_error(
                    self.archive,
                    f"{name} or its skeleton is damaged, or lacks the bones of CMU's layout "
                    f"({error!r}).",
                ) from error
            yield Motion(str(name), skeleton.stem, joints)

    def _files(self, root: Path) -> dict[PurePosixPath, Callable[[], bytes]]:
        """A folder's are read one at a time, since all of CMU's are gigabytes."""
        path = root / self.archive
        if path.is_dir():
            found = self.index_files(root)
            return {PurePosixPath(f.relative_to(path).as_posix()): f.read_bytes for f in found}
        with parsing(path, _SOURCE):
            if not tarfile.is_tarfile(path):
                raise file_error(path, "is not a tar file. Unpack it, and give its folder.")
            with tarfile.open(path) as archive:
                return {
                    name: io.BytesIO(file.read()).getvalue
                    for member in archive
                    if not (name := PurePosixPath(member.name)).name.startswith(".")
                    and name.suffix.lower() in _SUFFIXES
                    and (file := archive.extractfile(member))
                }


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
