"""A camera's calibration, as OpenCV, ROS, Pose2Sim or Anipose saves it."""

import os
import re
import tomllib
from typing import Any
from xml.etree import ElementTree

import numpy as np
import yaml
from jaxtyping import Float

from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.cameras import Calibration, off_centre
from mp3d_jax.geometry.distortion import COEFFICIENT_COUNTS
from mp3d_jax.io.fields import MAX_PX, about, squeezed, unexpected
from mp3d_jax.io.files import read_text

__all__ = ["Calibration", "read_calibration"]

_MATRIX = r"(cam(era)?|intrinsics?)(mat(rix)?|mtx|intrinsics)|intrinsics?|matrix|mtx|k|m"
# OpenCV's interactive tool also saves dist_coeffs_std_dev.
_DISTORTION = r"(?!.*std)dist(ortions?)?(co\w*|mat\w*|param\w*|vec\w*)?|d"
_MODEL = r"(distortion|camera|lens)?model|cameratype"
_SIZE = r"(image|img|frame|camera)?(size|resolution)"
_PINHOLE_MODELS = {"plumbbob", "rationalpolynomial", "radtan", "brownconrady", "opencv", "pinhole"}
_MOST_SKEW = 0.002
_TOML_TABLE = re.compile(
    r"^[ \t]*\[[^\[\],\n]+\][ \t]*(#.*)?\r?\n\s*(#.*\n\s*)*[\w\"-]+[ \t]*=", re.M
)


def read_calibration(path: str | os.PathLike[str], camera: str | None = None) -> Calibration:
    """From `cv2.FileStorage`, ROS's `camera_info`, or the TOML of Pose2Sim and Anipose.

    `camera` names one of a file's several.
    """
    text = read_text(path, errors="replace")  # Only a date or a comment could be other than ASCII.
    with about(path):
        tree = _parse("\n".join(text.splitlines()))
        fields = _chosen(tree if isinstance(tree, dict) else {}, camera)
        fx, fy, cx, cy = _intrinsics(fields)
        size_px = _size(fields, cx, cy)
        return Calibration(fx, fy, cx, cy, _distortion(fields), size_px)


def _parse(text: str) -> Any:
    """As a tree of dictionaries, lists, text and numbers."""
    try:
        if text.lstrip().startswith("<"):
            return _tree(ElementTree.fromstring(text.lstrip()))
        if _TOML_TABLE.search(text):
            # Anipose marks only the lenses that are fisheyes.
            tables = tomllib.loads(text).items()
            return {key: {"fisheye": False} | own for key, own in tables if isinstance(own, dict)}
        # OpenCV's header is not YAML's, and its JSON has comments. What is left is YAML.
        text = re.sub(r"(?m)^%YAML[^\r\n]*|(?<!\S)//[^\r\n]*", "", text.expandtabs(2))
        # This loader builds no objects, and passes over tags such as !!opencv-matrix.
        return next(filter(None, yaml.load_all(text, yaml.BaseLoader)), None)
    except yaml.MarkedYAMLError as error:
        line = f" in line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise _invalid(f"{error.problem}{line}") from error
    except (yaml.YAMLError, ElementTree.ParseError, ValueError, RecursionError) as error:
        raise _invalid(str(error).partition("\n")[0]) from error


def _invalid(cause: str) -> Mp3dError:
    return Mp3dError(f"is not valid YAML, XML, JSON or TOML ({cause}). Mend it, or save it again.")


def _tree(element: ElementTree.Element) -> Any:
    return {child.tag: _tree(child) for child in element} if len(element) else element.text or ""


def _chosen(tree: dict[str, Any], camera: str | None) -> dict[str, Any]:
    """The fields of one camera, by its `name` or else by that of its table."""
    tables = {"": tree} if _keys(tree, _MATRIX) else tree
    cameras = {k: own for k, own in tables.items() if isinstance(own, dict) and _keys(own, _MATRIX)}
    if not cameras:
        return tree
    names = {key: str(own.get("name", own.get("camera_name", key))) for key, own in cameras.items()}
    if len(set(names.values())) < len(names):
        names = {key: key for key in cameras}
    listing = ", ".join(names.values())
    if camera is None and len(cameras) > 1:
        raise Mp3dError(f"has the cameras {listing}. Say which with --camera NAME.")
    if camera is None:
        return next(iter(cameras.values()))
    key = next((key for key, name in names.items() if name == str(camera)), str(camera))
    if key not in cameras:
        advice = f"Choose from {listing}." if listing else "Leave out --camera."
        raise Mp3dError(f"has no camera named {camera}. {advice}")
    return cameras[key]


