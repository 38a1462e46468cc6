"""Keypoint R-CNN's inference and training step, beside torchvision's in the same run.

    pip install torch torchvision
    python benchmarks/rcnn.py

It needs no download, and uses a GPU if there is one. Both sides get the same random weights
(ResNet-50, the plain head), images and numbers of boxes. Images start on the device at their final
size. torchvision runs channels-last, in float32 and under bfloat16 autocast.
"""

import argparse
import functools
import json
import math
import os
import statistics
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
import torch
from flax import nnx
from PIL import Image
from torchvision.models.detection import KeypointRCNN
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone

from mp3d_jax.geometry.skeletons import COCO
from mp3d_jax.models.hg_rcnn import HgRcnn
from mp3d_jax.runtime import compute_dtype, enable_compilation_cache, keep_freed_memory
from mp3d_jax.training.rcnn_losses import Sampling, forward
from mp3d_jax.training.recipe import Batch, Run
from mp3d_jax.weights.importers.keypoint_rcnn import import_keypoint_rcnn

Step = Callable[[], object]

_LEARNING_RATE = 1e-6  # So that the boxes, and with them the work, stay the same.


Options = argparse.Namespace


def parse_options() -> Options:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--height", type=int, default=800)
    add("--width", type=int, default=1088)
    add("--batch-size", type=int, help="by default 1 on a CPU, else 8")
    add("--people", type=int, default=5, help="boxes for the keypoint head at inference")
    add("--keypoint-rois", type=int, default=32, help="the same in training, up to 128")
    add("--repeats", type=int, default=5)
    add("--peak-tflops", type=float, help="by default, the rate of a large matrix product")
    add("--cpu-time", action="store_true", help="count CPU seconds on one core; Linux only")
    add("--no-input-pipeline", action="store_true", help="where Grain and TFDS are not installed")
    return parser.parse_args()


def main(options: Options) -> None:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch needs room too.
    if options.cpu_time:
        # Threads spin while they wait for each other, which would count as work.
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
        torch.set_num_threads(1)
    keep_freed_memory()
    enable_compilation_cache()
    on_gpu = jax.default_backend() == "gpu"
    if on_gpu != torch.cuda.is_available():
        raise SystemExit("Only one of JAX and PyTorch sees a GPU. Install both for CUDA.")
    if options.height % 32 or options.width % 32 or not 1 <= options.keypoint_rois <= 128:
        raise SystemExit("Give sides that are multiples of 32, and 1 to 128 keypoint RoIs.")
    torch.backends.cudnn.benchmark = torch.backends.cuda.matmul.allow_tf32 = True
    clock = time.process_time if options.cpu_time else time.perf_counter
    size = options.batch_size or (8 if on_gpu else 1)
    batch, theirs = _batch(options, size), _torchvision(options)
    weights = {name: tensor.numpy().copy() for name, tensor in theirs.state_dict().items()}
    ours = import_keypoint_rcnn(weights, dtype=compute_dtype())
    ours.detector.trunk.freeze(1)
    theirs.to("cuda" if on_gpu else "cpu", memory_format=torch.channels_last)
    sampling = Sampling(keypoint_rois=options.keypoint_rois)
    peak = 1e12 * options.peak_tflops if options.peak_tflops else _product_rate(on_gpu, clock)

    print(f"{jax.devices()[0].device_kind}, JAX {jax.__version__}, PyTorch {torch.__version__}")
    print(f"{options}\nBatches of {size}; peak {peak / 1e12:.3g} TFLOP/s")
    for title, (step, flops), their_step in (
        ("Inference", _inference(ours, batch, options.people), _their_inference),
        ("Training step", _training(sampling, ours, batch), _their_training),
    ):
        steps = {f"mp3d_jax, {compute_dtype()}": step}
        for name in ("float32", "bfloat16"):
            steps[f"torchvision, {name}"] = _cast(their_step(theirs, batch), name, on_gpu)
        seconds = _median_seconds(steps, options.repeats, clock)
        own = next(iter(seconds.values()))
        print(f"{title}: ours is {flops / 1e9:.0f} GFLOP, at {flops / own / peak:.0%} of peak")
        for name, taken in seconds.items():
            print(
                f"  {name:22} {size / taken:7.2f} images/s   ours is {taken / own:.2f} times that"
            )
    if not options.no_input_pipeline:
        print(f"Input pipeline: {_loading_rate(ours, size, clock):.0f} images/s")


