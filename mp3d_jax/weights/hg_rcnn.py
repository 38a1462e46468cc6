"""HG-RCNN in a model folder. Its parts take the names of the default model's, and replace them."""

import dataclasses
from typing import Any

import jax
import numpy as np
from flax import nnx
from jax.typing import DTypeLike

from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.skeletons import Skeleton
from mp3d_jax.models.detection.faster_rcnn import FasterRcnnConfig
from mp3d_jax.models.hg_rcnn import HgRcnn, HgRcnnConfig
from mp3d_jax.models.keypoints.roi_head import RoiHeadConfig
from mp3d_jax.weights.configs import building
from mp3d_jax.weights.folder import ModelFolder, Part, parse_config
from mp3d_jax.weights.tables import fill, named_tensors

KIND = "hg-rcnn"
_ARCHITECTURES = {"detector": "faster_rcnn", "keypoints": "roi_head"}
_PREDICTOR = "keypoints.predictor."
_JOINT_AXES = {"to_heatmaps.kernel": 1, "to_heatmaps.bias": 0, "kernel": 1, "bias": 0}
"""Of the hourglass predictor's tensors, and of the plain one's."""


def export_hg_rcnn(model: HgRcnn, training: dict[str, Any]) -> dict[str, Part]:
    def part(name: str) -> Part:
        module = getattr(model, name)
        tensors = {key: np.asarray(x) for key, x in named_tensors(module).items()}
        config = dataclasses.asdict(module.config)
        return Part(_ARCHITECTURES[name], config, training=training, tensors=tensors)

    return {name: part(name) for name in _ARCHITECTURES}


def load_hg_rcnn(folder: ModelFolder, dtype: DTypeLike) -> HgRcnn:
    config, tensors = _contents(folder)
    with building():
        model = nnx.eval_shape(lambda: HgRcnn(config, dtype=dtype, rngs=nnx.Rngs(0)))
    fill(model, tensors, what="weights.safetensors")
    return model


def start_from(model: HgRcnn, folder: ModelFolder, *, what: str) -> None:
    """Copy a trained model in. Joints match by name; another kind of predictor stays fresh."""
    config, tensors = _contents(folder)
    theirs, ours = config.keypoints, model.config.keypoints
    fresh = jax.device_get(named_tensors(model.keypoints.predictor))
    if theirs.predictor != ours.predictor:
        tensors = {name: x for name, x in tensors.items() if not name.startswith(_PREDICTOR)}
        tensors |= {_PREDICTOR + name: x for name, x in fresh.items()}
    else:
        for name in fresh.keys() & _JOINT_AXES:
            tensors[_PREDICTOR + name] = Skeleton(ours.joints).update_from(
                fresh[name],
                Skeleton(theirs.joints),
                tensors[_PREDICTOR + name],
                axis=_JOINT_AXES[name],
            )
    fill(model, tensors, what=what)


def _contents(folder: ModelFolder) -> tuple[HgRcnnConfig, dict[str, np.ndarray]]:
    for name, architecture in _ARCHITECTURES.items():
        if name not in folder.parts or folder.parts[name].architecture != architecture:
            raise Mp3dError(
                f"This model has no {architecture} as its {name}. Give a folder from an HG-RCNN "
                "config or from `mp3d import`."
            )
    config = HgRcnnConfig(
        parse_config(FasterRcnnConfig, folder.parts["detector"].config),
        parse_config(RoiHeadConfig, folder.parts["keypoints"].config),
    )
    return config, {
        f"{name}.{key}": tensor
        for name in _ARCHITECTURES
        for key, tensor in folder.parts[name].tensors.items()
    }