def _intrinsics(fields: dict[str, Any]) -> tuple[float, float, float, float]:
    if (key := _key(fields, _MATRIX)) is None:
        if _keys(fields, rf"({_MATRIX}|cam(era)?)(\d+|left|right)|(left|right)({_MATRIX})|cameras"):
            raise Mp3dError("numbers its cameras. Keep one, and name its matrix camera_matrix.")
        raise Mp3dError(
            "has no camera_matrix. Give a calibration from OpenCV, ROS, Pose2Sim or Anipose."
        )
    values = _values(fields, key).tolist()
    if len(values) == 9:
        fx, skew, cx, zero, fy, cy, *last_row = values
        if [zero, *last_row] == [0, 0, 0, 1] and 10 <= min(fx, fy) <= max(fx, fy) <= MAX_PX:
            if abs(skew) > _MOST_SKEW * fx:
                raise Mp3dError(f"the camera has a skew of {skew:g}. Calibrate it without one.")
            return fx, fy, cx, cy
    raise unexpected(key, values, "fx, 0, cx, 0, fy, cy, 0, 0, 1 in pixels, row by row")


def _size(fields: dict[str, Any], cx: float, cy: float) -> tuple[int, int] | None:
    sides = [_key(fields, rf"(image|img|frame|camera)?{side}") for side in ("width", "height")]
    if not (keys := list(filter(None, sides if any(sides) else [_key(fields, _SIZE)]))):
        return None
    values = np.concatenate([_values(fields, key) for key in keys])
    if len(values) != 2 or (values % 1).any() or not ((values >= 1) & (values <= MAX_PX)).all():
        raise unexpected(" and ".join(keys), values.tolist(), "the width and the height in pixels")
    width, height = map(int, values)
    inside = 0 < cx < width and 0 < cy < height
    # NumPy's shapes have the height first, and get saved that way.
    if not inside or (off_centre(cx, cy, width, height) and not off_centre(cx, cy, height, width)):
        raise Mp3dError(
            f"the principal point ({cx:g}, {cy:g}) does not suit an image {width} wide and "
            f"{height} high. Correct the size."
        )
    return width, height


def _distortion(fields: dict[str, Any]) -> tuple[float, ...]:
    named = _require_pinhole_model(fields)
    if (key := _key(fields, _DISTORTION)) is None:
        if others := set(_keys(fields, r"\w*(dist|coef)\w*|k1|kc")) - set(_keys(fields, _MODEL)):
            raise Mp3dError(
                f'"{min(others)}" is not understood. Give OpenCV\'s k1, k2, p1, p2, k3 as '
                "distortion_coefficients."
            )
        return ()
    values = _values(fields, key)
    if not values.any():
        return ()
    if len(values) == 14:
        if values[12:].any():
            raise Mp3dError("a tilted sensor is not supported. Leave out CALIB_TILTED_MODEL.")
        values = values[:12]
    if len(values) not in COEFFICIENT_COUNTS:
        raise unexpected(key, values.tolist(), "OpenCV's 4, 5, 8, 12 or 14 coefficients")
    if len(values) == 4 and not named:
        raise Mp3dError(
            "has four distortion coefficients, as cv2.fisheye saves, and fisheye models are not "
            "supported. If they are k1, k2, p1, p2, add a fifth that is 0."
        )
    return tuple(values.tolist())


def _require_pinhole_model(fields: dict[str, Any]) -> bool:
    """Whether the file names its model of distortion."""
    flags = [str(fields[key]).casefold() for key in _keys(fields, r"(is|use)?fisheye(model)?")]
    models = [str(fields[key]).strip('" \n') for key in _keys(fields, _MODEL)]
    models += ["fisheye" for flag in flags if flag.strip() not in ("0", "false")]
    models += ["omnidirectional" for _ in _keys(fields, "xi")]
    for model in models:
        if squeezed(model) not in {*_PINHOLE_MODELS, "", "none"}:
            raise Mp3dError(
                f"its lens model is {model[:40]}, and only OpenCV's standard one is supported, no "
                "fisheye. Undistort the images, and give their new camera."
            )
    # "pinhole" says nothing of the distortion.
    return bool(flags) or any(squeezed(model) in _PINHOLE_MODELS - {"pinhole"} for model in models)


def _keys(fields: dict[str, Any], pattern: str) -> list[str]:
    return [key for key in fields if re.fullmatch(pattern, squeezed(key))]


def _key(fields: dict[str, Any], pattern: str) -> str | None:
    keys = _keys(fields, pattern)
    if len(keys) > 1:
        raise Mp3dError(f'has both "{keys[0]}" and "{keys[1]}". Keep one.')
    return keys[0] if keys else None


def _values(fields: dict[str, Any], key: str) -> Float[np.ndarray, " n"]:
    """Of a matrix with `data`, a list, a list of rows, or a text of numbers."""
    node = fields[key].get("data") if isinstance(fields[key], dict) else fields[key]
    rows = node.split() if isinstance(node, str) else node
    rows = [rows] if isinstance(rows, int | float) else rows
    try:
        values = np.array(
            [float(x) for row in rows for x in (row if isinstance(row, list) else [row])]
        )
    except (TypeError, ValueError, OverflowError) as error:
        raise unexpected(key, node, "numbers, written out") from error
    if not np.isfinite(values).all():
        raise unexpected(key, node, "finite numbers")
    return values
