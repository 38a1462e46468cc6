"""HG-RCNN's central claim at a size that a CPU can afford: the hourglass against the plain head.

    python benchmarks/heads.py COCO MultiPersonTestSet FRAMES --out runs/heads

Both heads read the same RoIAligned features of a frozen trunk, DETR's ResNet-50, and train for as
many steps. Both get DETR's boxes, and the shipped lifter. Each run leaves a `poses.json` for the
dev photos and one for the MuPoTS frames, and is not repeated once they are there.
"""

import collections
import functools
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple, get_args

import jax
import jax.numpy as jnp
import numpy as np
import optax
import tyro
from flax import nnx
from jaxtyping import Array, Float
from PIL import Image

import mp3d_jax
from mp3d_jax.datasets.coco import Coco
from mp3d_jax.datasets.examples import decode
from mp3d_jax.evaluation import benchmarks, evaluate, from_poses
from mp3d_jax.geometry.skeletons import COCO, Skeleton
from mp3d_jax.inference.batching import padded
from mp3d_jax.inference.finder import upload
from mp3d_jax.io.annotations.keypoints import KeypointImage
from mp3d_jax.models.keypoints.heatmaps import cross_entropy, soft_argmax
from mp3d_jax.models.keypoints.roi_head import BINS, CELLS, RoiHead, RoiHeadConfig
from mp3d_jax.models.layers import Dense, normalise_rgb, standardise
from mp3d_jax.runtime import compute_dtype, enable_compilation_cache, keep_freed_memory
from mp3d_jax.training.recipe import Optimiser
from mp3d_jax.weights.folder import read_folder
from mp3d_jax.weights.parts import load_detector

Predictor = Literal["hourglass", "plain"]
_BATCH = 16
_WIDTH = 128
_DEV = "annotations/person_keypoints_dev.json"


class Rois(NamedTuple):
    """The boxes of one image."""

    source: str
    size_px: tuple[int, int]
    boxes_xyxy_px: np.ndarray
    scores: np.ndarray
    features: np.ndarray


class Head(nnx.Module):
    def __init__(self, inputs: int, predictor: Predictor, rngs: nnx.Rngs) -> None:
        config = RoiHeadConfig(predictor=predictor, channels=_WIDTH, hourglass_channels=32)
        self.lateral = Dense(inputs, _WIDTH, dtype=compute_dtype(), rngs=rngs)
        self.head = RoiHead(_WIDTH, config, dtype=compute_dtype(), rngs=rngs)

    def __call__(self, features: Float[Array, "box 14 14 _"]) -> Float[Array, "box joint 56 56"]:
        return self.head(self.lateral(features))


class Trunk:
    def __init__(self) -> None:
        detector, self._config = load_detector(read_folder("default"), compute_dtype())
        self._finder = mp3d_jax.load().first_pass
        graph, state = nnx.split(detector.trunk)

        @jax.jit
        def stages(state: nnx.State, pixels: Array) -> list[Array]:
            size_hw = jnp.array([pixels.shape[:2]])
            maps = nnx.merge(graph, state)(normalise_rgb(pixels[None]), size_hw)[1:3]
            return [standardise(x[0].astype(jnp.float32)) for x in maps]

        self._stages = functools.partial(stages, state)

    def pool(self, image: Image.Image, boxes_xyxy_px: np.ndarray) -> np.ndarray:
        """C3 and C4 at the centre of each of a box's bins, side by side."""
        canvas = self._config.canvas_px[:: 1 if image.width >= image.height else -1]
        scale = min(np.divide(canvas, image.size))
        pixels = Image.new("RGB", canvas)
        pixels.paste(image.resize([round(scale * side) for side in image.size]))
        low, high = np.split(scale * (boxes_xyxy_px + 0.5) - 0.5, 2, axis=-1)
        centres = low[..., None] + (high - low)[..., None] * (np.arange(BINS) + 0.5) / BINS
        pooled = []
        for stride, cells in zip((8, 16), self._stages(np.asarray(pixels)), strict=True):
            x = _taps(centres[:, 0] / stride, cells.shape[1])
            y = _taps(centres[:, 1] / stride, cells.shape[0])
            pooled.append(x[:, None] @ np.tensordot(y, np.asarray(cells), 1))
        return np.concatenate(pooled, axis=-1).astype(compute_dtype())

    def detected(self, paths: Iterable[Path]) -> Iterator[Rois]:
        for path in paths:
            image = Image.open(path).convert("RGB")
            [(found, _)] = self._finder.search([upload(np.asarray(image))])
            boxes, scores, _ = found.take(self._finder.stage.worth_a_crop(found, 0.0))
            yield Rois(str(path), image.size, boxes, scores, self.pool(image, boxes))


def _taps(positions: np.ndarray, cells: int) -> np.ndarray:
    distance = np.abs(np.clip(positions, 0, cells - 1)[..., None] - np.arange(cells))
    return np.maximum(1 - distance, 0).astype(np.float32)


