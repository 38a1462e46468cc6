"""DETR's weights, under the names in facebook/detr-resnet-50's model.safetensors."""

from flax import nnx
from jax.typing import DTypeLike

from mp3d_jax.models.detection.detr import Detr, DetrConfig
from mp3d_jax.weights.importers.resnet import fold_batch_norms, resnet_rows, without_batch_counts
from mp3d_jax.weights.tables import LINEAR, Row, Tensors, build_filled, rename

_PUBLISHED = DetrConfig()
_WHAT = "The DETR checkpoint"


def import_detr(tensors: Tensors, config: DetrConfig = _PUBLISHED, *, dtype: DTypeLike) -> Detr:
    """A detector holding `tensors`. Missing, unused or misshapen ones raise `Mp3dError`."""
    ours = fold_batch_norms(rename(without_batch_counts(tensors), _rows(config), what=_WHAT))
    # Theirs is a 1×1 convolution.
    kernel = ours["projection.kernel"]
    ours["projection.kernel"] = kernel.reshape(len(kernel), -1).T
    return build_filled(lambda: Detr(config, dtype=dtype, rngs=nnx.Rngs(0)), ours, what=_WHAT)


def _rows(config: DetrConfig) -> list[Row]:
    rows = [
        *resnet_rows(config.trunk, "model.backbone.conv_encoder.model.", "trunk."),
        Row("model.input_projection.weight", "projection.kernel"),
        Row("model.input_projection.bias", "projection.bias"),
        Row("model.query_position_embeddings.weight", "queries"),
        *_norm("model.decoder.layernorm", "norm"),
        *_linear("class_labels_classifier", "class_head"),
    ]
    for n in range(3):
        rows += _linear(f"bbox_predictor.layers.{n}", f"box_head.{n}")
    for n in range(config.encoder_layers):
        rows += _layer(f"model.encoder.layers.{n}", f"encoder.{n}")
    for n in range(config.decoder_layers):
        rows += _layer(f"model.decoder.layers.{n}", f"decoder.{n}")
        rows += _attention(f"model.decoder.layers.{n}.encoder_attn", f"decoder.{n}.cross_attention")
    return rows


def _layer(theirs: str, ours: str) -> list[Row]:
    return [
        *_attention(f"{theirs}.self_attn", f"{ours}.attention"),
        *_linear(f"{theirs}.fc1", f"{ours}.feed_forward.widen"),
        *_linear(f"{theirs}.fc2", f"{ours}.feed_forward.narrow"),
        *_norm(f"{theirs}.final_layer_norm", f"{ours}.feed_forward.norm"),
    ]


def _attention(theirs: str, ours: str) -> list[Row]:
    return [
        *_linear(f"{theirs}.q_proj", f"{ours}.query"),
        *_linear(f"{theirs}.k_proj", f"{ours}.key"),
        *_linear(f"{theirs}.v_proj", f"{ours}.value"),
        *_linear(f"{theirs}.out_proj", f"{ours}.out"),
        *_norm(f"{theirs}_layer_norm", f"{ours}.norm"),
    ]


def _linear(theirs: str, ours: str) -> list[Row]:
    return [
        Row(f"{theirs}.weight", f"{ours}.kernel", LINEAR),
        Row(f"{theirs}.bias", f"{ours}.bias"),
    ]


def _norm(theirs: str, ours: str) -> list[Row]:
    return [Row(f"{theirs}.weight", f"{ours}.scale"), Row(f"{theirs}.bias", f"{ours}.bias")]
