"""Video that is read as it arrives: from a camera, a URL or a pipe."""

import collections
import contextlib
import os
import shutil
import stat
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from mp3d_jax.io.files import file_error, reading, writing
from mp3d_jax.io.media.decoding import frame_step_s
from mp3d_jax.io.media.reading import Picture
from mp3d_jax.io.media.video import FORMATS, MAX_FRAME_PIXELS, Screen

_SCHEMES = "http", "https", "rtsp", "rtsps", "rtmp", "rtmps", "rtp", "srt", "tcp", "udp"
_STREAM_FORMATS = f"{FORMATS},nut,mjpeg,mpjpeg,jpeg_pipe"
_AHEAD_BYTES = 2**26
_PACE_S = 1.0
"""How long a source has to arrive in real time before it counts as live."""
_TIMEOUT_US = "20000000"


def is_feed(source: str) -> bool:
    """Whether it is no ordinary file."""
    try:
        mode = Path(source).stat().st_mode
    except (OSError, ValueError):
        return source == "-" or _is_url(source) or _is_camera_name(source)
    return source == "-" or stat.S_ISFIFO(mode) or stat.S_ISCHR(mode)


def read_feed(source: str) -> Iterator[Picture]:
    """Each frame, or from a live source the newest each time that one is asked for.

    A source is live if it arrives no faster than it plays, so a file in a pipe loses no frame.
    """
    import av

    name = _public_name(source)
    try:
        container, is_camera = _open(source, name)
    except av.FFmpegError as error:
        problem = f"cannot be opened as video ({error.strerror}). Check that it is sending."
        raise file_error(name, problem) from None
    if not container.streams.video or container.streams.video[0].codec_context is None:
        raise file_error(name, "holds no video that can be decoded. Send H.264 or MJPEG.")
    stream = container.streams.video[0]
    decoder, step_s = stream.codec_context, frame_step_s(stream)
    decoder.options = {"max_pixels": str(MAX_FRAME_PIXELS)}
    inbox, screen = _Inbox(container, stream, step_s, is_camera), None
    index, time_s, last_s = -1, -step_s, None
    with contextlib.closing(inbox):
        for packets in inbox:
            ready: collections.deque = collections.deque(maxlen=1 if inbox.live else None)
            for frame in _decoded(decoder, packets):
                known = frame.time is not None and last_s is not None and frame.time > last_s
                time_s += frame.time - last_s if known else step_s
                index, last_s = index + 1, frame.time
                ready.append((index, time_s, frame))
            for number, at_s, frame in ready:
                screen = screen or Screen(stream, frame)
                if not screen.fits(frame):
                    problem = f"changed its shape to {frame.width}x{frame.height}. Start again."
                    raise file_error(name, problem)
                yield Picture(name, number, at_s, screen.show(frame), None, 0)
    if inbox.error or index < 0:
        problem = f"broke off ({inbox.error})" if inbox.error else "sent no frame"
        raise file_error(name, f"{problem}. Check that it is sending.")


def _decoded(decoder: Any, packets: list[Any]) -> Iterator[Any]:
    import av

    for packet in packets:
        # A feed is joined between two key frames, and loses a packet now and then.
        with contextlib.suppress(av.FFmpegError):
            yield from decoder.decode(packet)


