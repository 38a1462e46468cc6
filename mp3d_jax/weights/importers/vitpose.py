"""Import a ViTPose++ checkpoint in transformers' layout."""

import re

import numpy as np

from mp3d_jax.models.keypoints.vitpose import VitPose
from mp3d_jax.weights.importers.dinov2 import block_rows, join_attention
from mp3d_jax.weights.importers.resnet import BATCH_NORM, fold_batch_norms, without_batch_counts
from mp3d_jax.weights.tables import CONV, LINEAR, Row, Tensors, fill, rename

_WHAT = "the ViTPose++ checkpoint"
_OTHER_EXPERTS = re.compile(r"\.experts\.[1-9]")  # COCO's is the first.
_NORMS = {"layernorm_before": "attention_norm", "layernorm_after": "mlp_norm"}
_TRANSPOSED_CONV = (0, 2, 3, 1)


def import_vitpose(network: VitPose, tensors: Tensors) -> None:
    depth = network.config.depth
    used = {k: v for k, v in without_batch_counts(tensors).items() if not _OTHER_EXPERTS.search(k)}
    ours = fold_batch_norms(rename(used, _rows(depth), what=_WHAT))
    join_attention(ours, depth)
    ours["positions"] = ours["positions"][0, 1:] + ours["positions"][0, 0]
    for name in "embed.kernel", "to_heatmaps.kernel":
        ours[name] = ours[name].reshape(-1, ours[name].shape[-1])
    for block in (f"blocks.{i}" for i in range(depth)):
        for leaf in "kernel", "bias":  # The expert gives the last of the MLP's outputs.
            parts = ours[f"{block}.narrow.{leaf}"], ours.pop(f"{block}.expert.{leaf}")
            ours[f"{block}.narrow.{leaf}"] = np.concatenate(parts, axis=-1)
        for scale in "attention_scale", "mlp_scale":  # DINOv2's block has them, and this one not.
            ours[f"{block}.{scale}"] = np.ones(network.config.width)
    for stamps in "doublings.0.stamps", "doublings.1.stamps":
        kernel = ours[f"{stamps}.kernel"]
        ours[f"{stamps}.kernel"] = kernel.reshape(len(kernel), -1)
        ours[f"{stamps}.bias"] = np.zeros(kernel[0].size)
    fill(network, ours, what=_WHAT)


def _rows(depth: int) -> list[Row]:
    rows = [
        Row("backbone.embeddings.position_embeddings", "positions"),
        Row("backbone.embeddings.patch_embeddings.projection.weight", "embed.kernel", CONV),
        Row("backbone.embeddings.patch_embeddings.projection.bias", "embed.bias"),
        Row("backbone.layernorm.weight", "norm.scale"),
        Row("backbone.layernorm.bias", "norm.bias"),
        Row("head.conv.weight", "to_heatmaps.kernel", CONV),
        Row("head.conv.bias", "to_heatmaps.bias"),
    ]
    for i in range(depth):
        theirs, ours = f"backbone.encoder.layer.{i}", f"blocks.{i}"
        rows += block_rows(theirs, ours, _NORMS)
        rows.append(Row(f"{theirs}.mlp.experts.0.weight", f"{ours}.expert.kernel", LINEAR))
        rows.append(Row(f"{theirs}.mlp.experts.0.bias", f"{ours}.expert.bias"))
    for i in range(2):
        ours = f"doublings.{i}"
        rows.append(Row(f"head.deconv{i + 1}.weight", f"{ours}.stamps.kernel", _TRANSPOSED_CONV))
        rows += [Row(f"head.batchnorm{i + 1}.{a}", f"{ours}.{b}") for a, b in BATCH_NORM.items()]
    return rows
