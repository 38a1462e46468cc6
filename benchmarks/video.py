"""Speed, identities, jitter and accuracy on video, and how far two views of one person disagree.

    python -m benchmarks.video DATA_FOLDER --mupots MultiPersonTestSet --frames FRAMES_FOLDER \\
        --two-views CLIPS_FOLDER --old CHECKOUT

Each part runs if its folder is given. "Per frame" is the same model on each image alone. Both get
the true intrinsics, since a lens that changed from frame to frame would be easy to beat.
`--old` is a checkout of another version, whose speed and accuracy are measured in the same run.
`--cache` detects in every frame and keeps the results, for quick trials of the later stages.
"""

import collections
import dataclasses
import itertools
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tyro
from PIL import Image
from scipy.optimize import linear_sum_assignment
from scipy.spatial.transform import Rotation

import mp3d_jax
from mp3d_jax.datasets.builders import open_motions
from mp3d_jax.datasets.mocap import AsfAmc
from mp3d_jax.datasets.mupots import SEQUENCES, MupotsSequence, read_sequence
from mp3d_jax.geometry.people import People
from mp3d_jax.geometry.skeletons import COCO, LIMBS, MP3D, MUPOTS, Skeleton
from mp3d_jax.inference.estimator import Estimator
from mp3d_jax.io.annotations.keypoints import KeypointImage
from mp3d_jax.io.media.photos import read_photo
from mp3d_jax.runtime import keep_freed_memory
from mp3d_jax.scene import Scene

SCORED = MP3D.indices(*MUPOTS.joints[:14])
LIMB_JOINTS = MP3D.indices(*LIMBS.joints)
PELVIS = MP3D.joints.index("pelvis")
MATCH = 0.2
"""The mean distance of joints, in units of the person's extent, up to which two are one."""
JUMPS = ("16_01.amc", "16_02.amc", "16_03.amc", "16_04.amc")
SIZE, INTRINSICS = (1920, 1080), (1400.0, 1400.0, 959.5, 539.5)
ROOT = Path(__file__).parents[1]
TIMED = """
import json, sys, time
import mp3d_jax
from mp3d_jax.runtime import keep_freed_memory

keep_freed_memory()
model, out, options, *inputs = sys.argv[1:]
estimator = mp3d_jax.load(model)
for path in inputs:
    start = time.perf_counter()
    scene = estimator.predict(path, **json.loads(options))
    print(len(scene.frames), time.perf_counter() - start)
scene.save(out, pictures=False)
"""


def main(
    data: Path | None = None,
    /,
    mupots: Path | None = None,
    frames: Path | None = None,
    two_views: Path | None = None,
    cache: Path | None = None,
    model: str = "default",
    old: Path | None = None,
) -> None:
    keep_freed_memory()
    estimator = mp3d_jax.load(model)
    if cache:
        estimator.first_pass = Remembered(model, estimator.skeleton, cache)
    if two_views and old:
        speed(sorted(two_views.glob("*.mp4")), old)
        delay(estimator)
    if data:
        jumps(estimator, data)
    if mupots:
        rows = [true_joints(estimator, read_sequence(mupots, name)) for name in SEQUENCES]
        report("True 2D joints, mean of 20", np.mean(rows, axis=0))
    if mupots and frames:
        for folder in sorted(frames.glob("TS*")):
            labels = read_sequence(mupots, folder.name)
            report(folder.name, detected(estimator, labels, folder))
            if old:
                report(f"{folder.name} with {old}", detected(old, labels, folder))
    if two_views:
        views(estimator, two_views)


def run_in(root: Path, model: str, inputs: list[Path], **options: Any) -> tuple[Scene, np.ndarray]:
    """With that checkout: the last input's result, and the frames and the seconds of each."""
    with tempfile.TemporaryDirectory() as out:
        arguments = model, out, json.dumps(options), *(path.resolve() for path in inputs)
        lines = subprocess.check_output([sys.executable, "-c", TIMED, *arguments], cwd=root)
        return mp3d_jax.read_scene(Path(out, "poses.json")), np.loadtxt(lines.splitlines())


