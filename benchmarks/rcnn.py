"""Keypoint R-CNN's inference and training step, beside torchvision's in the same run.

    pip install torch torchvision
    python benchmarks/rcnn.py

It needs no download, and uses a GPU if there is one. Both sides get the same random weights
(ResNet-50, the plain head), images and numbers of boxes. Images have COCO's shapes, and start on
the device at their final size. torchvision runs channels-last, in float32 and under bfloat16
autocast. Without PyTorch, only ours is timed.
"""

import argparse
import collections
import functools
import importlib.util
import json
import math
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from PIL import Image

from mp3d_jax.geometry.skeletons import COCO
from mp3d_jax.models.hg_rcnn import HgRcnn, HgRcnnConfig
from mp3d_jax.models.keypoints.roi_head import RoiHeadConfig
from mp3d_jax.runtime import compute_dtype, cpu_count, enable_compilation_cache, keep_freed_memory
from mp3d_jax.training.rcnn_losses import Sampling, forward
from mp3d_jax.training.recipe import Batch, Run
from mp3d_jax.weights.importers.keypoint_rcnn import import_keypoint_rcnn

Step = Callable[[], object]

_LEARNING_RATE = 1e-6  # So that the boxes, and with them the work, stay the same.
# The photos of COCO by the training canvas that they take, with their shares among 1,746 of
# val2017: (share, short side over long, that canvas's short side, inference's long side).
_SHAPES = [(0.501, 2 / 3, 704, 1344), (0.382, 3 / 4, 768, 1088), (0.117, 0.86, 1024, 1088)]
_H100_FLOPS, _GPU_SHARE = 989e12, 0.3
"""NVIDIA's figure for dense bfloat16, and the share of it that a step is assumed to reach."""

Options = argparse.Namespace


def parse_options(arguments: list[str]) -> Options:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--shapes", type=int, choices=(1, 2, 3), default=3, help="the commonest of COCO's")
    add("--shrink", type=int, default=1, help="divide the images' sides by this, for a trial")
    add("--batch-size", type=int, help="by default 1 on a CPU, else 8")
    add("--people", type=int, default=5, help="boxes for the keypoint head at inference")
    add("--keypoint-rois", type=int, default=32, help="the same in training, up to 128")
    add("--repeats", type=int, default=5)
    add("--peak-tflops", type=float, help="by default, the rate of a large matrix product")
    add("--cpu-time", action="store_true", help="count CPU seconds on one core; Linux only")
    add("--no-input-pipeline", action="store_true", help="where Grain and TFDS are not installed")
    options = parser.parse_args(arguments)
    if not (1 <= options.keypoint_rois <= 128 and min(options.shrink, options.repeats) >= 1):
        parser.error("Give 1 to 128 keypoint RoIs, and 1 or more for --shrink and --repeats.")
    options.clock = time.process_time if options.cpu_time else time.perf_counter
    return options


def main(options: Options) -> None:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch needs room too.
    if options.cpu_time:
        # Threads spin while they wait for each other, which would count as work.
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    keep_freed_memory()
    enable_compilation_cache()
    peak = 1e12 * options.peak_tflops if options.peak_tflops else product_rate(options.clock)
    compare(options, peak)


def compare(options: Options, peak: float) -> None:
    on_gpu = jax.default_backend() == "gpu"
    size, theirs = options.batch_size or (8 if on_gpu else 1), None
    if importlib.util.find_spec("torchvision"):
        theirs = _Torchvision(options, on_gpu)
        ours = import_keypoint_rcnn(theirs.weights, dtype=compute_dtype())
    else:
        print("torchvision is not installed, so only ours is timed.")
        config = HgRcnnConfig(keypoints=RoiHeadConfig(predictor="plain"))
        ours = seeded(lambda: HgRcnn(config, dtype=compute_dtype(), rngs=nnx.Rngs(0)))
    ours.detector.trunk.freeze(1)
    print(f"Keypoint R-CNN on {jax.devices()[0].device_kind}, with JAX {jax.__version__}")
    print(f"Batches of {size}; peak {peak / 1e12:.3g} TFLOP/s")
    shapes, sampling = _SHAPES[: options.shapes], Sampling(keypoint_rois=options.keypoint_rois)

    for training in (False, True):
        seconds, flops = collections.Counter[str](), 0.0
        for share, aspect, short_px, long_px in shapes:
            sizes = [(1024, 1024 * aspect), (1024, short_px)]
            sizes = sizes if training else [(800 / aspect, 800), (long_px, 800)]
            image_px, canvas_px = np.array(sizes, int) // options.shrink
            canvas_px += -canvas_px % 32
            rng = np.random.default_rng(0)
            batch = photo_batch(rng, size, image_px, canvas_px, options.keypoint_rois)
            step, counted = (
                _training(sampling, ours, batch)
                if training
                else _inference(ours, batch, options.people)
            )
            steps = {f"mp3d_jax, {compute_dtype()}": step}
            steps |= theirs.steps(batch, training=training) if theirs else {}
            weight = share / sum(shape[0] for shape in shapes) / size
            flops += weight * counted
            for name, taken in median_seconds(steps, options.repeats, options.clock).items():
                seconds[name] += weight * taken
        own, title = next(iter(seconds.values())), "Training step" if training else "Inference"
        print(f"{title}: {flops / 1e9:.0f} GFLOP an image, at {flops / own / peak:.0%} of peak")
        for name, taken in seconds.items():
            print(f"  {name:22} {1 / taken:7.2f} images/s   ours is {taken / own:.2f} times that")

    if not options.no_input_pipeline:
        rate = _loading_rate(ours, size)
        needed = _GPU_SHARE * _H100_FLOPS / flops
        print(f"Input pipeline: {rate:.0f} images/s for each core")
        print(
            f"  An H100 at {_GPU_SHARE:.0%} of its peak would train on {needed:.0f} images/s, "
            f"and need {needed / rate:.1f} cores"
        )


