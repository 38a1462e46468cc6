"""The tensors of a file from `torch.save`, read without PyTorch and without running its code."""

import collections
import io
import math
import pickle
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


def read_state_dict(data: bytes, *, what: str) -> dict[str, np.ndarray]:
    """From the zip format or the one before PyTorch 1.6; bare, or under the key "model"."""
    try:
        read = _read_zip if data.startswith(b"PK\x03\x04") else _read_legacy
        saved, storages = read(data)
        state = saved.get("model", saved) if isinstance(saved, dict) else None
        if not isinstance(state, dict) or not all(
            isinstance(name, str) and isinstance(value, _Tensor) for name, value in state.items()
        ):
            raise Mp3dError("is not a dictionary of tensors")
        return {name: _array(t, storages[t.storage.key]) for name, t in state.items()}
    except Mp3dError as error:
        raise Mp3dError(f"{what} {error}. {_REMEDY}") from error
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise Mp3dError(
            f"{what} is damaged, or is not a PyTorch file ({type(error).__name__}). "
            "Download or copy it again."
        ) from error


class _Unpickler(pickle.Unpickler):
    """Knows eight names, and answers all but `OrderedDict` with inert stand-ins."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.kinds: dict[str, str] = {}

    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "collections", "OrderedDict":
                return collections.OrderedDict
            case "torch._utils", "_rebuild_tensor_v2":
                return lambda *fields: _Tensor(*fields[:4])
            case "torch._utils", "_rebuild_parameter":
                return lambda tensor, *_: tensor
            case "torch", kind if kind in _STORAGES:
                return kind
        raise Mp3dError(
            f"holds {f'{module}.{name}'!a}, which is not loaded because it could run code"
        )

    def persistent_load(self, pid: Any) -> _Storage:
        _, kind, key, _, _, *view = pid
        if any(view):
            raise Mp3dError("is from before PyTorch 0.4")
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
        size = int.from_bytes(file.read(8), "little") * _STORAGES[unpickler.kinds[key]].itemsize
        storages[key] = file.read(size)
        if len(storages[key]) < size:
            raise EOFError
    return saved, storages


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
