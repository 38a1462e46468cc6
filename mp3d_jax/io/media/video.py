"""A video file as a stream of upright RGB frames. PyAV is imported only when one is opened."""

import contextlib
import functools
import math
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import UInt8

from mp3d_jax.errors import Mp3dError
from mp3d_jax.io.files import file_error, reading
from mp3d_jax.io.media.decoding import Decoding, duration_s, frame_step_s
from mp3d_jax.io.media.file_types import is_video, require_file
from mp3d_jax.io.media.photos import decoding_threads
from mp3d_jax.io.media.span import WHOLE, Span

__all__ = ["count_frames", "is_video", "read_video", "stretch", "video_frames"]

MAX_FRAME_PIXELS = 100_000_000
# FFmpeg goes by content, and would follow a playlist to the files and addresses that it names.
FORMATS = "mov,matroska,avi,asf,flv,ogg,mxf,mpeg,mpegts,mpegvideo,m4v,h264,hevc,yuv4mpegpipe,dv,gif"
# Numbers from ITU-T H.273.
_BT709 = 1
_HDR_TRANSFERS = (16, 18)  # PQ and HLG
_ASPECT_TOLERANCE = 0.02


class Screen:
    """Upright RGB with square pixels, in the size and orientation of a video's first frame."""

    def __init__(self, stream: Any, first: Any) -> None:
        from av.video.reformatter import VideoReformatter

        self._stored = first.width, first.height
        self._matrix = _display_matrix(first)
        # One for all frames, because its table for HDR takes seconds to build.
        self._reformatter = VideoReformatter()
        self.size = max(round(first.width * (stream.sample_aspect_ratio or 1)), 1), first.height
        """Before it is turned upright."""

    @property
    def stretch(self) -> tuple[float, float]:
        """By how much the upright frame is wider and higher than its stored pixels."""
        factor = self.size[0] / self._stored[0]
        return (1.0, factor) if abs(self._matrix[1]) > abs(self._matrix[0]) else (factor, 1.0)

    def fits(self, frame: Any) -> bool:
        """A call or a live stream changes its resolution, but not its shape."""
        width, height = self._stored
        return abs(frame.width * height / (frame.height * width) - 1) < _ASPECT_TOLERANCE

    def show(self, frame: Any) -> UInt8[np.ndarray, "height width 3"]:
        colours: dict[str, Any] = {}
        if frame.color_trc in _HDR_TRANSFERS:
            colours = {"dst_color_trc": _BT709, "dst_color_primaries": _BT709}
        pixels = self._reformatter.reformat(frame, *self.size, "rgb24", **colours).to_ndarray()
        pixels = pixels.view("V3")  # Whole pixels are turned four times as fast as their bytes.
        a, b, c, d = self._matrix
        if abs(b) > abs(a):
            pixels, a, d = pixels.swapaxes(0, 1), c, b
        pixels = pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]
        return np.ascontiguousarray(pixels).view(np.uint8)


def _display_matrix(frame: Any) -> tuple[int, ...]:
    """(a, b, c, d), where the pixel at (x, y) is shown at (ax + cy, bx + dy).

    `frame.rotation` alone would take a mirrored clip for one that is upside down.
    """
    data = frame.side_data.get("DISPLAYMATRIX")
    if data is None:
        return 1, 0, 0, 1
    return tuple(np.frombuffer(bytes(data), np.int32)[[0, 1, 3, 4]].tolist())


def read_video(
    source: str,
) -> Generator[tuple[float, UInt8[np.ndarray, "height width 3"]], None, None]:
    """Each frame as a player shows it, after its time. None is left out: damage raises."""
    for expected, (index, time_s, pixels) in enumerate(video_frames(source)):
        if index != expected:
            raise file_error(source, f"is damaged at frame {expected}. Copy it again.")
        yield time_s, pixels()


def video_frames(
    source: str, span: Span = WHOLE
) -> Generator[tuple[int, float, Callable[[], np.ndarray]], None, None]:
    """Each frame's number and time in the whole video, and a function that gives its pixels.

    A damaged file yields the frames that are sound, and then raises.
    """
    start_s, end_s = span.bounds_s
    screen, first, last, count = None, None, -1, 0
    for threads in decoding_threads(), 1:
        container, stream = _open(source)
        with container:
            decoding = Decoding(container, stream, start_s, threads)
            for index, time_s, frame in decoding:
                screen = screen or _screen(source, stream, frame)
                if time_s >= end_s:
                    break
                if time_s < start_s or index <= last:
                    continue
                first, last = index if first is None else first, index
                if (index - first) % span.stride:
                    continue
                if not screen.fits(frame):
                    shape = f"{frame.width}x{frame.height} at {time_s:.2f} s"
                    raise file_error(source, f"changes its shape to {shape}. Split it there.")
                count += 1
                yield index, time_s, functools.partial(_pixels, source, screen, frame)
            promised = _count(container, stream, span) or 0
        if not decoding.gave_up:
            break

    if screen is None:
        # Some decoders refuse a frame that is too large without telling its size.
        cause = f"it is damaged, or over {MAX_FRAME_PIXELS // 10**6} megapixels"
        raise file_error(source, f"has no frame that can be decoded: {cause}. Export it again.")
    damage_s = decoding.damage_s
    if damage_s is None and decoding.cut_short:
        damage_s = decoding.time_s
    if damage_s is not None and damage_s < end_s:
        share = f"only {count} of about {promised}" if promised > count else count
        problem = f"is damaged or cut short at {damage_s:.2f} s: {share} frames were read."
        raise file_error(source, f"{problem} Copy it again.")
    if not count:
        raise _empty_range(source, span, decoding.time_s)


