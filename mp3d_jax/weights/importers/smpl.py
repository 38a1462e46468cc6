"""SMPL from the user's own file, read without chumpy and without running any of its code."""

import io
import pickle
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from mp3d_jax.errors import Mp3dError
from mp3d_jax.models.body.skinning import BONES, BodyModel, Rig

_VERTICES, _SHAPES = 6890, 10
_PARENTS = (-1, 0, 0, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 9, 9, 12, 13, 14, 16, 17, 18, 19, 20, 21)
_FACE_VERTICES = (332, 2800, 6260, 583, 4071)
"""The nose, the eyes and the ears, as the smplx package picks them."""
_SIZES: dict[str, tuple[int | None, ...]] = {
    "v_template": (_VERTICES, 3),
    "shapedirs": (_VERTICES, 3, None),
    "posedirs": (_VERTICES, 3, 9 * (len(BONES) - 1)),
    "J_regressor": (len(BONES), _VERTICES),
    "weights": (_VERTICES, len(BONES)),
    "kintree_table": (2, len(BONES)),
    "f": (None, 3),
}
_ALLOWED = {
    "numpy.ndarray",
    "numpy.dtype",
    *(
        f"numpy.{core}.{name}"
        for core in ("core", "_core")
        for name in ("multiarray._reconstruct", "multiarray.scalar", "numeric._frombuffer")
    ),
    "chumpy.ch.Ch",
    "scipy.sparse.csc.csc_matrix",
    "scipy.sparse._csc.csc_matrix",
    "copy_reg._reconstructor",
    "copyreg._reconstructor",
    "_codecs.encode",
    *(f"{module}.{name}" for module in ("__builtin__", "builtins") for name in ("object", "set")),
}
_REMEDY = "Give a file such as SMPL_NEUTRAL.pkl, from smpl.is.tue.mpg.de."


def read_smpl(path: Path) -> BodyModel:
    """From a `.pkl` or an `.npz`. Of the shape directions, the first ten are kept."""
    try:
        arrays = _checked(_read(path.read_bytes()))
    except OSError as error:
        raise Mp3dError(f"{path} cannot be read ({error.strerror}). {_REMEDY}") from error
    except Mp3dError as error:
        raise Mp3dError(f"{path} {error}. {_REMEDY}") from error
    except Exception as error:  # A damaged pickle can raise nearly anything.
        problem = f"is damaged, or is not an SMPL file ({type(error).__name__})"
        raise Mp3dError(f"{path} {problem}. {_REMEDY}") from error

    template, regressor, weights = (
        arrays[name].astype(np.float32) for name in ("v_template", "J_regressor", "weights")
    )
    shapes, poses = (
        np.moveaxis(directions, -1, 0).astype(np.float32, order="C")
        for directions in (arrays["shapedirs"][..., :_SHAPES], arrays["posedirs"])
    )
    marks = np.array([*_FACE_VERTICES, template[:, 1].argmax(), template[:, 1].argmin()])
    points, directions = (
        np.concatenate([regressor @ x, x[..., marks, :]], axis=-2) for x in (template, shapes)
    )
    rig = Rig(BONES, _PARENTS, points, directions)
    return BodyModel("smpl", rig, template, arrays["f"].astype(np.int32), weights, shapes, poses)


class _Record:
    """Stands in for every allowed name: it keeps what it is given, and does nothing."""

    name: str
    arguments: tuple = ()
    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Unpickler(pickle.Unpickler):
    # Not even NumPy is called: an array of objects, made from bytes, can point anywhere.
    def find_class(self, module: str, name: str) -> type:
        if f"{module}.{name}" not in _ALLOWED:
            raise Mp3dError(
                f"holds {f'{module}.{name}'!a}, which is not loaded because it could run code"
            )
        return type(name, (_Record,), {"name": name})


def _read(data: bytes) -> dict[str, np.ndarray]:
    if not data.startswith(b"PK"):
        saved = _Unpickler(io.BytesIO(data), encoding="latin1").load()
        return {name: _array(saved[name]) for name in _SIZES if name in saved}
    with np.load(io.BytesIO(data), allow_pickle=False) as file:
        try:
            return {name: file[name] for name in _SIZES if name in file}
        except ValueError as error:
            raise Mp3dError("holds pickled objects in place of plain arrays") from error


def _array(record: _Record) -> np.ndarray:
    name = record.arguments[0].name if record.name == "_reconstructor" else record.name
    state = record.state
    if name == "Ch":
        return _array(state["x"])
    if name == "csc_matrix":
        parts = tuple(_array(state[key]) for key in ("data", "indices", "indptr"))
        matrix = scipy.sparse.csc_array(parts, state.get("_shape") or state["shape"])
        matrix.check_format()  # SciPy would follow a wrong index out of its buffer.
        return matrix.toarray()
    if name == "_frombuffer":
        data, dtype, shape, order = record.arguments[:4]
        if order == "K":  # Laid out in the order of some other axes.
            return _numbers(data, dtype).reshape(shape).transpose(record.arguments[4])
        return _numbers(data, dtype).reshape(shape, order=order)
    _, shape, dtype, fortran, data = state
    return _numbers(data, dtype).reshape(shape, order="F" if fortran else "C")


def _numbers(data: Any, dtype: _Record) -> np.ndarray:
    # Python 2's bytes arrive as text, and Python 3 writes its own as text to be encoded.
    data = data.arguments[0] if isinstance(data, _Record) else data
    kind = np.dtype(dtype.state[1] + dtype.arguments[0])
    return np.frombuffer(data.encode("latin1") if isinstance(data, str) else data, kind)


def _checked(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    for name, size in _SIZES.items():
        if name not in arrays:
            raise Mp3dError(f"has no {name}, so it is not an SMPL model")
        shape = arrays[name].shape
        if len(shape) != len(size) or not all(
            n == wanted if wanted else n for n, wanted in zip(shape, size, strict=True)
        ):
            wanted = "×".join(str(n or "N") for n in size)
            raise Mp3dError(
                f"has a {name} of {'×'.join(map(str, shape))}, not SMPL's {wanted}; "
                "SMPL-H, SMPL-X and STAR are not read"
            )
        if not np.isfinite(arrays[name]).all():
            raise Mp3dError(f"has numbers in {name} that are not finite")
    if tuple(arrays["kintree_table"][0, 1:]) != _PARENTS[1:]:
        raise Mp3dError("has another kintree_table than SMPL's")
    if not 0 <= arrays["f"].min() <= arrays["f"].max() < _VERTICES:
        raise Mp3dError("has faces with vertices that do not exist")
    return arrays