class _Inbox:
    """Packets, which a thread takes as they come, so that the sender never has to wait."""

    def __init__(self, container: Any, stream: Any, step_s: float, live: bool) -> None:
        self.live, self.error = live, ""
        self._packets: collections.deque[Any] = collections.deque()
        self._bytes, self._ended, self._changed = 0, False, threading.Condition()
        arguments = container, stream, step_s
        threading.Thread(target=self._receive, args=arguments, daemon=True).start()

    def __iter__(self) -> Iterator[list[Any]]:
        """One at a time, or all that have come if the source is live."""
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._packets or self._ended)
                count = len(self._packets) if self.live else min(len(self._packets), 1)
                packets = [self._packets.popleft() for _ in range(count)]
                self._bytes -= sum(packet.size for packet in packets)
                self._changed.notify_all()
            yield packets or [None]  # None empties the decoder.
            if not packets:
                return

    def close(self) -> None:
        with self._changed:
            self._ended = True
            self._changed.notify_all()

    def _receive(self, container: Any, stream: Any, step_s: float) -> None:
        import av

        since, played_s = time.monotonic(), 0.0
        try:
            for packet in container.demux(stream):
                if not packet.size:
                    continue
                played_s += float((packet.duration or 0) * (packet.time_base or 0)) or step_s
                if (waited_s := time.monotonic() - since) > _PACE_S:
                    self.live |= waited_s / 2 < played_s < 1.5 * waited_s
                    since, played_s = time.monotonic(), 0.0
                with self._changed:
                    while self._bytes > _AHEAD_BYTES and not self._ended:
                        self._changed.wait()
                        since, played_s = time.monotonic(), 0.0  # That wait was ours.
                    if self._ended:
                        return
                    self._packets.append(packet)
                    self._bytes += packet.size
                    self._changed.notify_all()
        except (av.FFmpegError, OSError) as error:
            self.error = str(error.strerror)
        finally:
            self.close()


def _open(source: str, name: str) -> tuple[Any, bool]:
    """The container, and whether it is a camera."""
    import av

    limits = {"max_pixels": str(MAX_FRAME_PIXELS)}
    # FFmpeg would otherwise listen for five seconds before the first frame.
    options = {"format_whitelist": _STREAM_FORMATS, "analyzeduration": "500000"}
    file: Any = source
    if _is_url(source):
        options["format_whitelist"] += ",hls,rtsp,rtp,sdp,live_flv"
        protocols = ",".join([*_SCHEMES, "tls", "crypto", "httpproxy"])
        options |= {"protocol_whitelist": protocols, "rw_timeout": _TIMEOUT_US}
        options |= {"timeout": _TIMEOUT_US} if source.lower().startswith("rtsp") else {}
    elif source == "-" or Path(source).is_fifo():
        file, options["protocol_whitelist"] = _piped(source, name), "none"
    else:
        driver = {"darwin": "avfoundation", "win32": "dshow"}.get(sys.platform, "v4l2")
        device = f"/dev/video{source}" if driver == "v4l2" and source.isdecimal() else source
        rate = {"framerate": "30"} if driver == "avfoundation" else {}  # It has no usable default.
        return av.open(device, format=driver, options=rate), True
    return av.open(
        file, options=limits, container_options=options, metadata_errors="replace"
    ), False


class _Pipe:
    """Unbuffered, since a thread may still be waiting on it when Python exits."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.start = file, b""
        while len(self.start) < 64 and (more := file.read(64 - len(self.start))):
            self.start += more

    def read(self, size: int = -1) -> bytes:
        given, self.start = self.start[:size], self.start[size:]
        return given or self._file.read(size)


def _piped(source: str, name: str) -> Any:
    if source == "-" and os.isatty(0):
        raise file_error(name, "is a terminal. Pipe a video into it.")
    with reading(name):
        pipe = _Pipe(open(0 if source == "-" else source, "rb", 0, closefd=source != "-"))  # noqa: SIM115
    if pipe.start[4:8] != b"ftyp" or b"moov" in pipe.start:
        return pipe
    # This MP4's index comes last, so it has to be whole before any of it can be read.
    with writing(Path(tempfile.gettempdir())):
        shutil.copyfileobj(pipe, file := tempfile.TemporaryFile())  # noqa: SIM115
    file.seek(0)
    return file


def _is_url(source: str) -> bool:
    scheme, found, _ = source.partition("://")
    return bool(found) and scheme.lower() in _SCHEMES


def _is_camera_name(source: str) -> bool:
    return source.isdecimal() or (sys.platform == "win32" and source.startswith("video="))


def _public_name(source: str) -> str:
    """Without the password or token that a camera's address often holds."""
    if not _is_url(source):
        return source
    scheme, _, rest = source.partition("://")
    return f"{scheme}://{rest.rpartition('@')[2].partition('?')[0]}"