def seeded(build: Callable[[], Any]) -> Any:
    """The module that `build` makes, with weights from NumPy: JAX's are slow to compile."""
    rng = np.random.default_rng(0)

    def draw(like: Any) -> jax.Array:
        spread = 0.7 / math.sqrt(math.prod(like.shape[:-1]))
        return jax.device_put(rng.normal(0, spread, like.shape).astype(like.dtype))

    return jax.tree.map(draw, nnx.eval_shape(build))


def photo_batch(
    rng: np.random.Generator, count: int, image_px: Any, canvas_px: Any, people: int
) -> Batch:
    """Noise with random labels. Sizes are (width, height)."""
    shape, size = (count, people), np.array(image_px)
    extent = rng.uniform(0.1, 0.6, (*shape, 2)) * size
    corner = rng.random((*shape, 2)) * (size - extent)
    joints = corner[:, :, None] + rng.random((*shape, len(COCO), 2)) * extent[:, :, None]
    return {
        "image": rng.integers(0, 256, (count, *canvas_px[::-1], 3), np.uint8),
        "size_hw": np.tile(size[::-1], (count, 1)).astype(np.int32),
        "seed": np.arange(count, dtype=np.int32),
        "boxes_xyxy_px": np.dstack([corner, corner + extent]).astype(np.float32),
        "is_person": np.ones(shape, bool),
        "is_crowd": np.zeros(shape, bool),
        "joints_px": joints.astype(np.float32),
        "labelled": np.ones((*shape, len(COCO)), bool),
    }


def _inference(model: HgRcnn, batch: Batch, people: int) -> tuple[Step, float]:
    run = jax.jit(functools.partial(HgRcnn.__call__, people=people))
    inputs = model, *jax.device_put((batch["image"], batch["size_hw"]))
    return lambda: jax.block_until_ready(run(*inputs)), flops_of(run.trace(*inputs))


def _training(sampling: Sampling, model: HgRcnn, batch: Batch) -> tuple[Step, float]:
    graph, weights, frozen = nnx.split(model, nnx.Param, ...)
    optimiser = optax.chain(optax.add_decayed_weights(1e-4), optax.sgd(_LEARNING_RATE, 0.9))
    state, batch = (jax.tree.map(jnp.copy, weights), optimiser.init(weights)), jax.device_put(batch)

    @functools.partial(jax.jit, donate_argnums=0)
    def update(state: Any, frozen: nnx.State, batch: Batch) -> Any:
        def loss(weights: nnx.State) -> jax.Array:
            return sum(forward(nnx.merge(graph, weights, frozen), batch, sampling)[0].values())

        change, moments = optimiser.update(jax.grad(loss)(state[0]), state[1], state[0])
        return optax.apply_updates(state[0], change), moments

    def step() -> None:
        nonlocal state
        state = jax.block_until_ready(update(state, frozen, batch))

    return step, flops_of(update.trace(state, frozen, batch))


