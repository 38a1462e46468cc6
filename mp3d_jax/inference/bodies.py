"""A body for everyone in a scene."""

import dataclasses
import os
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.skeletons import LIMBS, MP3D, STANDARD_SHOULDER_TO_ANKLE_M, Skeleton
from mp3d_jax.inference.batching import compiled
from mp3d_jax.models.body.autoencoder import HEIGHT_M
from mp3d_jax.scene import Body, Frame, Scene
from mp3d_jax.weights.body import load_autoencoder
from mp3d_jax.weights.folder import ANNY

_CHUNK = 32
_CHAIN = [MP3D.indices(f"left_{p}", f"right_{p}") for p in ("shoulder", "hip", "knee", "ankle")]


class BodyFitter:
    def __init__(self, body: bool | str | os.PathLike[str], skeleton: Skeleton) -> None:
        """`body` is True for Anny, or a trained folder. `skeleton` is that of the scenes."""
        if missing := [name for name in LIMBS.joints if name not in skeleton.joints]:
            raise Mp3dError(
                f"A mesh needs all 12 limb joints, and this model gives no {', '.join(missing)}. "
                "Use another model, or leave the mesh out."
            )
        network, self._model = load_autoencoder(ANNY if isinstance(body, bool) else body)
        self._encode, self._place = compiled(network, "encode"), compiled(network, "place")
        self._skeleton = skeleton

    def __call__(self, shots: Sequence[Sequence[Frame]]) -> Scene:
        """Each person keeps one shape and one size through a shot."""
        found = [
            (shot, frame, person)
            for shot, frames in enumerate(shots)
            for frame in frames
            for person in frame.people
            if np.isfinite(person.joints_camera).all()
        ]
        bodies = {}
        if found:
            joints_m, confidence = (
                MP3D.take_from(self._skeleton, np.stack(rows), axis=1)
                for rows in zip(*((p.joints_camera, p.confidence) for *_, p in found), strict=True)
            )
            fitted = self._fit(
                joints_m,
                confidence > 0,
                np.array([p.height for *_, p in found], float),
                np.array([f.floor.up if f.floor else (0, 0, 0) for _, f, _ in found], np.float32),
                np.unique([(shot, p.id) for shot, _, p in found], axis=0, return_inverse=True)[1],
            )
            bodies = {(f, p): body for (_, f, p), body in zip(found, fitted, strict=True)}

        def with_bodies(frame: Frame) -> Frame:
            people = (dataclasses.replace(p, body=bodies.get((frame, p))) for p in frame.people)
            return dataclasses.replace(frame, people=tuple(people))

        return Scene(self._skeleton.joints, tuple(with_bodies(f) for shot in shots for f in shot))

    def _fit(
        self,
        joints_m: Float[np.ndarray, "row joint 3"],
        seen: Bool[np.ndarray, "row joint"],
        heights_m: Float[np.ndarray, " row"],
        up: Float[np.ndarray, "row 3"],
        track: Int[np.ndarray, " row"],
    ) -> list[Body]:
        chain_m = np.linalg.norm(np.diff(joints_m[:, _CHAIN], axis=1), axis=-1).mean(-1).sum(-1)
        measured = chain_m / STANDARD_SHOULDER_TO_ANKLE_M
        size = _medians(np.where(np.isnan(heights_m), measured, heights_m / HEIGHT_M), track)
        centre_m = joints_m[:, _CHAIN[1]].mean(axis=1)
        standard = (joints_m - centre_m[:, None]) / np.maximum(size, 1e-6)[:, None, None]
        standard = standard.astype(np.float32)
        given = np.tile(np.isin(MP3D.joints, self._skeleton.joints), (len(size), 1))

        code, _ = _in_chunks(self._encode, standard, given)
        code = code._replace(shape=_medians(code.shape, track))
        # A body that cannot reach every joint should still cover the part that is in the photo.
        anchors = np.where(seen.any(axis=1, keepdims=True), seen, given)
        pose, scale, shift_m = _in_chunks(self._place, *code, standard, anchors, up)
        translation_m = centre_m + size[:, None] * shift_m
        rows = zip(pose, code.shape, (size * scale).tolist(), translation_m, strict=True)
        return [Body(self._model, *row) for row in rows]


def _medians(values: np.ndarray, track: Int[np.ndarray, " row"]) -> np.ndarray:
    """Each row gets the median of its track."""
    groups = np.split(values[np.argsort(track)], np.cumsum(np.bincount(track))[:-1])
    return np.stack([np.median(group, axis=0) for group in groups])[track]


def _in_chunks(program: Callable[..., Any], *inputs: Any) -> Any:
    """One compiled size serves any number of rows: the last chunk repeats its last."""
    count = len(inputs[-1])

    def run(start: int) -> Any:
        rows = np.minimum(np.arange(start, start + _CHUNK), count - 1)
        return jax.device_get(program(*jax.tree.map(lambda x: x[rows], inputs)))

    chunks = map(run, range(0, count, _CHUNK))
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *chunks)