def training_set(trunk: Trunk, coco: Path) -> list[tuple[np.ndarray, ...]]:
    """Features, target cells and their mask for each labelled person, in a jittered box."""
    rng, people = np.random.default_rng(0), []
    for photo in Coco("annotations/person_keypoints_train.json", "train").read(coco):
        chosen = photo.labelled.any(axis=-1)
        boxes = photo.boxes_xyxy_px[chosen]
        if not len(boxes):
            continue
        boxes = boxes + rng.normal(0, 0.04, boxes.shape) * np.tile(boxes[:, 2:] - boxes[:, :2], 2)
        low, high = boxes[:, None, :2], boxes[:, None, 2:]
        shares = (photo.joints_px[chosen] - low) / np.maximum(high - low, 1)
        inside = photo.labelled[chosen] & np.all((shares > 0) & (shares < 1), axis=-1)
        cells = (CELLS * shares - 0.5).astype(np.float32)
        people += zip(trunk.pool(decode(photo), boxes), cells, inside, strict=True)
    return people


def train(
    people: list[tuple[np.ndarray, ...]], predictor: Predictor, seed: int, steps: int
) -> Head:
    graph, weights = nnx.split(Head(people[0][0].shape[-1], predictor, nnx.Rngs(seed)))
    optimiser = Optimiser(learning_rate=1e-3, warmup_share=0.05).build(steps)
    moments = optimiser.init(weights)

    def loss(weights: nnx.State, features: Array, cells: Array, inside: Array) -> Array:
        return jnp.mean(cross_entropy(nnx.merge(graph, weights)(features), cells), where=inside)

    @jax.jit
    def step(weights: nnx.State, moments: optax.OptState, *batch: Array) -> tuple:
        value, gradient = jax.value_and_grad(loss)(weights, *batch)
        change, moments = optimiser.update(gradient, moments, weights)
        return optax.apply_updates(weights, change), moments, value

    order = np.random.default_rng(seed).permutation(len(people))
    for i, rows in enumerate(np.resize(order, (steps, _BATCH))):
        batch = map(np.stack, zip(*(people[row] for row in rows), strict=True))
        weights, moments, value = step(weights, moments, *batch)
        if i % 100 == 99:
            print(f"{predictor}, seed {seed}, step {i + 1}: loss {value:.2f}", flush=True)
    return nnx.merge(graph, weights)


@nnx.jit
def _decode(head: Head, features: Array) -> tuple[Array, Array]:
    return soft_argmax(head(features))


def keypoints(head: Head, images: list[Rois], skeleton: Skeleton) -> Iterator[KeypointImage]:
    features = [box for image in images for box in image.features]
    chunks = [
        _decode(head, padded(features[i : i + _BATCH], _BATCH))
        for i in range(0, len(features), _BATCH)
    ]
    ends = np.cumsum([len(image.scores) for image in images])
    cells, sharpness = (np.split(np.concatenate(x), ends) for x in zip(*chunks, strict=True))
    for image, xy, sure in zip(images, cells, sharpness, strict=False):
        low, high = image.boxes_xyxy_px[:, None, :2], image.boxes_xyxy_px[:, None, 2:]
        joints = low + (xy + 0.5) / CELLS * (high - low), sure
        joints = (skeleton.take_from(COCO, x, axis=1) for x in joints)
        scores = image.scores * sure.mean(axis=-1)
        yield KeypointImage(image.source, *image.size_px, *joints, scores, image.boxes_xyxy_px)


def run_all(coco: Path, frames: Path, runs: list[tuple[Predictor, int, Path]], steps: int) -> None:
    trunk, estimator = Trunk(), mp3d_jax.load()
    people = training_set(trunk, coco)
    dev = json.loads((coco / _DEV).read_bytes())["images"]
    scored = {
        "dev": list(trunk.detected(coco / "dev" / image["file_name"] for image in dev)),
        "mupots": list(trunk.detected(sorted(frames.glob("TS*/img_*.jpg")))),
    }
    for predictor, seed, folder in runs:
        head = train(people, predictor, seed, steps)
        for name, images in scored.items():
            scene = estimator.lift(list(keypoints(head, images, estimator.skeleton)))
            scene.save(folder / name, pictures=False)


def main(
    coco: Path, mupots: Path, frames: Path, /, out: Path, seeds: int = 3, steps: int = 800
) -> None:
    """COCO holds train/, dev/ and annotations/. FRAMES holds the images of some sequences."""
    keep_freed_memory()
    enable_compilation_cache()
    runs = [(p, seed, out / f"{p}_{seed}") for seed in range(seeds) for p in get_args(Predictor)]
    if left := [run for run in runs if not (run[2] / "mupots/poses.json").exists()]:
        run_all(coco, frames, left, steps)

    in_2d = benchmarks.coco(coco / _DEV)
    in_3d = benchmarks.mupots(mupots, tuple(path.name for path in frames.glob("TS*")))
    figures = collections.defaultdict(list)
    for predictor, _, folder in runs:
        ap = evaluate(in_2d, from_poses(folder / "dev/poses.json")).as_json()["ap"]
        pck = evaluate(in_3d, from_poses(folder / "mupots/poses.json")).as_json()["plain_mean"]
        figures[predictor].append([ap, *(pck["relative_all"][k] for k in ("pck", "pck_occluded"))])
    for predictor, rows in figures.items():
        for name, values in zip(("dev AP", "PCK", "occluded PCK"), np.transpose(rows), strict=True):
            print(f"{predictor:10} {name:13} {values.mean():5.1f}   by seed: {values.round(1)}")


if __name__ == "__main__":
    tyro.cli(main)
