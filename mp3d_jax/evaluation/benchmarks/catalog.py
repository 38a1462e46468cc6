"""A benchmark joins a test set's labels to its protocol, its prediction files and its paper."""

import dataclasses
import functools
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mp3d_jax.datasets import human80k as h80k
from mp3d_jax.datasets import mpi_inf_3dhp_test_set as dhp
from mp3d_jax.datasets import panoptic as dome
from mp3d_jax.datasets.coco import read_labels
from mp3d_jax.datasets.footage import video_frames
from mp3d_jax.datasets.human36m import Human36m
from mp3d_jax.datasets.labelling import FEWEST_JOINTS, in_image
from mp3d_jax.datasets.matlab import read_mat
from mp3d_jax.datasets.mpii import read_people
from mp3d_jax.datasets.mupots import SEQUENCES, fitted_intrinsics, read_sequence
from mp3d_jax.datasets.published import parsing
from mp3d_jax.errors import Mp3dError
from mp3d_jax.evaluation.benchmarks import protocols, published
from mp3d_jax.evaluation.benchmarks.coco_ap import average_precisions, from_results, labelled_people
from mp3d_jax.evaluation.benchmarks.protocols import Protocol
from mp3d_jax.evaluation.benchmarks.published import ACTIONS, Published
from mp3d_jax.evaluation.clips import Clip, Decoder, photo_clips
from mp3d_jax.evaluation.pose_table import PoseTable, owners
from mp3d_jax.evaluation.sources import prediction_files
from mp3d_jax.evaluation.sources.core import Source
from mp3d_jax.geometry.skeletons import H36M, MPII, MUPOTS, PANOPTIC, Skeleton
from mp3d_jax.io.files import file_error

PANOPTIC_SEQUENCES = ("160422_haggling1", "160422_mafia2", "160422_ultimatum1", "160906_pizza1")
PANOPTIC_CAMERAS = ("00_16", "00_30")
_TRAINING_NAMES = {"TakingPhoto": "Photo", "WalkingDog": "WalkDog"}


@dataclasses.dataclass(frozen=True, eq=False)
class Benchmark:
    protocol: Protocol
    data: Path
    clips: Sequence[Clip]
    read: Callable[[Path], Source] = prediction_files.from_arrays
    """For the prediction files that its field has."""
    published: Published | None = None
    order: Sequence[str] = ()
    """Of the rows, if not that of the clips."""
    overall: Callable[[PoseTable, Mapping[str, Any]], dict[str, float]] | None = None
    """Metrics that are no mean over frames, from all predictions and the other metrics."""

    def __post_init__(self) -> None:
        if not any(len(clip.people) for clip in self.clips):
            raise file_error(self.data, "has nobody to score. Give labels with joints.")

    def without(self, *joints: str) -> "Benchmark":
        """With these joints left out of the score."""
        _choose("joints", joints, [name for name in self.protocol.scored if name != "pelvis"])
        return dataclasses.replace(self, protocol=self.protocol.without(*joints), published=None)


def mupots(folder: Path, sequences: Sequence[str] = SEQUENCES, setting: int = 1) -> Benchmark:
    def clip(name: str) -> Clip:
        labels = read_sequence(folder, name)
        xy_px = labels.joints_px.copy()
        xy_px[:, :, MUPOTS.indices("spine")] = np.nan  # Wrong in three sequences.
        joints = {"joints_px": xy_px, "joints_mm": labels.universal_mm}
        people = PoseTable.from_slots(MUPOTS, labels.valid, occluded=labels.occluded, **joints)
        numbers = np.arange(len(labels.valid))
        files = [f"{name}/img_{number:06d}.jpg" for number in numbers]
        return _clip(name, numbers, files, name, labels.size_px, people, labels.intrinsics())

    clips = [clip(name) for name in _choose("sequences", sequences, SEQUENCES)]
    rules, paper = protocols.MUPOTS_SETTINGS[setting], published.MUPOTS_SETTINGS[setting]
    return Benchmark(rules, folder, clips, prediction_files.from_mupots_files, paper)