def speed(clips: list[Path], old: Path) -> None:
    """From the file to the scene, with no lens given. A first, untimed clip compiles everything."""
    rates = []
    for root, model in (old, "default"), (ROOT, "default"), (ROOT, "fast"):
        frames, seconds = run_in(root, model, [clips[0], *clips])[1][1:].sum(axis=0)
        rates.append(frames / seconds)
        print(f"{model} of {root}: {rates[-1]:.1f} frames/s, {rates[-1] / rates[0]:.2f} times")


def delay(estimator: Estimator) -> None:
    """From an image of 640x480 with one person to its frame."""
    photo = np.asarray(Image.open(ROOT / "data/sample.jpg"))
    images = (photo[240:, 640 - i : 1280 - i] for i in range(80))
    delays_ms = 1000 * np.diff([time.perf_counter() for _ in estimator.stream(images)])[7:]
    print(
        "stream: a median of {:.0f} ms, and {:.0f} at most".format(
            *np.quantile(delays_ms, [0.5, 1])
        )
    )


@dataclasses.dataclass
class Remembered:
    """The model's 2D stage, which runs only for a `clip` that the cache lacks."""

    model: str
    skeleton: Skeleton
    cache: Path | None
    clip: str = ""
    found: dict[str, list[People]] = dataclasses.field(default_factory=dict)

    def __call__(self, images: Iterable[np.ndarray], min_score: float) -> Iterator[People]:
        names = "box", "score", "joints_image", "confidence"
        path = self.cache and self.cache / f"{self.clip}.npz"
        if path and path.exists():
            with np.load(path) as file:
                columns = [np.split(file[name], file["counts"].cumsum()[:-1]) for name in names]
            self.found[self.clip] = list(map(People.unpadded, *columns))
        if self.clip in self.found:
            yield from (people for _, people in zip(images, self.found[self.clip], strict=True))
            return
        find = mp3d_jax.load(self.model).first_pass
        self.found[self.clip] = found = []
        for people in find(images, min_score):
            found.append(people.renamed(find.skeleton, self.skeleton))
            yield found[-1]
        if path:
            path.parent.mkdir(parents=True, exist_ok=True)
            arrays = {name: np.concatenate([getattr(p, name) for p in found]) for name in names}
            np.savez(path, counts=list(map(len, found)), **arrays)


def true_joints(estimator: Estimator, labels: MupotsSequence) -> np.ndarray:
    joints_px = MP3D.take_from(MUPOTS, labels.joints_px, axis=2)
    people = [xy[valid] for xy, valid in zip(joints_px, labels.valid, strict=True)]
    images = keypoints(people, SCORED, labels.size_px)
    lens = labels.intrinsics()
    scenes = (estimator.lift(images, intrinsics=lens, sequence=video) for video in (False, True))
    return np.array([scores(scene, labels, 1.0) for scene in scenes])


def detected(estimator: Estimator | Path, labels: MupotsSequence, folder: Path) -> np.ndarray:
    scale = read_photo(str(folder / "img_000000.jpg"))[0].shape[1] / labels.size_px[0]
    fx, fy, cx, cy = labels.intrinsics()
    lens = scale * fx, scale * fy, scale * (cx + 0.5) - 0.5, scale * (cy + 0.5) - 0.5
    options = [{"intrinsics": list(map(float, lens)), "sequence": video} for video in (False, True)]
    if isinstance(estimator, Path):
        scenes = (run_in(estimator, "default", [folder], **own)[0] for own in options)
    else:
        estimator.first_pass.clip = folder.name
        scenes = (estimator.predict(folder, **own) for own in options)
    return np.array([scores(scene, labels, scale) for scene in scenes])


def keypoints(
    people_px: Iterable[np.ndarray], given: np.ndarray, size: tuple[int, int]
) -> list[KeypointImage]:
    images, mask = [], np.isin(np.arange(len(MP3D)), given).astype(float)
    for xy in people_px:
        boxes = np.hstack([xy[:, given].min(axis=1), xy[:, given].max(axis=1)])
        confidence = np.tile(mask, (len(xy), 1))
        images.append(KeypointImage("", *size, xy, confidence, np.ones(len(xy)), boxes))
    return images


