"""Model-labelled 3D poses for photos that have 2D labels alone."""

import dataclasses

import grain
import numpy as np

from mp3d_jax.datasets.examples import Photo
from mp3d_jax.datasets.transforms.windows import FAR_AHEAD_M
from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.skeletons import LIMBS, Skeleton
from mp3d_jax.inference.batching import compiled, in_chunks
from mp3d_jax.models.lifter import Lifter
from mp3d_jax.weights.folder import read_folder
from mp3d_jax.weights.parts import load_lifter

_CHUNK = 256
_FEWEST_LIMB_JOINTS = 2
_FEWEST_JOINTS = 5
_DISTANCE = 3.0
"""The lens is unknown, so a person is taken to be this many times their visible size away."""


class Labeller:
    """Lifts each person's true 2D joints with the lifter of a model folder."""

    def __init__(self, model: str, skeleton: Skeleton) -> None:
        lifter = load_lifter(read_folder(model))
        if not isinstance(lifter, Lifter):
            raise Mp3dError(f"The lifter of {model} reads boxes. Give --task.labeller default.")
        self._ours, self._theirs = skeleton, Skeleton(lifter.config.joints)
        self._lift = compiled(lifter, "symmetric")

    def __call__(self, photos: grain.MapDataset[Photo]) -> grain.MapDataset[Photo]:
        """People who have 3D labels keep them. Those with too few joints get none."""
        labels = [(p.joints_px, p.labelled, p.joints_camera_m) for p in photos]
        xy_px, labelled, poses_m = map(np.concatenate, zip(*labels, strict=True))
        limbs = labelled[:, np.isin(self._ours.joints, LIMBS.joints)].sum(axis=-1)
        enough = (limbs >= _FEWEST_LIMB_JOINTS) & (labelled.sum(axis=-1) >= _FEWEST_JOINTS)
        chosen = np.flatnonzero(enough & np.isnan(poses_m).all(axis=(1, 2)))
        if len(chosen):
            poses_m[chosen] = self._poses(xy_px[chosen], labelled[chosen])
        by_photo = np.split(poses_m, np.cumsum([len(xy) for xy, _, _ in labels])[:-1])
        return grain.MapDataset.range(len(photos)).map(
            lambda i: dataclasses.replace(photos[i], joints_camera_m=by_photo[i])
        )

    def _poses(self, xy_px: np.ndarray, labelled: np.ndarray) -> np.ndarray:
        known = np.where(labelled[..., None], xy_px, np.nan)
        extent = np.max(np.nanmax(known, axis=1) - np.nanmin(known, axis=1), axis=-1)
        centred = xy_px - np.nanmean(known, axis=1, keepdims=True)
        rays = centred / (_DISTANCE * np.maximum(extent, 1))[:, None, None]
        inputs = (self._theirs.take_from(self._ours, x, axis=1) for x in (rays, labelled))
        lifted = in_chunks(self._lift, _CHUNK, *(x.astype("f4") for x in inputs))
        poses_m = lifted.joints_root_m + FAR_AHEAD_M
        given = np.isin(self._ours.joints, self._theirs.joints)[:, None]
        return np.where(given, self._ours.take_from(self._theirs, poses_m, axis=1), np.nan)
