"""Body models, and the folders that hold an auto-encoder for one."""

import dataclasses
import os
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import nnx

from mp3d_jax.errors import Mp3dError
from mp3d_jax.models.body.autoencoder import Autoencoder, AutoencoderConfig
from mp3d_jax.models.body.skinning import BodyModel, Rig
from mp3d_jax.weights.configs import building
from mp3d_jax.weights.folder import ANNY, SHIPPED, Part, parse_config, read_folder
from mp3d_jax.weights.importers.smpl import read_smpl
from mp3d_jax.weights.parts import part_of
from mp3d_jax.weights.tables import build_filled, named_tensors

KIND = "body"
ANNY_FILE = SHIPPED / ANNY / "body.npz"
_ARCHITECTURE = "body_autoencoder"


def read_body_model(body: str | os.PathLike[str] = ANNY) -> BodyModel:
    """The shipped Anny, or SMPL from a `.pkl` or `.npz` file."""
    return jax.device_put(_read_anny() if body == ANNY else read_smpl(Path(body)))


def load_autoencoder(name_or_folder: str | os.PathLike[str]) -> tuple[Autoencoder, BodyModel]:
    """The shipped one, or a folder that `train.py configs/body.py` exported."""
    folder = ANNY_FILE.parent if name_or_folder == ANNY else Path(name_or_folder)
    model = read_folder(folder) if (folder / "model.json").is_file() else None
    if model is None or KIND not in model.parts:
        raise Mp3dError(
            f"{name_or_folder} is not a body. Give anny, or the folder DIR/model from: "
            "python train.py configs/body.py --task.network.body SMPL_FILE --workdir DIR"
        )
    part = part_of(model, KIND, _ARCHITECTURE)
    config = parse_config(AutoencoderConfig, part.config)
    if config.body != ANNY and not (folder / config.body).is_file():
        raise Mp3dError(
            f"{folder} was trained for {config.body}, which is missing. "
            'Put that file back, or give its new path as "body" in model.json.'
        )
    body = read_body_model(ANNY if config.body == ANNY else folder / config.body)

    def build() -> Autoencoder:
        return Autoencoder(config, body.rig, rngs=nnx.Rngs(0))

    with building():
        return build_filled(build, part.tensors, what="weights.safetensors"), body


def export_autoencoder(model: Autoencoder, training: dict[str, Any]) -> dict[str, Part]:
    """SMPL may not be passed on, so the folder holds its path and none of its arrays."""
    config = dataclasses.asdict(model.config)
    if model.config.body != ANNY:
        config["body"] = str(Path(model.config.body).absolute())
    return {KIND: Part(_ARCHITECTURE, config, None, training, jax.device_get(named_tensors(model)))}


def _read_anny() -> BodyModel:
    with np.load(ANNY_FILE) as file:
        bones, parents = (tuple(file[name].tolist()) for name in ("bones", "parents"))
        rig = Rig(bones, parents, file["points"], file["point_directions"])
        arrays = (file[name] for name in ("template", "faces", "weights", "shape_directions"))
        return BodyModel(ANNY, rig, *arrays)
