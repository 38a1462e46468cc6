"""A picture of each photo and video, and a note of those that a killed run has drawn."""

import contextlib
import functools
import hashlib
import itertools
import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from PIL import Image

from mp3d_jax.geometry.skeletons import Skeleton
from mp3d_jax.io.files import collecting, note_written, replacing, stamp
from mp3d_jax.io.media.backgrounds import backgrounds
from mp3d_jax.io.media.mp4 import frame_rate, join_mp4, write_mp4
from mp3d_jax.io.results.manifest import file_digest
from mp3d_jax.io.results.names import Names
from mp3d_jax.io.results.shots import from_video, shots_of, sources_of
from mp3d_jax.io.stored import MOST_IN_MEMORY, runs
from mp3d_jax.scene import Frame, Scene
from mp3d_jax.viz.picture import PHOTO_PX, draw_picture
from mp3d_jax.viz.stage import fit_stage

PICTURES = "pictures"
"""A subfolder, so that a run into the input folder does not add to the next run's photos."""
MOST_FRAME_FILES = 300
"""An hour's frames would take 13 GB as JPEGs, and 36 GB as meshes."""
DRAWN, PIECE = "drawn.jsonl", ".piece.mp4"
_SEQUENCE_FPS = 30
_PIECE_FRAMES = 64
"""A few seconds of drawing."""


class Drawn:
    """The pictures of one `poses.json` that are finished, as noted in a journal's folder."""

    def __init__(self, journal: Path, poses: Path, sources: Iterable[str], style: object) -> None:
        """`style` is whatever else decides how they look."""
        self.journal, self.paths = journal, set[str]()
        basis = file_digest(poses), style, [stamp(path) for path in (__file__, *sorted(sources))]
        self._key = hashlib.sha256(ascii(basis).encode()).hexdigest()[:32]
        with contextlib.suppress(OSError), (journal / DRAWN).open(errors="replace") as lines:
            for line in lines:
                with contextlib.suppress(ValueError, TypeError, LookupError, RecursionError):
                    if line.strip() == self._line(path := json.loads(line)[1]):
                        self.paths.add(path)

    def add(self, path: Path) -> None:
        with contextlib.suppress(OSError), (self.journal / DRAWN).open("a") as lines:
            lines.write("\n" + self._line(path))

    def _line(self, path: str | Path) -> str:
        return json.dumps([self._key, *stamp(path)])


def save_pictures(
    scene: Scene,
    folder: str | os.PathLike[str],
    progress: Callable[[], None] | None = None,
    drawn: Drawn | None = None,
) -> None:
    """Calls `progress` after each frame."""
    names = Names(Path(folder) / PICTURES, sources_of(scene.frames))
    for clip in runs(shots_of(scene.frames), lambda shot, before: shot[0].shot > before[0].shot):
        many = sum(map(len, clip)) > MOST_FRAME_FILES
        for shot in clip:
            draw = functools.partial(_draw_shot, shot, Skeleton(scene.joints), progress)
            if from_video(shot[0]) or many:
                _save_video(shot, names.of_shot(shot[0], "mp4"), draw, drawn)
                continue
            paths = [names.claim(frame.source, "jpg") for frame in shot]
            images = draw(start := _finished(paths, drawn))
            for image, path in zip(images, paths[start:], strict=True):
                with replacing(path) as partial:
                    image.save(partial, "JPEG", quality=88, subsampling=0)
                if drawn:
                    drawn.add(path)


def _save_video(
    shot: Sequence[Frame],
    path: Path,
    draw: Callable[[int], Iterator[Image.Image]],
    drawn: Drawn | None,
) -> None:
    """With a journal, in pieces that are joined at the end, since half an MP4 cannot be read."""
    times_s = [f.index / _SEQUENCE_FPS if f.time is None else f.time for f in shot]
    if _finished([path], drawn):
        next(draw(len(shot)), None)
        return
    if not drawn or len(shot) <= _PIECE_FRAMES:
        write_mp4(path, times_s, draw(0))
    else:
        starts, rate = range(0, len(shot), _PIECE_FRAMES), frame_rate(times_s)
        name = hashlib.sha256(os.fsencode(path)).hexdigest()[:16]
        pieces = [drawn.journal / f"{name}.{start}{PIECE}" for start in starts]
        with collecting():  # They are no part of the result.
            count = _finished(pieces, drawn)
            images = draw(min(count * _PIECE_FRAMES, len(shot)))
            for piece, start in zip(pieces[count:], starts[count:], strict=True):
                own_s = times_s[start : start + _PIECE_FRAMES]
                write_mp4(piece, own_s, itertools.islice(images, len(own_s)), rate)
                drawn.add(piece)
            next(images, None)
        join_mp4(path, times_s, pieces)
        for piece in pieces:
            piece.unlink()
    if drawn:
        drawn.add(path)


def _finished(paths: Sequence[Path], drawn: Drawn | None) -> int:
    """How many of the first ones an earlier run has drawn. They count as written by this one."""
    done = list(itertools.takewhile(lambda path: drawn and str(path) in drawn.paths, paths))
    for path in done:
        note_written(path)
    return len(done)


def _draw_shot(
    shot: Sequence[Frame], skeleton: Skeleton, progress: Callable[[], None] | None, start: int
) -> Iterator[Image.Image]:
    """The frames before `start` only count as progress."""
    tick = progress or (lambda: None)
    for _ in range(start):
        tick()
    if not (rest := shot[start:]):
        return
    stage = fit_stage(tuple(shot[:: -(-len(shot) // MOST_IN_MEMORY)]), skeleton)
    for frame, pixels in zip(rest, backgrounds(rest, PHOTO_PX), strict=True):
        yield draw_picture(frame, pixels, skeleton, stage)
        tick()
