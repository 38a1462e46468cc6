"""Model folders: `model.json`, `weights.safetensors` and a model card. They hold no code."""

import dataclasses
import json
import os
import typing
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import safetensors.numpy

from mp3d_jax.errors import Mp3dError
from mp3d_jax.weights.hub import Trunk

Config = TypeVar("Config")

FORMAT, VERSION = "mp3d-model", 1
SHIPPED = Path(__file__).parent / "shipped"
ANNY = "anny"
"""The shipped body, which is no model that finds people."""
# The default's weights, with the settings that cost too much time to be the default.
_ACCURATE: dict[str, dict[str, Any]] = {
    "detector": {"canvas_px": [896, 640], "min_box_score": 0.4, "closer_look": "always"},
    "keypoints": {"mirrored": True},
}


@dataclasses.dataclass(frozen=True)
class Part:
    """One stage of a model, such as its lifter."""

    architecture: str
    config: dict[str, Any]
    """The fields of that architecture's config class, with joint names and preprocessing."""
    trunk: Trunk | None = None
    training: dict[str, Any] = dataclasses.field(default_factory=dict)
    """The recipe and its validation figures, for the model card."""
    tensors: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict, repr=False)


@dataclasses.dataclass(frozen=True)
class ModelFolder:
    kind: str
    parts: dict[str, Part]


def read_folder(name_or_folder: str | os.PathLike[str]) -> ModelFolder:
    """A shipped model by name, or a folder that `train.py` exported."""
    if name_or_folder == "accurate":
        default = read_folder("default")
        parts = {
            name: dataclasses.replace(part, config=part.config | _ACCURATE.get(name, {}))
            for name, part in default.parts.items()
        }
        return ModelFolder(default.kind, parts)
    shipped = {path.name: path for path in SHIPPED.glob("*") if path.name != ANNY}
    folder = Path(shipped.get(name_or_folder, name_or_folder))  # type: ignore[arg-type]
    if not (folder / "model.json").is_file():
        raise Mp3dError(
            f"{name_or_folder} is not a model. Give a folder with a model.json, "
            f"or one of: {', '.join(sorted([*shipped, 'accurate']))}."
        )
    try:
        return _read(folder)
    except (OSError, ValueError, KeyError, TypeError, safetensors.SafetensorError) as error:
        raise Mp3dError(
            f"The model in {folder} is damaged ({error!r}). Copy or export it again."
        ) from error


def write_folder(model: ModelFolder, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    tensors = {
        f"{name}/{key}": _compact(tensor)
        for name, part in model.parts.items()
        for key, tensor in part.tensors.items()
    }
    (folder / "weights.safetensors").write_bytes(safetensors.numpy.save(tensors))
    parts = {name: _described(part) for name, part in model.parts.items()}
    header = {"format": FORMAT, "version": VERSION, "kind": model.kind, "parts": parts}
    (folder / "model.json").write_text(json.dumps(header, indent=1) + "\n")
    (folder / "README.md").write_text(_card(model), encoding="utf-8")


def parse_config(cls: type[Config], fields: dict[str, Any]) -> Config:
    """Undo `dataclasses.asdict` and JSON, for nested configs that hold tuples."""
    types = typing.get_type_hints(cls)
    if unknown := set(fields) - set(types):
        raise Mp3dError(
            f"model.json has settings unknown to this release ({', '.join(sorted(unknown))}). "
            "Upgrade mp3d_jax."
        )

    def parse(name: str, value: Any) -> Any:
        return parse_config(types[name], value) if isinstance(value, dict) else _tupled(value)

    return cls(**{name: parse(name, value) for name, value in fields.items()})


def _tupled(value: Any) -> Any:
    return tuple(map(_tupled, value)) if isinstance(value, list) else value


def _read(folder: Path) -> ModelFolder:
    header = json.loads((folder / "model.json").read_bytes())
    if header["format"] != FORMAT or header["version"] != VERSION:
        raise Mp3dError(
            f"{folder} is {header['format']} version {header['version']}, and this release reads "
            f"{FORMAT} version {VERSION}. Upgrade mp3d_jax."
        )
    tensors: dict[str, dict[str, np.ndarray]] = {name: {} for name in header["parts"]}
    for key, tensor in safetensors.numpy.load_file(folder / "weights.safetensors").items():
        name, _, within = key.partition("/")
        tensors[name][within] = tensor
    parts = {
        name: Part(
            **part | {"trunk": part["trunk"] and Trunk(**part["trunk"])}, tensors=tensors[name]
        )
        for name, part in header["parts"].items()
    }
    return ModelFolder(header["kind"], parts)


def _described(part: Part) -> dict[str, Any]:
    fields = dataclasses.asdict(dataclasses.replace(part, tensors={}))
    del fields["tensors"]
    return fields


def _compact(tensor: np.ndarray) -> np.ndarray:
    """Half precision, where the values fit in it."""
    fits = np.abs(tensor).max(initial=0) < np.finfo(np.float16).max
    return np.asarray(tensor, np.float16 if fits else np.float32, order="C")


def _card(model: ModelFolder) -> str:
    lines = [f"# An mp3d_jax model of kind `{model.kind}`"]
    for name, part in model.parts.items():
        lines += ["", f"## {name}", "", f"- Architecture: {part.architecture}"]
        if part.trunk:
            lines.append(f"- Pretrained trunk: {part.trunk.repository}")
        lines += [f"- {key.capitalize()}: {value}" for key, value in part.training.items()]
    return "\n".join(lines) + "\n"
