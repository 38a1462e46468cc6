"""One person's joints as markers for OpenSim: metres, with x forward, y up and z right."""

from pathlib import Path

import numpy as np

from mp3d_jax.io.exports.csv import cells
from mp3d_jax.io.exports.shots import Shot, Track
from mp3d_jax.io.files import replacing

_TRC_FROM_WORLD = np.array([[0, 0, -1], [0, 1, 0], [1, 0, 0]])


def write_trc(shot: Shot, track: Track, path: Path) -> None:
    grid, markers = shot.grid, ["_".join(name.split()) or "_" for name in shot.joints]
    seen = np.array([person.confidence > 0 for person in track.people])
    joints_m = np.where(seen[..., None], shot.joints_m(track.frames, track.people), np.nan)
    span = grid.span(track.frames)
    joints_m, known = grid.resample(track.frames, joints_m @ _TRC_FROM_WORLD.T, span)
    joints_m[~known] = np.nan

    rate = f"{grid.rate:.9g}"
    facts = {
        "DataRate": rate,
        "CameraRate": rate,
        "NumFrames": len(span),
        "NumMarkers": len(markers),
        "Units": "m",
        "OrigDataRate": rate,
        "OrigDataStartFrame": 1,
        "OrigNumFrames": len(span),
    }
    header = [
        ["PathFileType", "4", "(X/Y/Z)", path.name],
        [*facts],
        [*map(str, facts.values())],
        ["Frame#", "Time", *(f"{name}\t\t" for name in markers)],
        ["", "", *(f"{axis}{i + 1}" for i in range(len(markers)) for axis in "XYZ")],
        [],
    ]
    # Every cell ends with a tab, since OpenSim does not count a blank one at the end of a line.
    template = "%.5f\t" * 3 * len(markers)
    with (
        replacing(path) as partial,
        partial.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        file.writelines("\t".join(line) + "\n" for line in header)
        for number, (tick, row_m) in enumerate(zip(span, joints_m, strict=True), 1):
            time_s = grid.start_s + tick / grid.rate
            file.write(f"{number}\t{time_s:.6f}\t{cells(row_m.ravel(), template)}\n")