class _Torchvision:
    def __init__(self, options: Options, on_gpu: bool) -> None:
        import torch
        from torchvision.models.detection import KeypointRCNN
        from torchvision.models.detection.backbone_utils import resnet_fpn_backbone

        if on_gpu != torch.cuda.is_available():
            raise SystemExit("Only one of JAX and PyTorch sees a GPU. Install both for CUDA.")
        print(f"PyTorch {torch.__version__}")
        torch.backends.cudnn.benchmark = torch.backends.cuda.matmul.allow_tf32 = True
        torch.set_num_threads(cpu_count())
        torch.manual_seed(0)
        trunk = resnet_fpn_backbone(backbone_name="resnet50", weights=None, trainable_layers=3)
        for name, tensor in trunk.state_dict().items():
            if name.endswith("bn3.weight"):
                tensor *= 0.2  # Frozen BatchNorm would let random residuals overflow.
        model = KeypointRCNN(
            trunk,
            num_classes=2,
            box_detections_per_img=options.people,
            box_positive_fraction=options.keypoint_rois / Sampling.rois,
        )
        model.transform.resize = lambda image, target: (image, target)
        # Its keypoint loss cannot take channels-last heatmaps.
        model.roi_heads.keypoint_predictor.register_forward_hook(lambda _, __, x: x.contiguous())
        self.weights = {name: x.numpy().copy() for name, x in model.state_dict().items()}
        self._device = "cuda" if on_gpu else "cpu"
        self._model = model.to(self._device, memory_format=torch.channels_last)

    def steps(self, batch: Batch, *, training: bool) -> dict[str, Step]:
        import torch

        model, (height, width) = self._model, batch["size_hw"][0]
        keypoints = np.concatenate([batch["joints_px"], batch["labelled"][..., None]], axis=-1)
        arrays = batch["boxes_xyxy_px"], batch["is_person"].astype(np.int64), keypoints
        pixels, *labels = (torch.from_numpy(x).to(self._device) for x in (batch["image"], *arrays))
        images = list(pixels[:, :height, :width].permute(0, 3, 1, 2) / 255)
        targets = [
            {"boxes": boxes, "labels": classes, "keypoints": joints}
            for boxes, classes, joints in zip(*labels, strict=True)
        ]
        optimiser = torch.optim.SGD(model.parameters(), _LEARNING_RATE, 0.9, weight_decay=1e-4)

        def step(cast: bool) -> None:
            optimiser.zero_grad()
            with (
                torch.autocast(self._device, torch.bfloat16, cast),
                torch.set_grad_enabled(training),
            ):
                result = model.train(training)(images, targets if training else None)
            if training:
                sum(result.values()).backward()
                optimiser.step()
            if self._device == "cuda":
                torch.cuda.synchronize()

        names = {"torchvision, float32": False, "torchvision, bfloat16": True}
        return {name: functools.partial(step, cast) for name, cast in names.items()}


def median_seconds(
    steps: dict[str, Step], repeats: int, clock: Callable = time.perf_counter
) -> dict[str, float]:
    """In turns, so that a busy spell hits all alike. The first turn compiles, and is left out."""
    seconds: dict[str, list[float]] = {name: [] for name in steps}
    for _ in range(repeats + 1):
        for name, step in steps.items():
            began = clock()
            step()
            seconds[name].append(clock() - began)
    return {name: statistics.median(taken[1:]) for name, taken in seconds.items()}


def flops_of(traced: Any) -> float:
    """Of the matrix products and convolutions. A `while` counts once, and a `cond` its dearest."""
    return _flops(traced.jaxpr.jaxpr)


def _flops(jaxpr: Any) -> float:
    total = 0.0
    for equation in jaxpr.eqns:
        options = equation.params
        within = [_flops(inner) for inner in jax.extend.core.jaxprs_in_params(options)]
        total += options.get("length", 1) * max(within, default=0)
        if equation.primitive.name == "dot_general":
            shape = equation.invars[0].aval.shape
            depth = math.prod(shape[axis] for axis in options["dimension_numbers"][0][0])
        elif equation.primitive.name == "conv_general_dilated":
            kernel = equation.invars[1].aval
            depth = kernel.size / kernel.shape[options["dimension_numbers"].rhs_spec[0]]
            depth /= math.prod(options["lhs_dilation"])
        else:
            continue
        total += 2 * depth * equation.outvars[0].aval.size
    return total


def product_rate(clock: Callable = time.perf_counter) -> float:
    """The FLOP/s of a large matrix product, which stands for the device's peak."""
    side = 2048 if jax.default_backend() == "cpu" else 16384
    matrix = jax.random.normal(jax.random.key(0), (side, side), compute_dtype())
    square = jax.jit(lambda x: jnp.matmul(x, x, preferred_element_type=jnp.float32))
    return (
        2 * side**3 / median_seconds({"": lambda: square(matrix).block_until_ready()}, 5, clock)[""]
    )


def _loading_rate(model: HgRcnn, size: int) -> float:
    """Images a CPU-second, from JPEGs of COCO's sizes through ArrayRecord and augmentation."""
    from mp3d_jax.datasets.coco import Coco
    from mp3d_jax.training.rcnn_task import RcnnTask

    photos = Coco("labels.json", ".")
    task = RcnnTask(photos, photos, model.config, imagenet=None, aspects=(4 / 3, 3 / 2))
    rng, count = np.random.default_rng(0), 32
    person = {"category_id": 1, "bbox": [50, 50, 200, 300], "keypoints": [99, 99, 2] * len(COCO)}
    labels = {
        "images": [{"id": i, "file_name": f"{i}.jpg"} for i in range(count)],
        "annotations": [person | {"image_id": i} for i in range(count)] * 3,
        "categories": [{"id": 1, "keypoints": COCO.joints}],
    }
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, photos.annotations).write_text(json.dumps(labels))
        for i in range(count):
            noise = Image.fromarray(rng.integers(0, 256, (120, 160, 3), np.uint8))
            noise.resize((640, (427, 480)[i % 2])).save(Path(folder, f"{i}.jpg"), quality=95)
        batches = task.batches(Path(folder), Run(steps=64, batch_size=size))
        began = time.process_time()
        return size * sum(1 for _ in batches) / (time.process_time() - began)


if __name__ == "__main__":
    main(parse_options(sys.argv[1:]))
