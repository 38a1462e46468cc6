"""The stages composed: pixels → boxes → crops → 2D joints → (lift ⇄ place) → people."""

import dataclasses
import functools
import math
import os
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.sharding import PartitionSpec
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike

from mp3d_jax.errors import Mp3dError
from mp3d_jax.functional.duplicates import MIN_SCORE, without_duplicates
from mp3d_jax.functional.keypoints import KeypointStage, load_keypoint_stage
from mp3d_jax.functional.lens import LensStage, load_lens_stage
from mp3d_jax.functional.placing import Placer, load_placer
from mp3d_jax.geometry.cameras import ASSUMED_FOV_DEG, Camera, focal_from_fov, image_centre
from mp3d_jax.geometry.images import Letterbox, mipmap, resample
from mp3d_jax.geometry.people import People
from mp3d_jax.placement.api import PRIOR_LOG_FOCAL_SD
from mp3d_jax.placement.arguments import ArgumentError
from mp3d_jax.placement.term import Term, Terms, as_terms
from mp3d_jax.runtime import compute_dtype, enable_compilation_cache
from mp3d_jax.weights.folder import read_folder

Params = dict[str, dict[str, Array]]
_CONTAINERS = "stage", "network", "camera", "placer"


def load(
    model: str | os.PathLike[str] = "default",
    max_people: int = 8,
    *,
    min_score: float = MIN_SCORE,
    dtype: DTypeLike | None = None,
) -> "Model":
    """A shipped model by name, or a folder that `train.py` exported.

    Args:
        model: As for `mp3d_jax.load`.
        max_people: The number of slots in each image's result.
        min_score: People who score lower are not valid.
        dtype: Of the 2D networks' products. By default, bfloat16 where the hardware has it.
    """
    if not isinstance(max_people, int | np.integer) or max_people < 1:
        raise Mp3dError(f"max_people is {max_people!r}; give a whole number from 1.")
    enable_compilation_cache(small_programs=False)
    folder = read_folder(model)
    placer = load_placer(folder)
    dtype = jnp.dtype(dtype or compute_dtype())
    stage = load_keypoint_stage(folder, placer.inputs, dtype)
    return Model(stage, load_lens_stage(folder, dtype), placer, int(max_people), min_score)


