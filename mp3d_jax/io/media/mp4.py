"""Write H.264 video that browsers play."""

import contextlib
import statistics
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from mp3d_jax.io.files import replacing

_TICKS_PER_S = 90_000
_SLOWEST_STEP_S = 1000.0
_BT709 = 1  # Its number in ITU-T H.273. Without these tags, each player guesses the colours.


def frame_rate(times_s: Sequence[float]) -> Fraction:
    step_s = statistics.median(np.diff(times_s).tolist() or [1.0])
    return Fraction(1 / min(max(step_s, 1 / _TICKS_PER_S), _SLOWEST_STEP_S)).limit_denominator(1001)


def write_mp4(
    path: Path,
    times_s: Sequence[float],
    images: Iterable[Image.Image],
    rate: Fraction | None = None,
) -> None:
    """Show each image at its time, starting with the first. All have one size, with even sides."""
    import av
    from av.video.reformatter import Colorspace, VideoReformatter

    with _writing(path) as file:
        # Without B-frames, an uneven frame rate leaves the file's duration right.
        options = {"crf": "21", "preset": "veryfast", "bf": "0"}
        stream = file.add_stream("libx264", rate=rate or frame_rate(times_s), options=options)
        assert isinstance(stream, av.VideoStream)
        stream.pix_fmt = "yuv420p"
        codec = stream.codec_context
        codec.colorspace = codec.color_primaries = codec.color_trc = _BT709
        stream.time_base = codec.time_base = Fraction(1, _TICKS_PER_S)
        reformatter = VideoReformatter()  # Each new one would build its tables again.
        for ticks, image in zip(_ticks(times_s), images, strict=True):
            if not ticks:
                stream.width, stream.height = image.size
            frame = reformatter.reformat(
                av.VideoFrame.from_image(image),
                format="yuv420p",
                dst_colorspace=Colorspace.ITU709,
                dst_color_range="MPEG",
            )
            frame.pts = ticks
            file.mux(stream.encode(frame))
        file.mux(stream.encode())


def join_mp4(path: Path, times_s: Sequence[float], pieces: Iterable[Path]) -> None:
    """Copies what `write_mp4` made at one size and rate, and gives its frames these times."""
    import av

    ticks, stream = _ticks(times_s), None
    with _writing(path) as file:
        for piece in pieces:
            with av.open(str(piece.absolute()), format="mp4") as part:
                stream = stream or file.add_stream_from_template(part.streams.video[0])
                for packet in part.demux():
                    if packet.size:
                        packet.stream, packet.pts = stream, next(ticks)
                        packet.dts = packet.pts
                        file.mux(packet)


@contextlib.contextmanager
def _writing(path: Path) -> Iterator[Any]:
    import av

    with (
        replacing(path) as partial,
        av.open(str(partial.absolute()), "w", "mp4", options={"movflags": "faststart"}) as file,
    ):
        yield file


def _ticks(times_s: Sequence[float]) -> Iterator[int]:
    """They start at 0, and strictly rise."""
    ticks = -1
    for time_s in times_s:
        yield (ticks := max(round((time_s - times_s[0]) * _TICKS_PER_S), ticks + 1))
