"""A video file as a stream of upright RGB frames. PyAV is imported only when one is opened."""

from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import UInt8

from mp3d_jax.io.files import file_error, reading

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".wmv", ".flv", ".ogv", ".3gp", ".mxf"}
    | {".mpg", ".mpeg", ".mts", ".m2ts", ".ts", ".h264", ".y4m"}
)
# A whole file's streams may end this long before the duration in its header.
_DURATION_SLACK_S = 0.2


def is_video(source: str) -> bool:
    return Path(source).suffix.lower() in VIDEO_SUFFIXES


def read_video(
    source: str,
) -> Generator[tuple[float, UInt8[np.ndarray, "height width 3"]], None, None]:
    """Each frame as a player shows it, after its time in seconds from the first.

    A damaged file yields the frames before the damage, and then raises.
    """
    container, stream = _open(source)
    with container:
        pixel_aspect = float(stream.sample_aspect_ratio or 1)
        # AVI stores no presentation times, and FFmpeg's guesses come out of order.
        clock = "dts" if container.format.name == "avi" else "pts"
        step_s = _frame_step_s(stream)
        time_s, origin_s = -step_s, None
        for index, frame in enumerate(_decode(source, container, stream)):
            if index == 0:
                matrix = _display_matrix(frame)
            ticks = getattr(frame, clock)
            stamp_s = None if ticks is None else float(ticks * stream.time_base)
            if stamp_s is not None and origin_s is not None and stamp_s - origin_s > time_s:
                time_s = stamp_s - origin_s
            else:  # The first frame, a stream without a clock, or a clock that jumped back.
                time_s += step_s
                origin_s = None if stamp_s is None else stamp_s - time_s
            width = max(round(frame.width * pixel_aspect), 1)
            yield time_s, _upright(frame.to_ndarray(format="rgb24", width=width), matrix)


def count_frames(source: str) -> int | None:
    """The number of frames that the header promises, if it does."""
    container, stream = _open(source)
    with container:
        timed = round(_duration_s(container, stream) / _frame_step_s(stream))
        return stream.frames or timed or None


def _open(source: str) -> tuple[Any, Any]:
    """The container and its main video stream."""
    with reading(source):
        Path(source).open("rb").close()
    try:
        import av
    except ImportError as error:
        raise file_error(source, "reading video needs PyAV. Run `pip install av`.") from error
    try:
        # Absolute, or FFmpeg takes the start of "12:30.mp4" for a protocol.
        container = av.open(str(Path(source).absolute()), metadata_errors="replace")
    except av.FFmpegError as error:
        problem = f"is damaged, or not a video ({error.strerror}). Copy or export it again."
        raise file_error(source, problem) from error
    stream = container.streams.best("video")
    if stream is None or stream.codec_context is None:
        container.close()
        raise file_error(source, "holds no video that can be decoded. Export it as H.264.")
    return container, stream


def _decode(source: str, container: Any, stream: Any) -> Iterator[Any]:
    import av

    count, reached_s, damaged = 0, 0.0, False
    try:
        # Sound and subtitles count towards a container's duration, so they are followed too.
        for packet in container.demux(
            stream, *container.streams.audio, *container.streams.subtitles
        ):
            if packet.size:
                damaged = packet.is_corrupt
                ticks = max(packet.pts or 0, packet.dts or 0) + (packet.duration or 0)
                reached_s = max(reached_s, float(ticks * packet.time_base))
            if packet.stream.type != "video":
                continue
            if packet.is_corrupt:
                break
            try:
                frames = packet.decode()
            except av.InvalidDataError:
                if count:
                    raise
                continue  # A recording may begin between two key frames.
            count += len(frames)
            yield from frames
    except av.FFmpegError:
        damaged = True

    if not count:
        raise file_error(source, "has no frame that can be decoded. Copy or export it again.")
    # A file that was cut between two packets ends without any error.
    missing_s = _duration_s(container, stream) - reached_s
    if damaged or missing_s > _DURATION_SLACK_S + _frame_step_s(stream):
        promised = count_frames(source) or 0
        share = f"{count} of about {promised}" if promised > count else count
        problem = f"is damaged or cut short: only {share} frames were read. Copy it again."
        raise file_error(source, problem)


def _duration_s(container: Any, stream: Any) -> float:
    """The video's own if known, since a camera's telemetry track may outlast it."""
    if stream.duration:
        return float(stream.duration * stream.time_base)
    return (container.duration or 0) / 1e6


def _frame_step_s(stream: Any) -> float:
    return 1 / float(stream.guessed_rate or stream.average_rate or 25)


def _display_matrix(frame: Any) -> tuple[int, ...]:
    """(a, b, c, d), where the pixel at (x, y) is shown at (ax + cy, bx + dy).

    `frame.rotation` alone would take a mirrored clip for one that is upside down.
    """
    data = frame.side_data.get("DISPLAYMATRIX")
    if data is None:
        return 1, 0, 0, 1
    return tuple(np.frombuffer(bytes(data), np.int32)[[0, 1, 3, 4]].tolist())


def _upright(
    pixels: UInt8[np.ndarray, "rows columns 3"], matrix: tuple[int, ...]
) -> UInt8[np.ndarray, "height width 3"]:
    a, b, c, d = matrix
    if abs(b) > abs(a):
        pixels, a, d = pixels.swapaxes(0, 1), c, b
    return np.ascontiguousarray(pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1])