def scores(scene: Scene, labels: MupotsSequence, scale: float) -> list[float]:
    """Switches, acceleration errors and PCKs, over the people who were found."""
    true_px, true_m, universal_m = (
        MP3D.take_from(MUPOTS, x, axis=2)
        for x in (labels.joints_px, labels.joints_mm / 1000, labels.universal_mm / 1000)
    )
    true_px = np.where(labels.valid[..., None, None], scale * (true_px + 0.5) - 0.5, np.nan)
    ids, found_m = matched(scene, true_px)
    switches = sum(np.count_nonzero(np.diff(own[own >= 0])) for own in ids.T)
    error = found_m - true_m
    accelerations = (np.diff(x, 2, axis=0) for x in (error, relative(error)))
    misses = (relative(found_m - universal_m)[ids >= 0], error[ids >= 0])
    return [
        switches,
        *(1000 * np.nanmean(np.linalg.norm(x[:, :, SCORED], axis=-1)) for x in accelerations),
        *(100 * np.mean(np.linalg.norm(x[:, SCORED], axis=-1) < 0.15) for x in misses),
        100 * np.sum(ids >= 0) / labels.valid.sum(),
    ]


def matched(scene: Scene, true_px: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The id and 3D joints of each true person in each frame; −1 and NaN where nobody is near.

    As in CLEAR MOT, a pair of the frame before is kept while it stays near.
    """
    ids, joints_m = np.full(true_px.shape[:2], -1), np.full((*true_px.shape[:3], 3), np.nan)
    for i, (frame, true) in enumerate(zip(scene.frames, true_px[:, :, SCORED], strict=True)):
        found = np.reshape([p.joints_image[SCORED] for p in frame.people], (-1, len(SCORED), 2))
        cost = np.linalg.norm(true[:, None] - found, axis=-1).mean(axis=-1)
        cost /= np.ptp(true, axis=1).max(axis=-1, keepdims=True)
        kept = (ids[i - 1, :, None] == [p.id for p in frame.people]) & (frame.index > 0)
        cost = np.where(cost < MATCH, cost - MATCH * kept, 1)
        for row, column in zip(*linear_sum_assignment(cost), strict=True):
            if cost[row, column] < 1:
                person = frame.people[column]
                ids[i, row], joints_m[i, row] = person.id, person.joints_camera
    return ids, joints_m


def relative(joints: np.ndarray) -> np.ndarray:
    return joints - joints[..., PELVIS, None, :]


def report(name: str, rows: np.ndarray) -> None:
    (_, *before), (switches, *after) = rows
    titles = "acceleration error (mm/frame²)", "the same from the pelvis", "PCK_rel", "PCK_abs"
    pairs = zip((*titles, "found"), before, after, strict=True)
    changes = "; ".join(f"{title} {a:.1f} → {b:.1f}" for title, a, b in pairs)
    print(f"{name}: switches {switches:g}; per frame → video: {changes}")


def jumps(estimator: Estimator, data: Path) -> None:
    """CMU's standing jumps at 30 Hz, from 4 m, with 1.5 cm of noise on COCO's joints."""
    rng, rows = np.random.default_rng(0), []
    motions = open_motions(AsfAmc("mocap/asf_amc.tar.xz"), data)
    clips = [motion.joints_world_m for motion in motions if Path(motion.name).name in JUMPS]
    for clip, turn in itertools.product(clips, (0, 60, 120)):
        centred = (clip - clip[0, PELVIS] * [1, 0, 1]).reshape(-1, 3)
        turned = Rotation.from_euler("y", turn, degrees=True).apply(centred).reshape(clip.shape)
        true_m = turned * [1, -1, -1] + [0, 1.4, 4]
        xy = rng.normal(true_m[..., :2], 0.015) / true_m[..., 2:] * INTRINSICS[0] + INTRINSICS[2:]
        images = keypoints(xy[:, None], MP3D.indices(*COCO.joints), SIZE)
        scene = estimator.lift(images, intrinsics=INTRINSICS, sequence=True)
        found_m = np.array([frame.people[0].joints_camera for frame in scene.frames])
        (height, at_s), (true_height, true_s) = peak(found_m), peak(true_m)
        rows.append((1000 * true_height, 1000 * (height - true_height), 1000 * (at_s - true_s)))
    (height, *bias), (_, *worst) = np.mean(rows, axis=0), np.abs(rows).max(axis=0)
    print(
        f"{len(rows)} jumps of {height:.0f} mm on average: the peak is off by {bias[0]:+.0f} mm "
        f"(at most {worst[0]:.0f}) and {bias[1]:+.0f} ms (at most {worst[1]:.0f})"
    )


def peak(joints_m: np.ndarray) -> tuple[float, float]:
    """The pelvis's rise over the first frames, and when: by a parabola through the top three."""
    rise = joints_m[:5, PELVIS, 1].mean() - joints_m[:, PELVIS, 1]
    top = rise.argmax()
    a, b, _ = np.polyfit([-1, 0, 1], rise[top - 1 : top + 2], 2)
    return rise[top], (top - b / (2 * a)) / 30


def views(estimator: Estimator, folder: Path) -> None:
    """Pose2Sim's synchronised clips. They have no labels, so ids are checked against each other."""
    cameras = ElementTree.parse(folder / "Calib.qca.txt").iterfind("cameras/camera")
    worlds: dict[str, list] = collections.defaultdict(list)
    for camera in itertools.islice(cameras, 2):
        lens, pose = (numbers(camera.find(tag)) for tag in ("intrinsic", "transform"))
        names = "focalLengthU", "focalLengthV", "centerPointU", "centerPointV"
        # Qualisys counts in 1/64 px, and its cameras look along −z with y up.
        intrinsics = [lens[name] / 64 for name in names]
        R = np.array([[pose[f"r{i}{j}"] for j in "123"] for i in "123"]) * [[1], [-1], [-1]]
        centre_m = np.array([pose[axis] for axis in "xyz"]) / 1000
        estimator.first_pass.clip = clip = camera.attrib["serial"]
        scene = estimator.predict(folder / f"{clip}.mp4", intrinsics=intrinsics)
        lengths = collections.Counter(p.id for frame in scene.frames for p in frame.people)
        print(f"{clip}: frames by id {dict(lengths)}; the camera is still: {scene.frames[0].still}")
        for name, result in (("video", scene), ("unsmoothed", estimator.lift(scene, smooth="off"))):
            worlds[name].append(
                [{p.id: p.joints_camera @ R + centre_m for p in f.people} for f in result.frames]
            )
    for name, (first, second) in worlds.items():
        for ids, offsets_m in sorted(paired(first, second).items()):
            errors = (
                offsets_m[:, PELVIS],
                offsets_m[:, LIMB_JOINTS],
                relative(offsets_m)[:, LIMB_JOINTS],
            )
            root, joints, pose = (1000 * np.linalg.norm(x, axis=-1).mean() for x in errors)
            print(
                f"{name}, ids {ids} in {len(offsets_m)} frames: pelvises {root:.0f} mm apart, "
                f"limb joints {joints:.0f} mm, and {pose:.0f} mm with pelvises aligned"
            )


def numbers(element: Any) -> dict[str, float]:
    return {name: float(text) for name, text in element.attrib.items()}


def paired(first: Sequence[dict], second: Sequence[dict]) -> dict[tuple[int, int], np.ndarray]:
    """Offsets by pair of ids, paired anew in each frame. A switch would split a pair in two."""
    offsets = collections.defaultdict(list)
    for a, b in zip(first, second, strict=True):
        cost = np.reshape(
            [np.linalg.norm(x - y, axis=-1).mean() for x in a.values() for y in b.values()],
            (len(a), len(b)),
        )
        for row, column in zip(*linear_sum_assignment(np.minimum(cost, 1)), strict=True):
            if cost[row, column] < 1:
                i, j = list(a)[row], list(b)[column]
                offsets[i, j].append(a[i] - b[j])
    return {ids: np.array(rows) for ids, rows in offsets.items()}


if __name__ == "__main__":
    tyro.cli(main)
