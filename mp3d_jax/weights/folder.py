"""Model folders: `model.json`, `weights.safetensors` and a model card. They hold no code."""

import contextlib
import dataclasses
import json
import os
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from mp3d_jax.errors import Mp3dError
from mp3d_jax.weights.configs import FAULTS, cause_of, parse_config
from mp3d_jax.weights.hub import Trunk

__all__ = ["ANNY", "SHIPPED", "ModelFolder", "Part", "parse_config", "read_folder", "write_folder"]

FORMAT, VERSION = "mp3d-model", 1
SHIPPED = Path(__file__).parent / "shipped"
ANNY = "anny"
"""The shipped body, which is no model that finds people."""
_PRESETS: dict[str, dict[str, dict[str, Any] | None]] = {
    "accurate": {
        "detector": {"canvas_px": [768, 576], "min_box_score": 0.6, "closer_look": "always"},
        "keypoints": {
            "crop_size_px": [280, 420],
            "small_crop_size_px": [224, 336],
            "small_box_px": 110,
            "mirrored": True,
        },
    },
    "fast": {
        "detector": {"canvas_px": [448, 320], "min_box_score": 0.8, "closer_look": "long"},
        "keypoints": {"crop_size_px": [168, 252]},
        "lens": None,
    },
}
"""The default's weights, with other settings of its parts, or without a part."""
_VITPOSE = {
    "vitpose-plus-small": {"width": 384, "depth": 12, "heads": 12},
    "vitpose-plus-base": {"width": 768, "depth": 12, "heads": 12},
    "vitpose-plus-large": {"width": 1024, "depth": 24, "heads": 16},
    "vitpose-plus-huge": {"width": 1280, "depth": 32, "heads": 16},
}
"""The default, with one of the hub's checkpoints in place of its crop network."""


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

    def changed(self, **settings: dict[str, Any] | None) -> "ModelFolder":
        """With other settings of the parts that are named, and without those that get None."""
        parts = {
            name: dataclasses.replace(part, config=part.config | changes)
            for name, part in self.parts.items()
            if (changes := settings.get(name, {})) is not None
        }
        return ModelFolder(self.kind, parts)


def read_folder(name_or_folder: str | os.PathLike[str]) -> ModelFolder:
    """A shipped model by name, or a folder that `train.py` exported."""
    if isinstance(name_or_folder, str) and (preset := _PRESETS.get(name_or_folder)):
        return read_folder("default").changed(**preset)
    name = "vitpose-plus-small" if name_or_folder == "vitpose" else name_or_folder
    if isinstance(name, str) and name in _VITPOSE:
        default = read_folder("default")
        part = Part("vitpose", _VITPOSE[name], Trunk(f"usyd-community/{name}", ""))
        return ModelFolder(default.kind, default.parts | {"keypoints": part})
    return _read(locate(name_or_folder))


def locate(name_or_folder: str | os.PathLike[str]) -> Path:
    """The folder that holds a model's own weights."""
    shipped = {path.name: path for path in SHIPPED.glob("*") if path.name != ANNY}
    shipped |= dict.fromkeys([*_PRESETS, "vitpose", *_VITPOSE], SHIPPED / "default")
    folder = Path(shipped.get(name_or_folder, name_or_folder))  # type: ignore[arg-type]
    if not (folder / "model.json").is_file():
        raise Mp3dError(
            f"{name_or_folder} is not a model. Give a folder with a model.json, "
            f"or one of: {', '.join(sorted(shipped))}."
        )
    return folder


def write_folder(model: ModelFolder, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    tensors = {
        f"{name}/{key}": _compact(tensor)
        for name, part in model.parts.items()
        for key, tensor in part.tensors.items()
    }
    data = safetensors.numpy.save(tensors, {"crc32": _checksum(tensors)})
    (folder / "weights.safetensors").write_bytes(data)
    parts = {name: _described(part) for name, part in model.parts.items()}
    header = {"format": FORMAT, "version": VERSION, "kind": model.kind, "parts": parts}
    (folder / "model.json").write_text(json.dumps(header, indent=1) + "\n")
    (folder / "README.md").write_text(_card(model), encoding="utf-8")


def _read(folder: Path) -> ModelFolder:
    with _whole(folder, "model.json"):
        header = json.loads((folder / "model.json").read_bytes())
        if header["format"] != FORMAT or header["version"] != VERSION:
            raise Mp3dError(
                f"{folder} is {header['format']!r} version {header['version']!r}, and this release "
                f"reads {FORMAT} version {VERSION}. Upgrade mp3d_jax."
            )
        tensors: dict[str, dict[str, np.ndarray]] = {name: {} for name in header["parts"]}
        parts = {name: _part(part, tensors[name]) for name, part in header["parts"].items()}
        model = ModelFolder(_name(header["kind"]), parts)
    with _whole(folder, "weights.safetensors"):
        for key, tensor in _read_weights(folder / "weights.safetensors").items():
            name, _, within = key.partition("/")
            if name not in tensors:
                raise ValueError(f"it has a part {name!r} that model.json lacks")
            tensors[name][within] = tensor
    return model


@contextlib.contextmanager
def _whole(folder: Path, file: str) -> Iterator[None]:
    try:
        yield
    except (*FAULTS, OSError, safetensors.SafetensorError) as error:
        raise Mp3dError(
            f"The model in {folder} is damaged or incomplete ({file}: {cause_of(error)}). "
            "Copy, download or export it again."
        ) from error


def _part(fields: dict[str, Any], tensors: dict[str, np.ndarray]) -> Part:
    trunk = Trunk(**{k: _name(v) for k, v in fields["trunk"].items()}) if fields["trunk"] else None
    config, training = {**fields["config"]}, {**fields.get("training", {})}
    return Part(_name(fields["architecture"]), config, trunk, training, tensors)


def _name(value: Any) -> str:
    if not (isinstance(value, str) and value.isprintable()):
        raise ValueError(f"{value!r} is no name")
    return value


def _read_weights(path: Path) -> dict[str, np.ndarray]:
    """A download that stopped may leave a file of the right length, with zeros in it."""
    with safetensors.safe_open(path, "np") as file:
        tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
        stated = (file.metadata() or {}).get("crc32")
    if stated is not None and stated != _checksum(tensors):
        raise ValueError("its checksum differs")
    if stated is None and not all(np.isfinite(tensor).all() for tensor in tensors.values()):
        raise ValueError("some weights are not finite")
    return tensors


def _checksum(tensors: Mapping[str, np.ndarray]) -> str:
    crc = 0
    for key in sorted(tensors):
        crc = zlib.crc32(tensors[key].tobytes(), crc)
    return f"{crc:08x}"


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