def human36m(folder: Path, subjects: Sequence[int] = (9, 11), stride: int = 5) -> Benchmark:
    reader, clips = Human36m("", tuple(subjects), stride), []
    for shot in reader.takes(folder):
        action = re.split(r"[/ .]", shot.name)[1]
        people = _alone(H36M, shot.joints_px, 1000 * shot.joints_camera_m)
        files, row = (
            [shot.video.relative_to(folder).as_posix()],
            _TRAINING_NAMES.get(action, action),
        )
        camera = shot.size_px, people, shot.intrinsics_px, _video(shot.size_px)
        clips.append(_clip(shot.name, shot.numbers, files, row, *camera))

    def read(path: Path) -> Source:
        if path.suffix.lower() == ".json":
            return prediction_files.from_moon_file(path, folder, reader)
        return prediction_files.from_arrays(path)

    variant = f"subjects {' '.join(map(str, subjects))}, one frame in {stride}"
    paper = published.HUMAN36M if (set(subjects), stride) == ({9, 11}, 5) else None
    return Benchmark(_variant(protocols.HUMAN36M, variant), folder, _filled(clips), read, paper)


def human80k(folder: Path, split: h80k.Split = "validation") -> Benchmark:
    def clip(number: int, name: str) -> Clip:
        images, numbers, sizes_px, *joints = h80k.read_action(folder, number, split)
        crops = functools.partial(h80k.read_crops, split)
        return _clip(name, numbers, [images], name, sizes_px, _alone(H36M, *joints), None, crops)

    clips = [clip(number, name) for number, name in enumerate(ACTIONS, start=1)]
    paper = published.HUMAN80K if split == "test" else None
    return Benchmark(_variant(protocols.HUMAN80K, f"{split} split"), folder, clips, published=paper)


def mpi_inf_3dhp(
    folder: Path, sequences: Sequence[str] = tuple(dhp.SIZES_PX), by_activity: bool = False
) -> Benchmark:
    def clip(name: str) -> Clip:
        numbers, activities, xy_px, xyz_mm, universal_mm = dhp.read_valid_frames(folder, name)
        files = [f"{name}/imageSequence/img_{number + 1:06d}.jpg" for number in numbers]
        rows, people = activities if by_activity else name, _alone(MUPOTS, xy_px, universal_mm)
        camera = fitted_intrinsics(xy_px, xyz_mm)
        return _clip(name, numbers, files, rows, dhp.SIZES_PX[name], people, camera)

    clips = [clip(name) for name in _choose("sequences", sequences, tuple(dhp.SIZES_PX))]
    order = dhp.ACTIVITIES if by_activity else ()
    return Benchmark(protocols.MPI_INF_3DHP, folder, clips, order=order)


def panoptic(
    folder: Path,
    sequences: Sequence[str] = PANOPTIC_SEQUENCES,
    cameras: Sequence[str] = PANOPTIC_CAMERAS,
    samples: int = 1200,
) -> Benchmark:
    """`samples` frames of each camera in each sequence, evenly spaced. They make 9,600."""
    if samples < 1:
        raise Mp3dError(f"samples is {samples}; give 1 or more.")
    clips = []
    for sequence in dict.fromkeys(sequences):
        lenses = dome.read_cameras(folder / sequence)
        frames = [bodies for bodies in dome.read_bodies(folder / sequence) if len(bodies.ids)]
        if not frames:
            raise file_error(folder / sequence, "has no frame with a labelled person.")
        chosen = np.linspace(0, len(frames) - 1, min(samples, len(frames))).round().astype(int)
        for name in _choose("cameras", cameras, tuple(lenses)):
            clips.append(
                _in_dome(folder, sequence, name, lenses[name], [frames[i] for i in chosen])
            )
    variant = f"cameras {' '.join(cameras)}, up to {samples} frames each"
    return Benchmark(_variant(protocols.PANOPTIC, variant), folder, clips)


