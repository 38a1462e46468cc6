"""MATLAB files, old and new. From version 7.3 they are HDF5, which SciPy does not read."""

import zlib
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy.io

from mp3d_jax.io.files import file_error

_ERRORS = (OSError, ValueError, TypeError, IndexError, zlib.error, scipy.io.matlab.MatReadError)


def read_mat(path: Path, *names: str, simplify_cells: bool = False) -> dict[str, Any]:
    """These variables, or all, with MATLAB's order of axes.

    With `simplify_cells`, structures are dictionaries and cells are lists in either version.
    """
    try:
        with path.open("rb") as file:
            if not h5py.is_hdf5(path):
                return scipy.io.loadmat(
                    file, variable_names=names or None, simplify_cells=simplify_cells
                )
        with h5py.File(path) as store:
            wanted = [name for name in names or store if name in store and name[0] != "#"]
            return {name: _value(store[name]) for name in wanted}
    except _ERRORS as error:
        cause = getattr(error, "strerror", None) or error
        problem = (
            f"cannot be read as a MATLAB file ({cause}). See docs/evaluation.md for the layout."
        )
        raise file_error(path, problem) from error


def _value(node: h5py.Group | h5py.Dataset) -> Any:
    if isinstance(node, h5py.Group):
        return {name: _value(member) for name, member in node.items()}
    if node.attrs.get("MATLAB_empty"):  # It then holds its shape.
        return np.empty(0)
    if h5py.check_ref_dtype(node.dtype):
        return [_value(node.file[reference]) for reference in node[()].ravel()]
    return np.transpose(node[()])
