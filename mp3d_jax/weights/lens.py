"""The part "lens" of a model folder: the network that reads the camera from the pixels."""

import dataclasses
from typing import Any

import jax
from flax import nnx
from jax.typing import DTypeLike

from mp3d_jax.models.camera.from_pixels import LensHead, LensNetwork, LensNetworkConfig
from mp3d_jax.weights.configs import building, parse_config
from mp3d_jax.weights.folder import ModelFolder, Part
from mp3d_jax.weights.hub import Trunk
from mp3d_jax.weights.importers.dinov2 import import_dinov2
from mp3d_jax.weights.parts import trunk_tensors
from mp3d_jax.weights.registry import part_of
from mp3d_jax.weights.tables import fill, named_tensors

_PART, _ARCHITECTURE = "lens", "lens_network"


def export_lens(
    head: LensHead, config: LensNetworkConfig, backbone: Trunk, training: dict[str, Any]
) -> dict[str, Part]:
    tensors = jax.device_get(named_tensors(head))
    return {_PART: Part(_ARCHITECTURE, dataclasses.asdict(config), backbone, training, tensors)}


def load_lens_network(folder: ModelFolder, dtype: DTypeLike) -> LensNetwork:
    part = part_of(folder, _PART, _ARCHITECTURE)
    config = parse_config(LensNetworkConfig, part.config)
    with building():
        network = nnx.eval_shape(lambda: LensNetwork(config, dtype=dtype, rngs=nnx.Rngs(0)))
    fill(network.head, part.tensors, what="weights.safetensors")
    import_dinov2(network.features.backbone, trunk_tensors(part))
    return network
