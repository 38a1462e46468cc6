"""Write H.264 video that browsers play."""

import statistics
from collections.abc import Iterable, Sequence
from fractions import Fraction
from pathlib import Path

import numpy as np
from PIL import Image

from mp3d_jax.io.files import replacing

_TICKS_PER_S = 90_000
_SLOWEST_STEP_S = 1000.0
_BT709 = 1  # Its number in ITU-T H.273. Without these tags, each player guesses the colours.


def write_mp4(path: Path, times_s: Sequence[float], images: Iterable[Image.Image]) -> None:
    """Show each image at its time, starting with the first. All have one size, with even sides."""
    import av

    step_s = statistics.median(np.diff(times_s).tolist() or [1.0])
    rate = Fraction(1 / min(max(step_s, 1 / _TICKS_PER_S), _SLOWEST_STEP_S)).limit_denominator(1001)
    with (
        replacing(path) as partial,
        av.open(str(partial.absolute()), "w", "mp4", options={"movflags": "faststart"}) as file,
    ):
        # Without B-frames, an uneven frame rate leaves the file's duration right.
        options = {"crf": "21", "preset": "veryfast", "bf": "0"}
        stream = file.add_stream("libx264", rate=rate, options=options)
        assert isinstance(stream, av.VideoStream)
        stream.pix_fmt = "yuv420p"
        codec = stream.codec_context
        codec.colorspace = codec.color_primaries = codec.color_trc = _BT709
        stream.time_base = codec.time_base = Fraction(1, _TICKS_PER_S)
        ticks = -1
        for time_s, image in zip(times_s, images, strict=True):
            if ticks < 0:
                stream.width, stream.height = image.size
            frame = av.VideoFrame.from_image(image).reformat(
                format="yuv420p", dst_colorspace="ITU709", dst_color_range="MPEG"
            )
            frame.pts = ticks = max(round((time_s - times_s[0]) * _TICKS_PER_S), ticks + 1)
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
