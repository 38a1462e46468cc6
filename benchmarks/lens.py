"""How well the focal length and the depths are estimated, and whether their error bars hold.

    python benchmarks/lens.py DATA_FOLDER --mupots MultiPersonTestSet

Every canvas spans 35 to 100 degrees. Constants are set on the synthetic scenes, with another
seed; MuPoTS is only scored. Errors and intervals are taken in logarithms.
"""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tyro
from lens_scenes import (
    CLIP_FRAMES,
    FOV_DEG,
    Footage,
    held_out_performers,
    mupots_footage,
    synthetic_footage,
)

import mp3d_jax
from mp3d_jax.datasets.mupots import SEQUENCES, read_sequence
from mp3d_jax.geometry.cameras import ASSUMED_FOV_DEG, focal_from_fov, fov_from_focal, image_centre
from mp3d_jax.geometry.skeletons import COCO, LIMBS, MP3D, MUPOTS, Skeleton
from mp3d_jax.inference.estimator import Estimator
from mp3d_jax.io.annotations.keypoints import KeypointImage
from mp3d_jax.scene import Frame

BANDS_DEG = list(itertools.pairwise((FOV_DEG[0], 55, 75, FOV_DEG[1])))
NINETY_PERCENT = 1.645
FEWEST_JOINTS = 4
APART_M = 0.3
KINDS = "seated", "cut off", "small children", "off the floor"
PELVIS, NECK = MP3D.indices("pelvis", "neck")
HIPS, KNEES, ANKLES = (MP3D.indices(f"left_{j}", f"right_{j}") for j in ("hip", "knee", "ankle"))


class Result(NamedTuple):
    footage: Footage
    given: np.ndarray
    """[frame, person, joint]"""
    frames: Sequence[Frame]


def main(
    data: Path,
    /,
    mupots: Path | None = None,
    model: str = "default",
    scenes: int = 400,
    stride: int = 20,
    keep_outside: bool = False,
    seed: int = 0,
) -> None:
    """
    Args:
        data: Holds the mocap, as for training.
        mupots: The folder of TS1 to TS20.
        model: A shipped model's name, or a folder.
        scenes: Synthetic photos. There are a twentieth as many clips. 0 leaves both out.
        stride: Every so many frames of MuPoTS are used.
        keep_outside: Joints beyond the canvas are given too.
        seed: Of the scenes and the canvases.
    """
    estimator = mp3d_jax.load(model)
    sets = []
    if scenes:
        sets.append(("Synthetic", COCO, *synthetic(data, scenes, np.random.default_rng(seed))))
    if mupots:
        scored = Skeleton(MUPOTS.joints[:14])
        sets.append(("MuPoTS", scored, *real(mupots, stride, np.random.default_rng(seed))))
    for name, full, photos, clips in sets:
        runs = [(full, False), (LIMBS, False), (full, True)]
        for (skeleton, known), sequence in itertools.product(runs, (False, True)):
            lens = "known" if known else "unknown"
            print(f"\n{name}, {len(skeleton)} joints, lens {lens}, per", end=" ")
            print("sequence" if sequence else "frame")
            shots = clips if sequence else photos
            results = lift(estimator, shots, skeleton, known, sequence, keep_outside)
            if not known:
                report_lens(results)
            report_depth(results)
            report_floor(results)


