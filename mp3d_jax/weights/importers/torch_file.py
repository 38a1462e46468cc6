"""The tensors of a file from `torch.save`, read without PyTorch and without running its code."""

import collections
import io
import math
import pickle
import struct
import tarfile
import zipfile
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from mp3d_jax.errors import Mp3dError

_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_STORAGES: dict[str, np.dtype] = {
    "FloatStorage": np.dtype("<f4"),
    "DoubleStorage": np.dtype("<f8"),
    "HalfStorage": np.dtype("<f2"),
    "BFloat16Storage": np.dtype(jnp.bfloat16),
    "LongStorage": np.dtype("<i8"),
}
_REMEDY = "Save it again with torch.save(model.state_dict(), FILE)."


class _Storage(NamedTuple):
    kind: str
    key: str


class _Tensor(NamedTuple):
    storage: _Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _Ignored:
    def __init__(self, *_: Any) -> None:
        pass

    def __setstate__(self, _: Any) -> None:
        pass


class _Parameter(_Ignored):
    """Early releases pickled a parameter's tensor as an argument, or first in its state."""

    def __init__(self, tensor: Any = None, *_: Any) -> None:
        self.tensor = tensor

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, tuple) and isinstance(state[0], _Tensor):
            self.tensor = state[0]


def read_state_dict(data: bytes, *, what: str) -> dict[str, np.ndarray]:
    """From any of `torch.save`'s three formats; bare, or within a training script's checkpoint."""
    try:
        is_zip, is_tar = data.startswith(b"PK\x03\x04"), data[257:262] == b"ustar"
        saved, storages = (_read_zip if is_zip else _read_tar if is_tar else _read_legacy)(data)
        state = (
            saved.get("model", saved.get("state_dict", saved)) if isinstance(saved, dict) else None
        )
        if isinstance(state, dict):
            state = {k: v.tensor if isinstance(v, _Parameter) else v for k, v in state.items()}
        if not isinstance(state, dict) or not all(
            isinstance(name, str) and isinstance(value, _Tensor) for name, value in state.items()
        ):
            raise Mp3dError("is not a dictionary of tensors")
        # DistributedDataParallel puts this before every name.
        return {
            name.removeprefix("module."): _array(tensor, storages[tensor.storage.key])
            for name, tensor in state.items()
        }
    except Mp3dError as error:
        raise Mp3dError(f"{what} {error}. {_REMEDY}") from error
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise Mp3dError(
            f"{what} is damaged, or is not a PyTorch file ({type(error).__name__}). "
            "Download or copy it again."
        ) from error


class _Unpickler(pickle.Unpickler):
    """Knows a few names, and answers all but `OrderedDict` with inert stand-ins."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, encoding="latin1")  # For files from Python 2.
        self.kinds: dict[str, str] = {}

    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "collections", "OrderedDict":
                return collections.OrderedDict
            case "torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2":
                return lambda *fields: _Tensor(*fields[:4])
            case "torch._utils", "_rebuild_parameter":
                return lambda tensor, *_: tensor
            case "torch.nn.parameter", "Parameter":
                return _Parameter
            case "torch" | "torch.cuda", kind if kind.replace("Tensor", "Storage") in _STORAGES:
                return kind
            # torchvision's training scripts save their flags, and a schedule's milestones.
            case ("argparse", "Namespace") | ("collections", "Counter"):
                return _Ignored
        raise Mp3dError(
            f"holds {f'{module}.{name}'!a}, which is not loaded because it could run code"
        )

    def persistent_load(self, pid: Any) -> _Storage:
        _, kind, key, _, _, *view = pid
        if any(view):
            raise Mp3dError("has views of storages, from before PyTorch 0.4")
        self.kinds[key] = kind
        return _Storage(kind, key)


def _read_zip(data: bytes) -> tuple[Any, dict[str, bytes]]:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        # `torch.save` never compresses, and a compressed entry could be of any size.
        if any(entry.compress_type != zipfile.ZIP_STORED for entry in archive.infolist()):
            raise Mp3dError("is a compressed archive")
        root = archive.namelist()[0].partition("/")[0]
        order = f"{root}/byteorder"
        _require_little_endian(order not in archive.namelist() or archive.read(order) == b"little")
        unpickler = _Unpickler(io.BytesIO(archive.read(f"{root}/data.pkl")))
        saved = unpickler.load()
        return saved, {key: archive.read(f"{root}/data/{key}") for key in unpickler.kinds}


def _read_legacy(data: bytes) -> tuple[Any, dict[str, bytes]]:
    """Five pickles, then each storage after its number of elements."""
    file = io.BytesIO(data)
    if not data.startswith(pickle.PROTO) or _Unpickler(file).load() != _LEGACY_MAGIC:
        raise pickle.UnpicklingError
    _version, system = _Unpickler(file).load(), _Unpickler(file).load()
    _require_little_endian(system["little_endian"])
    unpickler = _Unpickler(file)
    saved, storages = unpickler.load(), {}
    for key in _Unpickler(file).load():
        storages[key] = _read_storage(file, unpickler.kinds[key])
    return saved, storages


def _read_tar(data: bytes) -> tuple[Any, dict[str, bytes]]:
    """The first format, which torchvision's oldest files have. Nothing is unpacked to the disk."""
    with tarfile.open(fileobj=io.BytesIO(data), mode="r:") as archive:
        spans = {entry.name: (entry.offset_data, entry.size) for entry in archive}
    files = {name: io.BytesIO(data[start : start + size]) for name, (start, size) in spans.items()}
    file, storages, views = files["storages"], {}, {}
    for _ in range(_Unpickler(file).load()):
        key, _, kind = _Unpickler(file).load()
        storages[key], views[key] = _read_storage(file, kind), (_Storage(kind, str(key)), 0)
    for key, root, offset, _ in _Unpickler(file).load():
        views[key] = views[root][0], offset
    file, tensors = files["tensors"], {}
    for _ in range(_Unpickler(file).load()):
        key, view, _ = _Unpickler(file).load()
        (axes,) = struct.unpack("<i4x", file.read(8))
        *sizes, offset = struct.unpack(f"<{2 * axes + 1}q", file.read(16 * axes + 8))
        storage, start = views[view]
        tensors[key] = _Tensor(storage, start + offset, tuple(sizes[:axes]), tuple(sizes[axes:]))
    saved = _TarUnpickler(files["pickle"], tensors).load()
    return saved, {str(key): values for key, values in storages.items()}


class _TarUnpickler(_Unpickler):
    def __init__(self, file: io.BytesIO, tensors: dict[int, _Tensor]) -> None:
        super().__init__(file)
        self._tensors = tensors

    def persistent_load(self, pid: Any) -> Any:
        return self._tensors[int(pid)]


def _read_storage(file: io.BytesIO, kind: str) -> bytes:
    size = int.from_bytes(file.read(8), "little") * _STORAGES[kind].itemsize
    if len(values := file.read(size)) < size:
        raise EOFError
    return values


def _require_little_endian(little: bool) -> None:
    if not little:
        raise Mp3dError("was written on a big-endian machine")


def _array(tensor: _Tensor, storage: bytes) -> np.ndarray:
    dtype = _STORAGES[tensor.storage.kind]
    if math.prod(tensor.shape) * dtype.itemsize > len(storage):
        raise ValueError("a tensor is larger than its storage")
    # NumPy checks that the strides stay within the buffer.
    strides = [stride * dtype.itemsize for stride in tensor.strides]
    view = np.ndarray(tensor.shape, dtype, storage, tensor.offset * dtype.itemsize, strides)
    return view.astype(np.int64 if dtype.kind == "i" else np.float32)