def _in_dome(
    folder: Path, sequence: str, name: str, camera: dome.Camera, frames: Sequence[dome.Bodies]
) -> Clip:
    world_m = [np.where(f.known()[..., None], f.joints_world_m, np.nan) for f in frames]
    xy_px, xyz_m = camera.view(np.concatenate(world_m))
    inside = in_image(xy_px, camera.size_px)
    kept = (inside.sum(axis=1) >= FEWEST_JOINTS) & ~np.isnan(xyz_m[:, 2, 0])  # 2 is the pelvis.
    xy_px[~inside] = np.nan
    joints = {"joints_px": xy_px[kept], "joints_mm": 1000 * xyz_m[kept]}
    people = PoseTable.of(PANOPTIC, owners(world_m)[kept], **joints)
    numbers = np.array([bodies.number for bodies in frames])
    files, decode = [f"{sequence}/hdVideos/hd_{name}.mp4"], _video(camera.size_px)
    extracted = (folder / sequence / "hdImgs" / name).is_dir()
    if extracted:
        files = [f"{sequence}/hdImgs/{name}/{name}_{number:08d}.jpg" for number in numbers]
    activity = sequence.strip("_0123456789").title() or sequence
    lens = camera.size_px, people, camera.intrinsics_px, None if extracted else decode
    return _clip(f"{sequence}/{name}", numbers, files, activity, *lens)


def coco(annotations: Path) -> Benchmark:
    labels = read_labels(annotations)
    with parsing(annotations, "cocodataset.org"):
        people, files = labelled_people(labels), [str(i["file_name"]) for i in labels["images"]]
        sizes_px = np.array([[i.get("width"), i.get("height")] for i in labels["images"]], float)
    official = annotations.name == "person_keypoints_val2017.json" and len(files) == 5000
    return Benchmark(
        protocols.coco(people.skeleton),
        annotations,
        photo_clips(files, sizes_px, people),
        functools.partial(from_results, labels=labels),
        published.COCO if official else None,
        overall=lambda found, _: average_precisions(labels, found),
    )


def mpii(annotations: Path) -> Benchmark:
    """Each person is a frame. HRNet's `valid.json` names the photos of its `gt_valid.mat`."""
    images, xy_px, labelled, head_px, *_ = read_people(annotations)
    if annotations.suffix.lower() == ".json":
        with parsing(path := annotations.with_name(f"gt_{annotations.stem}.mat"), "HRNet's data"):
            stored = read_mat(path)
            xy_px = np.moveaxis(stored["pos_gt_src"], -1, 0).astype(float) - 1
            labelled = stored["jnt_missing"].T == 0
    xy_px = np.where(labelled[..., None], xy_px, np.nan)
    people = PoseTable.of(MPII, range(len(images)), joints_px=xy_px, size_px=head_px)

    def by_part(_: PoseTable, metrics: Mapping[str, Any]) -> dict[str, float]:
        return {
            part: float(np.mean([metrics[f"joints.{joint}"] for joint in joints]))
            for part, joints in protocols.MPII_PARTS.items()
        }

    clips = photo_clips(images, np.full((len(images), 2), np.nan), people)
    read = functools.partial(prediction_files.from_mpii_file, count=len(images))
    return Benchmark(protocols.MPII, annotations, clips, read, overall=by_part)


def _clip(
    name: str,
    numbers: np.ndarray,
    files: Sequence[str],
    rows: str | Sequence[str],
    size_px: Any,
    people: PoseTable,
    intrinsics: Any,
    decode: Decoder | None = None,
) -> Clip:
    if intrinsics is not None:
        intrinsics = tuple(map(float, intrinsics))
        people = people.replace(focal_px=np.full(len(people), np.sqrt(np.prod(intrinsics[:2]))))
    frames = numbers, files, np.array(rows), np.array(size_px, float)
    return Clip(name, *frames, people, intrinsics, decode)


def _alone(skeleton: Skeleton, xy_px: np.ndarray, xyz_mm: np.ndarray) -> PoseTable:
    return PoseTable.of(skeleton, range(len(xyz_mm)), joints_px=xy_px, joints_mm=xyz_mm)


def _video(size_px: tuple[int, int]) -> Decoder:
    return lambda path, numbers: video_frames(path, size_px, numbers)


def _filled(clips: list[Clip]) -> list[Clip]:
    return [clip for clip in clips if len(clip)]


def _variant(protocol: Protocol, variant: str) -> Protocol:
    return dataclasses.replace(protocol, name=f"{protocol.name}, {variant}")


def _choose(kind: str, names: Sequence[str], known: Sequence[str]) -> Sequence[str]:
    if not 0 < len(names) == len(set(names) & set(known)):
        raise Mp3dError(
            f"The {kind} are {list(names)}. Give some of these, each once: {' '.join(known)}"
        )
    return names
