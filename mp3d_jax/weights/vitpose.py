"""A part "keypoints" whose weights all come from one of the hub's ViTPose++ checkpoints."""

import dataclasses

from flax import nnx
from jax.typing import DTypeLike

from mp3d_jax.models.keypoints.vitpose import VitPose, VitPoseConfig
from mp3d_jax.weights.configs import building, parse_config
from mp3d_jax.weights.folder import ModelFolder
from mp3d_jax.weights.hub import pin
from mp3d_jax.weights.importers.vitpose import import_vitpose
from mp3d_jax.weights.parts import trunk_tensors
from mp3d_jax.weights.registry import part_of


def load_vitpose(model: ModelFolder, dtype: DTypeLike) -> VitPose:
    part = part_of(model, "keypoints", "vitpose")
    config = parse_config(VitPoseConfig, part.config)
    with building():
        if config.margin <= 0 or config.width % config.heads:
            raise ValueError("margin must be positive, and heads must divide width")
        network = nnx.eval_shape(lambda: VitPose(config, dtype=dtype, rngs=nnx.Rngs(0)))
    if part.trunk and not part.trunk.sha256:  # Nothing of ours was trained on one version of it.
        part = dataclasses.replace(part, trunk=pin(part.trunk.repository))
    import_vitpose(network, trunk_tensors(part))
    return network