def _batch(options: Options, size: int) -> Batch:
    rng, shape = np.random.default_rng(0), (size, options.keypoint_rois)
    canvas = np.array([options.width, options.height])
    extent = rng.uniform(0.1, 0.6, (*shape, 2)) * canvas
    corner = rng.random((*shape, 2)) * (canvas - extent)
    joints = corner[:, :, None] + rng.random((*shape, len(COCO), 2)) * extent[:, :, None]
    return {
        "image": rng.integers(0, 256, (size, *canvas[::-1], 3), np.uint8),
        "size_hw": np.tile(canvas[::-1], (size, 1)).astype(np.int32),
        "seed": np.arange(size, dtype=np.int32),
        "boxes_xyxy_px": np.dstack([corner, corner + extent]).astype(np.float32),
        "is_person": np.ones(shape, bool),
        "is_crowd": np.zeros(shape, bool),
        "joints_px": joints.astype(np.float32),
        "labelled": np.ones((*shape, len(COCO)), bool),
    }


def _inference(model: HgRcnn, batch: Batch, people: int) -> tuple[Step, float]:
    run = jax.jit(functools.partial(HgRcnn.__call__, people=people))
    inputs = model, *jax.device_put((batch["image"], batch["size_hw"]))
    return lambda: jax.block_until_ready(run(*inputs)), _flops(run.trace(*inputs).jaxpr.jaxpr)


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

    return step, _flops(update.trace(state, frozen, batch).jaxpr.jaxpr)


def _torchvision(options: Options) -> KeypointRCNN:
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
    return model


def _on_device_of(model: KeypointRCNN, array: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(array).to(next(model.parameters()).device)


def _their_inference(model: KeypointRCNN, batch: Batch) -> Step:
    images = list(_on_device_of(model, batch["image"]).permute(0, 3, 1, 2) / 255)
    return torch.no_grad()(lambda: model.eval()(images))


def _their_training(model: KeypointRCNN, batch: Batch) -> Step:
    images = list(_on_device_of(model, batch["image"]).permute(0, 3, 1, 2) / 255)
    keypoints = np.concatenate([batch["joints_px"], batch["labelled"][..., None]], axis=-1)
    arrays = batch["boxes_xyxy_px"], batch["is_person"].astype(np.int64), keypoints
    targets = [
        {"boxes": boxes, "labels": labels, "keypoints": joints}
        for boxes, labels, joints in zip(*(_on_device_of(model, x) for x in arrays), strict=True)
    ]
    optimiser = torch.optim.SGD(model.parameters(), _LEARNING_RATE, 0.9, weight_decay=1e-4)

    def step() -> None:
        optimiser.zero_grad()
        sum(model.train()(images, targets).values()).backward()
        optimiser.step()

    return step


def _cast(step: Step, dtype: str, on_gpu: bool) -> Step:
    def run() -> None:
        with torch.autocast("cuda" if on_gpu else "cpu", torch.bfloat16, dtype == "bfloat16"):
            step()
        if on_gpu:
            torch.cuda.synchronize()

    return run


def _median_seconds(steps: dict[str, Step], repeats: int, clock: Callable) -> dict[str, float]:
    """In turns, so that a busy spell hits all alike. The first turn compiles, and is left out."""
    seconds: dict[str, list[float]] = {name: [] for name in steps}
    for _ in range(repeats + 1):
        for name, step in steps.items():
            began = clock()
            step()
            seconds[name].append(clock() - began)
    return {name: statistics.median(taken[1:]) for name, taken in seconds.items()}


def _flops(jaxpr: Any) -> float:
    """Of the matrix products and convolutions."""
    total = sum(map(_flops, jax.extend.core.subjaxprs(jaxpr)))
    for equation in jaxpr.eqns:
        options = equation.params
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


def _product_rate(on_gpu: bool, clock: Callable) -> float:
    side = 16384 if on_gpu else 2048
    matrix = jax.random.normal(jax.random.key(0), (side, side), compute_dtype())
    square = jax.jit(lambda x: jnp.matmul(x, x, preferred_element_type=jnp.float32))
    return (
        2
        * side**3
        / _median_seconds({"": lambda: square(matrix).block_until_ready()}, 5, clock)[""]
    )


def _loading_rate(model: HgRcnn, size: int, clock: Callable) -> float:
    """From JPEGs of COCO's usual size, through ArrayRecord and augmentation, to batches."""
    from mp3d_jax.datasets.coco import Coco
    from mp3d_jax.training.rcnn_task import RcnnTask

    photos = Coco("labels.json", ".")
    task = RcnnTask(photos, photos, model.config, imagenet=None)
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
            noise.resize((640, 480)).save(Path(folder, f"{i}.jpg"), quality=95)
        batches = task.batches(Path(folder), Run(steps=64, batch_size=size))
        began = clock()
        return size * sum(1 for _ in batches) / (clock() - began)


if __name__ == "__main__":
    main(parse_options())