def stretch(source: str) -> tuple[float, float]:
    """From the pixels that OpenCV decodes to ours. Only anamorphic video has other than (1, 1)."""
    with contextlib.suppress(Mp3dError):  # Reading its frames reports a bad file.
        container, stream = _open(source)
        with container:
            for _, _, frame in Decoding(container, stream, 0.0):
                return Screen(stream, frame).stretch
    return 1.0, 1.0


def count_frames(source: str, span: Span = WHOLE) -> int | None:
    """About how many frames the header promises, if it does."""
    container, stream = _open(source)
    with container:
        return _count(container, stream, span)


def _count(container: Any, stream: Any, span: Span) -> int | None:
    rate = float(stream.average_rate or 1 / frame_step_s(stream))
    total = round(duration_s(container, stream) * rate)
    # An MP4's own count includes the frames that its edit list hides.
    if not container.format.name.startswith("mov"):
        total = stream.frames or total
    if total <= 0:
        return None
    first, last = (math.ceil(np.clip(bound_s * rate, 0, total)) for bound_s in span.bounds_s)
    return len(range(first, last, span.stride))


def _open(source: str) -> tuple[Any, Any]:
    """The container and its main video stream."""
    require_file(source)
    with reading(source):
        Path(source).open("rb").close()
    try:
        import av
    except ImportError as error:
        raise file_error(source, "reading video needs PyAV. Run `pip install av`.") from error
    limit = {"max_pixels": str(MAX_FRAME_PIXELS)}
    try:
        # Absolute, or FFmpeg takes the start of "12:30.mp4" for a protocol.
        container = av.open(
            str(Path(source).absolute()),
            options=limit,
            container_options={"format_whitelist": FORMATS, "protocol_whitelist": "file"},
            metadata_errors="replace",
        )
    except av.FFmpegError as error:
        raise _not_opened(source) from error
    try:
        covers = av.stream.Disposition.attached_pic
        videos = [stream for stream in container.streams.video if not stream.disposition & covers]
        if not videos:
            raise file_error(source, "holds no video, only sound or data. Give the clip itself.")
        best = container.streams.best("video")
        stream = best if best in videos else videos[0]
        if stream.codec_context is None or not stream.time_base:
            raise file_error(source, "holds no video that can be decoded. Export it as H.264.")
        _require_size(source, stream.codec_context.width, stream.codec_context.height)
    except Mp3dError:
        container.close()
        raise
    stream.codec_context.options = limit  # The header's size binds no frame.
    return container, stream


def _not_opened(source: str) -> Mp3dError:
    with reading(source), Path(source).open("rb") as file:
        is_mp4 = file.read(8)[4:] == b"ftyp"
    if is_mp4:
        problem = "is an MP4 whose index is missing or damaged, as when a recording is cut off."
        return file_error(source, f"{problem} Copy it again, or mend it with a recovery tool.")
    return file_error(source, "is damaged, or not a video. Copy it again, or export it as MP4.")


def _screen(source: str, stream: Any, first: Any) -> Screen:
    screen = Screen(stream, first)
    _require_size(source, *screen.size)
    return screen


def _require_size(source: str, width: int, height: int) -> None:
    if width * height > MAX_FRAME_PIXELS:
        problem = f"has frames of {width}x{height}, over {MAX_FRAME_PIXELS // 10**6} megapixels."
        raise file_error(source, f"{problem} Scale it down.")


def _pixels(source: str, screen: Screen, frame: Any) -> UInt8[np.ndarray, "height width 3"]:
    import av

    try:
        return screen.show(frame)
    except av.FFmpegError as error:
        problem = f"has frames that cannot be turned into RGB ({error.strerror})."
        raise file_error(source, f"{problem} Export it as H.264.") from error


def _empty_range(source: str, span: Span, reached_s: float) -> Mp3dError:
    start_s = span.start_s or 0
    if reached_s < start_s:
        problem = f"has no frame from {start_s} s on: its last is at {reached_s:.3f} s."
        return file_error(source, f"{problem} Give an earlier start.")
    return file_error(source, f"has no frame from {start_s} to {span.end_s} s. Widen the range.")
