"""Where MuPoTS predictions come from: the field's files, or one of our models."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from mp3d_jax.datasets.mupots import MupotsSequence, read_mat
from mp3d_jax.errors import Mp3dError
from mp3d_jax.estimator import Estimator
from mp3d_jax.evaluation.mupots import Predicted
from mp3d_jax.geometry.skeletons import MUPOTS, Skeleton
from mp3d_jax.io.keypoints import KeypointImage
from mp3d_jax.io.photos import read_photo
from mp3d_jax.scene import Scene

Source = Callable[[MupotsSequence], list[Predicted]]

_PLAUSIBLE_EXTENT_MM = (500, 4000)


def from_mat_files(folder: Path) -> Source:
    """`preds_2d_kpt_mupots.mat` and `preds_3d_kpt_mupots.mat`, with one variable per frame."""
    paths = {axes: folder / f"preds_{axes}d_kpt_mupots.mat" for axes in (2, 3)}
    files = {axes: read_mat(path) for axes, path in paths.items()}

    def people(key: str, axes: int) -> np.ndarray:
        if key not in files[axes]:
            raise Mp3dError(f"{paths[axes]} lacks {key}. Give a frame with nobody an empty array.")
        joints = files[axes][key]
        if joints.size and joints.shape[1:] != (17, axes):
            raise Mp3dError(f"{paths[axes]}: {key} is {joints.shape}, not (people, 17, {axes}).")
        return joints.reshape(-1, 17, axes).astype(float)

    def source(labels: MupotsSequence) -> list[Predicted]:
        keys = [f"{labels.name}_img_{frame:06d}" for frame in range(len(labels.valid))]
        for key in keys:
            if len(people(key, 2)) != len(people(key, 3)):
                raise Mp3dError(f"{folder}: {key} has more people in one file than in the other.")
        predictions = [Predicted(people(key, 2), people(key, 3)) for key in keys]
        extents = np.ptp(np.concatenate([p.joints_mm for p in predictions]), axis=1).max(axis=-1)
        low, high = _PLAUSIBLE_EXTENT_MM
        if extents.any() and not low < (extent := np.nanmedian(extents[extents != 0])) < high:
            raise Mp3dError(f"{paths[3]}: people are {extent:.3g} tall. Give millimetres.")
        return predictions

    return source


def from_true_joints(estimator: Estimator, given: Skeleton, known_intrinsics: bool) -> Source:
    """Lift and place the labelled 2D joints that `given` names, each frame on its own."""

    def source(labels: MupotsSequence) -> list[Predicted]:
        mask = np.isin(estimator.skeleton.joints, given.joints).astype(float)
        images = []
        for joints_px, valid in zip(labels.joints_px, labels.valid, strict=True):
            joints_px = joints_px[valid]
            boxes = np.concatenate([joints_px.min(axis=1), joints_px.max(axis=1)], axis=-1)
            xy_px = estimator.skeleton.take_from(MUPOTS, joints_px, axis=1)
            confidence, scores = np.tile(mask, (len(xy_px), 1)), np.ones(len(xy_px))
            images.append(KeypointImage("", *labels.size_px, xy_px, confidence, scores, boxes))
        intrinsics = labels.intrinsics() if known_intrinsics else None
        return _predictions(estimator.lift(images, intrinsics=intrinsics), scale=1.0)

    return source


def from_frames(estimator: Estimator, folder: Path, known_intrinsics: bool) -> Source:
    """Run on `folder/TS*/img_*.jpg`, each on its own. They may be smaller than the originals."""

    def source(labels: MupotsSequence) -> list[Predicted]:
        paths = [folder / labels.name / f"img_{i:06d}.jpg" for i in range(len(labels.valid))]
        scale = read_photo(str(paths[0]))[0].shape[1] / labels.size_px[0]
        fx, fy, cx, cy = labels.intrinsics()
        intrinsics = scale * fx, scale * fy, scale * (cx + 0.5) - 0.5, scale * (cy + 0.5) - 0.5
        scene = estimator.predict(paths, intrinsics=intrinsics if known_intrinsics else None)
        return _predictions(scene, scale)

    return source


def _predictions(scene: Scene, scale: float) -> list[Predicted]:
    ours = Skeleton(scene.joints)

    def theirs(joints: list[np.ndarray], axes: int) -> np.ndarray:
        return MUPOTS.take_from(ours, np.reshape(joints, (-1, len(ours), axes)), axis=1)

    return [
        Predicted(
            (theirs([person.joints_image for person in frame.people], 2) + 0.5) / scale - 0.5,
            theirs([person.joints_camera for person in frame.people], 3) * 1000,
        )
        for frame in scene.frames
    ]
