"""MubyNet in a model folder. Its parts take the names of the default model's, and replace them."""

import dataclasses
from typing import Any

import numpy as np
from flax import nnx
from jax.typing import DTypeLike

from mp3d_jax.errors import Mp3dError
from mp3d_jax.models.lora import LowRankDense, Pretrained
from mp3d_jax.models.mubynet.encoder import Dinov2Features, Encoder, EncoderConfig
from mp3d_jax.models.mubynet.network import GroupingConfig, MubyNet
from mp3d_jax.weights.configs import building
from mp3d_jax.weights.folder import ModelFolder, Part, parse_config
from mp3d_jax.weights.hub import Trunk
from mp3d_jax.weights.importers.dinov2 import import_dinov2
from mp3d_jax.weights.parts import part_of, trunk_tensors
from mp3d_jax.weights.tables import fill, named_tensors

KIND = "mubynet"
_ENCODER, _GROUPER = "deep_volume", "limb_grouping"
_STORED = nnx.Not(Pretrained)
_SOFTMAX_SHIFT = -1.5
"""A softmax leaves the level of its logits free. This gives the true total heat on COCO."""


def export_mubynet(
    model: MubyNet, trunk: Trunk | None, training: dict[str, Any]
) -> dict[str, Part]:
    def part(architecture: str, module: Any, trunk: Trunk | None) -> Part:
        tensors = {name: np.asarray(x) for name, x in named_tensors(module, _STORED).items()}
        return Part(architecture, dataclasses.asdict(module.config), trunk, training, tensors)

    return {
        "keypoints": part(_ENCODER, model.encoder, trunk),
        "detector": part(_GROUPER, model.grouper, None),
    }


def load_mubynet(folder: ModelFolder, dtype: DTypeLike) -> MubyNet:
    first, second = part_of(folder, "keypoints", _ENCODER), part_of(folder, "detector", _GROUPER)
    encoder = parse_config(EncoderConfig, first.config)
    grouping = parse_config(GroupingConfig, second.config)
    with building():
        model = nnx.eval_shape(lambda: MubyNet(encoder, grouping, dtype=dtype, rngs=nnx.Rngs(0)))
    start_from(model, folder, what="weights.safetensors")
    if isinstance(features := model.encoder.features, Dinov2Features):
        import_dinov2(features.trunk, trunk_tensors(first))
        for layer in [x for _, x in nnx.iter_modules(features) if isinstance(x, LowRankDense)]:
            layer.merge()
    return model


def start_from(model: MubyNet, folder: ModelFolder, *, what: str) -> None:
    """Copy in a MubyNet of the same sizes, or what can serve of a top-down crop network."""
    part = folder.parts.get("keypoints")
    if part is None or part.architecture not in (_ENCODER, "crop_network"):
        raise Mp3dError(f"{what} cannot start a MubyNet. Give a MubyNet's folder, or default.")
    if part.architecture == _ENCODER:
        if parse_config(EncoderConfig, part.config).tree != model.encoder.config.tree:
            raise Mp3dError(f"{what} has other joints or limbs. Give its own --task.encoder.tree.")
        fill(model.encoder, part.tensors, what=what, only=_STORED)
        fill(model.grouper, part_of(folder, "detector", _GROUPER).tensors, what=what)
    else:
        fill(model.encoder, _from_crop_network(model.encoder, part), what=what, only=_STORED)


def _from_crop_network(encoder: Encoder, part: Part) -> dict[str, np.ndarray]:
    """The features and the first 2D stage become the crop network, with a box around everything."""
    config = encoder.config
    if config.trunk != "dinov2" or not set(config.tree.joints) <= set(part.config["joints"]):
        raise Mp3dError(
            "The crop network has another trunk or other joints. Give --task.start-from None."
        )
    theirs = {name: np.asarray(x, np.float32) for name, x in part.tensors.items()}
    order = [part.config["joints"].index(name) for name in config.tree.joints]
    taken = {
        f"features.{name}": x
        for name, x in theirs.items()
        if name.startswith(("trunk.", "box_prompt", "from_trunk."))
    }
    taken |= {f"joints.0.{name}": x for name, x in theirs.items() if name.startswith("hourglass.")}
    pixels = theirs["from_pixels.kernel"]  # Its last row reads the box's mask.
    taken |= {
        "features.from_pixels.kernel": pixels[:-1],
        "features.from_pixels.bias": theirs["from_pixels.bias"] + pixels[-1],
        "joints.0.embed.kernel": np.eye(config.channels, dtype=np.float32),
        "joints.0.readout.kernel": theirs["to_heatmaps.kernel"][:, order],
        "joints.0.readout.bias": theirs["to_heatmaps.bias"][order] + _SOFTMAX_SHIFT,
    }
    for layer in [name.removesuffix("down") for name in taken if name.endswith(".down")]:
        taken[f"{layer}down"], taken[f"{layer}up"] = _of_rank(
            taken[f"{layer}down"], taken[f"{layer}up"], config.dinov2.rank
        )
    return {name: np.asarray(x) for name, x in named_tensors(encoder, _STORED).items()} | taken


def _of_rank(down: np.ndarray, up: np.ndarray, rank: int) -> tuple[np.ndarray, np.ndarray]:
    """The factors of the nearest matrix to `down @ up` that has this rank."""
    basis, rest = np.linalg.qr(down)
    turn, strengths, rows = np.linalg.svd(rest @ up, full_matrices=False)
    return basis @ turn[:, :rank], strengths[:rank, None] * rows[:rank]
