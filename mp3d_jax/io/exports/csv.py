"""A table with a row for each person in each frame, and an empty one for a frame with nobody."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float

from mp3d_jax.io.exports.shots import Shot
from mp3d_jax.io.files import replacing

_OF_FRAME = ("source", "shot", "index", "time_s")
_OF_PERSON = {"score": "%.4f", "height_m": "%.3f", "depth_sd_m": "%.4f"}
_OF_JOINT = {f"{axis}_m": "%.4f" for axis in "xyz"}
_OF_JOINT |= {"u_px": "%.2f", "v_px": "%.2f", "confidence": "%.4f"}


def write_csv(joints: tuple[str, ...], shots: Sequence[Shot], path: Path) -> None:
    columns = [f"{joint}_{part}" for joint in joints for part in _OF_JOINT]
    # Without the byte order mark, Excel takes UTF-8 for the local code page.
    with (
        replacing(path) as partial,
        partial.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file,
    ):
        file.write(",".join([*_OF_FRAME, "id", *_OF_PERSON, *map(_text, columns)]) + "\r\n")
        for number, shot in enumerate(shots):
            file.writelines(f"{row}\r\n" for row in _rows(shot, number))


def _rows(shot: Shot, number: int) -> Iterator[str]:
    formats = [*_OF_PERSON.values(), *[*_OF_JOINT.values()] * len(shot.joints)]
    template = ",".join(formats)
    for place, frame in enumerate(shot.frames):
        time = cells(np.array([frame.time], float), "%.6f")
        start = f"{_text(frame.source)},{number},{frame.index},{time},"
        if not frame.people:
            yield start + "," * len(formats)
        joints_m = shot.joints_m(np.full(len(frame.people), place), frame.people)
        for person, own_m in zip(frame.people, joints_m, strict=True):
            seen = person.confidence > 0
            where = np.where(seen[:, None], np.c_[own_m, person.joints_image], np.nan)
            by_joint = np.c_[where, np.where(seen, np.maximum(person.confidence, 1e-4), 0)]
            own = np.array([person.score, person.height, person.depth_sd], float)
            yield f"{start}{person.id},{cells(np.r_[own, by_joint.ravel()], template)}"


def cells(numbers: Float[np.ndarray, " cell"], template: str) -> str:
    """`template` has a % format for each number. One that is not finite is left blank."""
    known = np.where(np.isfinite(numbers), numbers, np.nan)
    return (template % tuple(known.tolist())).replace("nan", "")


def _text(text: str) -> str:
    """Quoted. What a spreadsheet would run as a formula gets a prefix that changes no path."""
    prefix = "./" if text.lstrip().startswith(tuple("=+-@＝＋－＠")) else ""
    return '"' + prefix + text.replace('"', '""') + '"'
