"""A folder of BVH files as motion, whatever their unit, up axis and frame rate."""

import collections
import dataclasses
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from jaxtyping import Float

from mp3d_jax.datasets.examples import Motion
from mp3d_jax.datasets.motion.bvh import parse_bvh
from mp3d_jax.datasets.motion.rigs import standard_joints
from mp3d_jax.datasets.published import files_under
from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.skeletons import MP3D, Skeleton
from mp3d_jax.io.files import file_error, reading

_SOURCE = "any motion capture library, such as the BVH conversions of mocap.cs.cmu.edu"
_JUMP_M = 0.05


@dataclasses.dataclass(frozen=True)
class Bvh:
    folder: str
    """Within the data folder. A clip's subject is its subfolder, or else its name up to a `_`."""
    rate_hz: float = 30.0
    """Faster clips keep every Nth frame, to come near this."""

    def __post_init__(self) -> None:
        if not self.rate_hz > 0:
            raise Mp3dError(f"The frame rate is {self.rate_hz}. Give more than 0.")

    def index_files(self, root: Path) -> list[Path]:
        return files_under(root / self.folder, (".bvh",), _SOURCE)

    def skeleton(self, root: Path) -> Skeleton:
        return MP3D

    def read(self, root: Path) -> Iterator[Motion]:
        clips = [self._clip(path, root / self.folder) for path in self.index_files(root)]
        # Up is where bodies mostly point. A rig's clips vote together, as one may be spent lying.
        votes: dict[str, np.ndarray] = collections.defaultdict(lambda: np.zeros(3))
        for rig, motion in clips:
            neck, *ankles = MP3D.indices("neck", "left_ankle", "right_ankle")
            joints = motion.joints_world_m
            votes[rig] += np.mean(joints[:, [neck]] - joints[:, ankles], axis=(0, 1))
        for rig, motion in clips:
            upright = motion.joints_world_m @ _to_y_up(votes[rig]).T
            yield dataclasses.replace(motion, joints_world_m=upright.astype(np.float32))

    def _clip(self, path: Path, folder: Path) -> tuple[str, Motion]:
        """What tells the clip's rig from others, and its motion in the file's own axes."""
        with reading(path):
            text = path.read_text("utf-8-sig", errors="replace")
        try:
            clip = parse_bvh(text)
            stride = max(round(1 / (clip.frame_time_s * self.rate_hz)), 1)
            with np.errstate(divide="raise", invalid="raise"):
                joints = standard_joints(dataclasses.replace(clip, values=clip.values[::stride]))
        except (ValueError, ArithmeticError) as error:
            problem = f"is not a BVH clip of a person: {error}. Export it again, or remove it."
            raise file_error(path, problem) from error
        name = path.relative_to(folder)
        subject = name.parent.as_posix() if name.parent.name else name.stem.partition("_")[0]
        rig = " ".join(f"{j.name}{np.abs(j.offset).argmax()}" for j in clip.joints[:3])
        rate_hz = 1 / (stride * clip.frame_time_s)
        return rig, Motion(name.as_posix(), subject, _without_calibration(joints), rate_hz)


def _without_calibration(
    joints_m: Float[np.ndarray, "frame joint 3"],
) -> Float[np.ndarray, "_kept joint 3"]:
    """Many converters put a T-pose before the first frame."""
    steps = np.linalg.norm(np.diff(joints_m[:10], axis=0), axis=-1).mean(axis=-1)
    jumps = len(steps) > 1 and steps[0] > max(_JUMP_M, 4 * steps[1:].max())
    return joints_m[1:] if jumps else joints_m


def _to_y_up(up: Float[np.ndarray, "3"]) -> Float[np.ndarray, "3 3"]:
    axis = np.abs(up).argmax()
    y, x = np.sign(up[axis]) * np.eye(3)[axis], np.eye(3)[int(axis == 0)]
    return np.stack([x, y, np.cross(x, y)])