def synthetic(data: Path, count: int, rng: np.random.Generator) -> tuple[list, list]:
    performers, middle = held_out_performers(data, rng), CLIP_FRAMES // 2
    photos = [synthetic_footage(performers, slice(middle, middle + 1), rng) for _ in range(count)]
    return photos, [synthetic_footage(performers, slice(None), rng) for _ in range(count // 20 + 1)]


def real(folder: Path, stride: int, rng: np.random.Generator) -> tuple[list, list]:
    """Each photo gets a lens of its own, and each sequence one from every band."""
    photos, clips = [], []
    for labels in (read_sequence(folder, name) for name in SEQUENCES):
        for i in range(0, len(labels.valid), stride):
            photos.append(mupots_footage(labels, slice(i, i + 1), rng.uniform(*FOV_DEG), rng))
        frames = slice(None, None, stride)
        clips += [mupots_footage(labels, frames, rng.uniform(*band), rng) for band in BANDS_DEG]
    return photos, clips


def lift(
    estimator: Estimator,
    shots: list[Footage],
    skeleton: Skeleton,
    known: bool,
    sequence: bool,
    keep_outside: bool,
) -> list[Result]:
    """Shots in which nobody can be seen are left out."""
    seen = [(shot, given_joints(shot, skeleton, keep_outside)) for shot in shots]
    seen = [(shot, given) for shot, given in seen if given.any()]
    images = [list(keypoints(*pair, estimator.skeleton, known)) for pair in seen]
    intrinsics = (1000.0, 1000.0, *image_centre(2400, 2400)) if known else None
    if sequence:
        options = {"intrinsics": intrinsics, "sequence": True, "smooth": "off"}
        frames = [
            estimator.lift(own, capture_fps=shot.fps, **options).frames
            for own, (shot, _) in zip(images, seen, strict=True)
        ]
    else:
        scene = estimator.lift([image for [image] in images], intrinsics=intrinsics)
        frames = [(frame,) for frame in scene.frames]
    return [Result(*pair, own) for pair, own in zip(seen, frames, strict=True)]


def given_joints(shot: Footage, skeleton: Skeleton, keep_outside: bool) -> np.ndarray:
    inside = np.all((shot.xy_px >= 0) & (shot.xy_px < shot.size_px), axis=-1)
    given = (shot.confidence > 0) & np.isin(MP3D.joints, skeleton.joints) & (inside | keep_outside)
    return given & (given.sum(axis=-1, keepdims=True) >= FEWEST_JOINTS)


def keypoints(
    shot: Footage, given: np.ndarray, skeleton: Skeleton, known: bool
) -> Iterator[KeypointImage]:
    size, xy_px = shot.size_px, shot.xy_px
    if known:  # A call takes one camera, so all shots are moved onto one canvas.
        size = 2400, 2400
        xy_px = (xy_px - image_centre(*shot.size_px)) * 1000 / shot.focal_px + image_centre(*size)
    for xy, confidence in zip(xy_px, shot.confidence * given, strict=True):
        xy, confidence = xy[confidence.any(axis=-1)], confidence[confidence.any(axis=-1)]
        shown = np.where(confidence[..., None] > 0, xy, np.nan)
        boxes = np.c_[np.nanmin(shown, axis=1), np.nanmax(shown, axis=1)]
        joints = (skeleton.take_from(MP3D, x, axis=1) for x in (np.nan_to_num(shown), confidence))
        yield KeypointImage("", *size, *joints, np.ones(len(xy)), boxes)


def report_lens(results: list[Result]) -> None:
    shots, cameras = [r.footage for r in results], [r.frames[0].camera for r in results]
    true = np.array([shot.focal_px for shot in shots])
    found, sd = np.array([(camera.fx, camera.focal_sd) for camera in cameras]).T
    assumed = np.array([focal_from_fov(ASSUMED_FOV_DEG, *shot.size_px) for shot in shots])
    fov = np.array([fov_from_focal(shot.focal_px, *shot.size_px) for shot in shots])
    rows = {"lens": fov > 0} | {f"  {a}-{b}°": (fov >= a) & (fov < b) for a, b in BANDS_DEG}
    for name, chosen in rows.items():
        always = np.median(np.abs(np.log(assumed / true))[chosen]) if chosen.any() else np.nan
        note = f"always 60°: {always:.3f}"
        print_row(name, np.log(found / true)[chosen], (sd / found)[chosen], note)


def report_depth(results: list[Result]) -> None:
    people, in_order = [], []
    for shot, (footage, given, frames) in enumerate(results):
        sizes = np.ones(given.shape[1]) if footage.sizes is None else footage.sizes
        raised_m = np.zeros_like(sizes) if footage.raised_m is None else footage.raised_m
        for joints_m, seen, frame in zip(footage.joints_m, given, frames, strict=True):
            here = seen.any(axis=-1)
            true = joints_m[here, PELVIS, 2]
            found = np.array([person.joints_camera[PELVIS, 2] for person in frame.people])
            sd = np.array([person.depth_sd for person in frame.people])
            cut_off = ~seen[here][:, ANKLES].any(axis=-1)
            kinds = seated(joints_m[here]), cut_off, sizes[here] < 0.8, raised_m[here] > 0
            columns = np.log(found / true), sd / found, np.full(len(sd), shot), *kinds
            people.append(np.column_stack(columns))
            in_order += list((found[:, None] > found)[true[:, None] - true > APART_M])
    error, sd, shots, *kinds = np.concatenate(people).T
    note = f"order: {np.mean(in_order):.1%} of {len(in_order)} pairs"
    print_row("depth", error, sd, note)
    for name, chosen in zip(KINDS, kinds, strict=True):
        # A shot's people share its lens, so a group from few shots is few trials, however large.
        counts = np.unique(shots[chosen > 0], return_counts=True)[1]
        note = f"{len(counts)} shots, {counts.max(initial=0)} from one"
        print_row(f"  {name}", error[chosen > 0], sd[chosen > 0], note)


def report_floor(results: list[Result]) -> None:
    floors = [(frame.floor, r.footage.up) for r in results for frame in r.frames if frame.people]
    cosines = [np.dot(floor.up, up) for floor, up in floors if floor and up is not None]
    tilt = f", median tilt {np.degrees(np.arccos(np.median(cosines))):.1f}°" if cosines else ""
    print(f"  floor found in {np.mean([f is not None for f, _ in floors]):.0%} of frames{tilt}")


def seated(joints_m: np.ndarray) -> np.ndarray:
    """Both hips and both knees are well bent, so it includes those who crouch."""
    chain = joints_m[:, np.array([[NECK, NECK], HIPS, KNEES, ANKLES])]
    bones = np.diff(chain, axis=1)
    bones /= np.linalg.norm(bones, axis=-1, keepdims=True)
    return np.all(np.sum(bones[:, 1:] * bones[:, :-1], axis=-1) < np.cos(np.pi / 4), axis=(1, 2))


def print_row(name: str, error: np.ndarray, sd: np.ndarray, note: str = "") -> None:
    if not len(error):
        return
    miss, reach = np.abs(error), NINETY_PERCENT * sd
    best_constant = np.quantile(miss, 0.9, method="inverted_cdf")
    print(
        f"  {name:16} n {len(error):5}  median |ln| {np.median(miss):.3f}  "
        f"bias {np.median(error):+.3f}  holds {np.mean(miss <= reach):4.0%}  "
        f"score {interval_score(miss, reach):.3f} "
        f"(constant {interval_score(miss, best_constant):.3f})  {note}".rstrip()
    )


def interval_score(miss: np.ndarray, reach: np.ndarray) -> float:
    """Gneiting and Raftery's, at 90%: the width, plus 20 times what is missed. Lower is better."""
    return float(np.mean(2 * reach + 20 * np.maximum(miss - reach, 0)))


if __name__ == "__main__":
    tyro.cli(main)
