"""Import a DINOv2 checkpoint in transformers' layout."""

import dataclasses
import json

import numpy as np

from mp3d_jax.errors import Mp3dError
from mp3d_jax.models.backbones.dinov2 import Dinov2, Dinov2Config
from mp3d_jax.models.lora import Pretrained
from mp3d_jax.weights.hub import Trunk, find_file
from mp3d_jax.weights.tables import CONV, LINEAR, Row, Tensors, fill, rename

_WHAT = "the DINOv2 checkpoint"
_UNUSED = ("embeddings.mask_token", "layernorm.weight", "layernorm.bias")
_NORMS = {"norm1": "attention_norm", "norm2": "mlp_norm"}
_SCALES = {"layer_scale1": "attention_scale", "layer_scale2": "mlp_scale"}
_LINEARS = {
    "attention.attention.query": "q",
    "attention.attention.key": "k",
    "attention.attention.value": "v",
    "attention.output.dense": "mix",
    "mlp.fc1": "widen",
    "mlp.fc2": "narrow",
}


def with_sizes_of(trunk: Trunk, config: Dinov2Config) -> Dinov2Config:
    """`config` with the sizes in a checkpoint's config.json, and LoRA on as large a share of it."""
    path = find_file(trunk, "config.json")
    try:
        stated = json.loads(path.read_bytes())
        kind = f"{stated['model_type']}{' with SwiGLU' if stated.get('use_swiglu_ffn') else ''}"
        if kind != "dinov2":
            raise Mp3dError(
                f"{trunk.repository} is a {kind} model. Name a plain DINOv2, such as "
                "facebook/dinov2-base, or write the backbone yourself (docs/training.md)."
            )
        depth = stated["num_hidden_layers"]
        return dataclasses.replace(
            config,
            width=stated["hidden_size"],
            depth=depth,
            heads=stated["num_attention_heads"],
            patch_px=stated["patch_size"],
            position_grid=stated["image_size"] // stated["patch_size"],
            adapted_blocks=-(-config.adapted_blocks * depth // config.depth),
        )
    except (ValueError, KeyError, TypeError) as error:
        raise Mp3dError(
            f"The config.json of {trunk.repository} is not one of transformers' DINOv2 "
            f"({error!r}). Name a backbone such as facebook/dinov2-base."
        ) from error


def import_dinov2(trunk: Dinov2, tensors: Tensors) -> None:
    """Set the pretrained weights of `trunk`. Its LoRA weights stay as they are."""
    config = trunk.config
    used = {name: tensor for name, tensor in tensors.items() if name not in _UNUSED}
    ours = rename(used, _rows(config.depth), what=_WHAT)
    positions = ours["positions"][0]
    ours["class_token"] = ours["class_token"][0, 0] + positions[0]
    ours["positions"] = positions[1:].reshape(config.position_grid, config.position_grid, -1)
    ours["embed.kernel"] = ours["embed.kernel"].reshape(-1, config.width)
    join_attention(ours, config.depth)
    fill(trunk, ours, what=_WHAT, only=Pretrained)


def join_attention(ours: dict[str, np.ndarray], depth: int) -> None:
    """Make one layer of each block's query, key and value."""
    for i in range(depth):
        for leaf in ("kernel", "bias"):
            parts = [ours.pop(f"blocks.{i}.{part}.{leaf}") for part in "qkv"]
            ours[f"blocks.{i}.qkv.{leaf}"] = np.concatenate(parts, axis=-1)


def block_rows(theirs: str, ours: str, norms: dict[str, str]) -> list[Row]:
    """For one block of any of transformers' ViTs, which differ in what they call the norms."""
    rows = [Row(f"{theirs}.{a}.weight", f"{ours}.{b}.scale") for a, b in norms.items()]
    rows += [Row(f"{theirs}.{a}.weight", f"{ours}.{b}.kernel", LINEAR) for a, b in _LINEARS.items()]
    return rows + [
        Row(f"{theirs}.{a}.bias", f"{ours}.{b}.bias") for a, b in (norms | _LINEARS).items()
    ]


def _rows(depth: int) -> list[Row]:
    rows = [
        Row("embeddings.cls_token", "class_token"),
        Row("embeddings.position_embeddings", "positions"),
        Row("embeddings.patch_embeddings.projection.weight", "embed.kernel", CONV),
        Row("embeddings.patch_embeddings.projection.bias", "embed.bias"),
    ]
    for i in range(depth):
        theirs, ours = f"encoder.layer.{i}", f"blocks.{i}"
        rows += [Row(f"{theirs}.{a}.lambda1", f"{ours}.{b}") for a, b in _SCALES.items()]
        rows += block_rows(theirs, ours, _NORMS)
    return rows