class Model:
    """Get one from `load`."""

    def __init__(
        self,
        stage: KeypointStage,
        lens: LensStage | None,
        placer: Placer,
        max_people: int,
        min_score: float,
    ) -> None:
        self.joints, self.max_people, self.min_score = placer.skeleton.joints, max_people, min_score
        self._graph, state = nnx.split(nnx.Dict(stage=stage, camera=lens, placer=placer))
        self._structure, self._names = jax.tree.structure(state), []
        self.params: Params = {}
        """Every weight, as `params[network][name]`. Backbones have their LoRA merged in."""
        for path, variable in nnx.to_flat_state(state):
            while path[0] in _CONTAINERS:
                path = path[1:]
            network, name = str(path[0]), ".".join(map(str, path[1:]))
            self.params.setdefault(network, {})[name] = variable.get_value()
            self._names.append((network, name))
        self._program = jax.jit(self._sharded)
        # One lasting object, or each `jax.jit(model.apply)` would compile anew.
        vars(self)["apply"] = self.apply

    def apply(
        self,
        params: Params,
        images: ArrayLike,
        focal: ArrayLike | None = None,
        terms: Terms = (),
        *,
        heights: ArrayLike | None = None,
    ) -> People:
        """Everyone in each image, best first. Slots that are not valid hold finite values.

        Args:
            params: Like `self.params`.
            images: [..., height, width, 3], RGB from 0 to 255, as bytes or floats.
            focal: In pixels: one number, or one for each image. Without it, it is estimated.
            terms: Further terms of the cost, the same for each image. Their person i is slot i.
            heights: In metres, and NaN where not known. It broadcasts to [..., person].
        """
        images = jnp.asarray(images)
        if images.ndim < 3 or images.shape[-1] != 3 or not images.size:
            raise ArgumentError(
                f"images: expected [batch, height, width, 3], received {images.shape}"
            )
        batch = images.shape[:-3]
        focal = _broadcast("focal", focal, batch)
        heights = _broadcast("heights", heights, (*batch, self.max_people))
        return self._program(params, images, focal, heights, as_terms(terms))

    def _sharded(
        self, params: Params, images: Array, focal: Any, heights: Any, terms: tuple[Term, ...]
    ) -> People:
        """Under explicit sharding, each device runs the whole function on its own images."""
        sharding = jax.typeof(images).sharding
        if not sharding.mesh.explicit_axes:
            return self._batched(params, images, focal, heights, terms)
        split, whole = PartitionSpec(*sharding.spec[: images.ndim - 3]), PartitionSpec()
        specs, inputs = (whole, split, split, split, whole), (params, images, focal, heights, terms)
        inputs = tuple(
            jax.reshard(x, sharding.update(spec=s)) for x, s in zip(inputs, specs, strict=True)
        )
        return jax.shard_map(
            self._batched, mesh=sharding.mesh, in_specs=specs, out_specs=split, check_vma=False
        )(*inputs)

    def _batched(
        self, params: Params, images: Array, focal: Any, heights: Any, terms: tuple[Term, ...]
    ) -> People:
        batch = images.shape[:-3]
        images, focal, heights = jax.tree.map(
            lambda x: x.reshape(math.prod(batch), *x.shape[len(batch) :]), (images, focal, heights)
        )
        leaves = [jnp.asarray(params[network][name]) for network, name in self._names]
        networks: Any = nnx.merge(self._graph, jax.tree.unflatten(self._structure, leaves))
        stage, (_, height, width, _) = networks.stage, images.shape
        images = images if images.dtype == jnp.uint8 else images.astype(jnp.float32)
        mipmaps = jax.vmap(mipmap, (0, None))(images, jnp.array([width, height]))

        def canvases(reader: KeypointStage | LensStage) -> tuple[Array, Letterbox]:
            view, canvas_px = reader.letterbox((0, 0, width, height))
            pixels = jax.vmap(resample, (0, None, None))(mipmaps, view.T_image_canvas, canvas_px)
            return pixels, jax.tree.map(
                lambda x: jnp.broadcast_to(x, (len(images), *x.shape)), view
            )

        def place(people: People, seen: Camera | None, focal: Any, heights: Any) -> People:
            camera = seen or _assumed_camera(width, height)
            if focal is not None:
                camera = dataclasses.replace(camera, focal_px=jnp.full(2, focal), log_focal_sd=None)
            return networks.placer(people, camera, heights=heights, terms=terms)

        people = self._kept(
            stage(mipmaps, *canvases(stage), self.max_people, self.min_score), stage
        )
        people = people.renamed(stage.skeleton, networks.placer.inputs)
        seen = networks.camera and networks.camera.read(*canvases(networks.camera))
        people = jax.vmap(place)(people, seen, focal, heights)
        return jax.tree.map(lambda x: x.reshape(batch + x.shape[1:]), people)

    def _kept(self, people: People, stage: KeypointStage) -> People:
        keep = functools.partial(
            without_duplicates, min_score=self.min_score, skeleton=stage.skeleton
        )
        people, slots = jax.vmap(keep)(people), self.max_people
        people = people.replace(overflow=people.overflow | people.valid[:, slots:].any(axis=-1))
        spare = (0, 0), (0, max(slots - len(people), 0))
        return people.map(lambda x: jnp.pad(x[:, :slots], spare + ((0, 0),) * (x.ndim - 2)))


def _assumed_camera(width: int, height: int) -> Camera:
    return Camera(
        jnp.full(2, focal_from_fov(ASSUMED_FOV_DEG, width, height)),
        jnp.array(image_centre(width, height)),
        size_px=jnp.array([width, height], jnp.float32),
        log_focal_sd=jnp.float32(PRIOR_LOG_FOCAL_SD),
    )


def _broadcast(name: str, value: Any, shape: tuple[int, ...]) -> Array | None:
    if isinstance(value, int | float | np.ndarray) and np.any(value <= 0):
        raise ArgumentError(f"{name}: expected positive values, received {np.min(value)}")
    try:
        return None if value is None else jnp.broadcast_to(jnp.asarray(value, jnp.float32), shape)
    except ValueError as error:
        raise ArgumentError(
            f"{name}: expected a shape that broadcasts to {shape}, received {jnp.shape(value)}"
        ) from error
