"""A video stream's frames with their numbers and times, read past any damage."""

import contextlib
from collections.abc import Iterator
from typing import Any

# A whole file's streams may end this long before the duration in its header.
_DURATION_SLACK_S = 0.2
# A stamp that steps back by less is only out of order. Otherwise the clock was reset.
_CLOCK_RESET_S = 0.5
# In these, a packet is one frame and has its time, so frames can be counted without decoding.
_COUNTABLE_FORMATS = ("mov", "matroska")
_COUNTABLE_CODECS = ("h264", "hevc", "vp9", "av1", "prores", "dnxhd", "mjpeg")
_H264_IDR = 5
_SELF_CHECKING_CODECS = ("h264", "mpeg2video")


def duration_s(container: Any, stream: Any) -> float:
    """The video's own if known, since a camera's telemetry track may outlast it."""
    if stream.duration:
        return float(stream.duration * stream.time_base)
    return (container.duration or 0) / 1e6


def frame_step_s(stream: Any) -> float:
    return 1 / float(stream.guessed_rate or stream.average_rate or 25)


class Decoding:
    """One pass over a PyAV stream. Frames before `start_s` may be passed over undecoded."""

    def __init__(self, container: Any, stream: Any, start_s: float, threads: int = 1) -> None:
        """Threads report damage late and out of turn, so a pass with several ends at any sign."""
        decoder = stream.codec_context
        decoder.thread_count, decoder.thread_type, self._threaded = threads, "AUTO", threads > 1
        self.gave_up = False
        # A transport stream states no length, and marks sound packets as corrupt where
        # recordings were joined or padded. Only its decoder can tell.
        self._transport = container.format.name == "mpegts"
        self._decoder_judges = (
            self._transport and decoder.codec.canonical_name in _SELF_CHECKING_CODECS
        )
        self._container, self._stream, self._start_s = container, stream, start_s
        self._step_s = frame_step_s(stream)
        # AVI stores no presentation times, and FFmpeg's guesses come out of order.
        self._clock = "dts" if container.format.name == "avi" else "pts"
        self._origin_s: float | None = None
        self._may_skip = self._skipped = False
        self._stamps: list[int] = []
        """Of all packets until decoding resumes after a skip, to tell that frame's number."""
        self._broken = False
        """Whether frames build on a damaged one."""
        self._key_since_damage = True
        """Frames leave the decoder late, so a key frame may date from before the damage."""
        self.index, self.time_s = -1, -self._step_s
        """Of the latest frame. Times are seconds from the first."""
        self.damage_s: float | None = None
        """When the first damage from `start_s` on was met."""
        self.cut_short = False
        """Known once the last packet has been read."""

    def __iter__(self) -> Iterator[tuple[int, float, Any]]:
        """The sound frames. After damage they begin again at the next key frame."""
        for frame in self._frames():
            if self._threaded and frame.is_corrupt:
                self.gave_up = True
                return
            self._advance(frame)
            # A flawed key frame is kept, as some cameras write no others.
            if frame.key_frame and self._key_since_damage:
                self._broken = False
            else:
                self._broken |= frame.is_corrupt
            if frame.is_corrupt or self._broken:
                self._note_damage()
            if not self._broken:
                yield self.index, self.time_s, frame

    def _advance(self, frame: Any) -> None:
        self.index += 1
        if self.index == 0:
            self._may_skip = (
                self._container.format.name.startswith(_COUNTABLE_FORMATS)
                and self._stream.codec_context.codec.canonical_name in _COUNTABLE_CODECS
                and frame.pts == min(self._stamps, default=-1)
                and not frame.interlaced_frame
            )
        elif self._skipped and frame.pts is not None:
            self.index, self._skipped = sum(pts < frame.pts for pts in self._stamps), False

        stamp_s, last_s = self._seconds(getattr(frame, self._clock)), self.time_s
        self.time_s += self._step_s
        if stamp_s is None:
            return
        if self._origin_s is None or stamp_s - self._origin_s < last_s - _CLOCK_RESET_S:
            self._origin_s = stamp_s - self.time_s
        elif stamp_s - self._origin_s > last_s:
            self.time_s = stamp_s - self._origin_s

    def _frames(self) -> Iterator[Any]:
        import av

        decoder = self._stream.codec_context
        for packet in self._from_start(self._packets()):
            if not packet.is_corrupt or (self._decoder_judges and not self._threaded):
                with contextlib.suppress(av.FFmpegError):
                    frames = decoder.decode(packet)
                    self._key_since_damage |= packet.is_keyframe
                    yield from frames
                    continue
            if self._threaded:
                self.gave_up = True
                return
            # A recording may begin between two key frames, and that is no damage.
            if self.index >= 0 or packet.is_keyframe:
                self._note_damage()
                self._broken, self._key_since_damage = True, False
                self.index += self.index >= 0
        try:
            yield from decoder.decode(None)
        except av.FFmpegError:
            self.gave_up = self._threaded

    def _from_start(self, packets: Iterator[Any]) -> Iterator[Any]:
        """Leaves out the packets that no frame from `start_s` on builds on."""
        held: list[Any] = []
        for packet in packets:
            self._count(packet)
            if self.index < 0:
                yield packet  # The first frame sets the clock.
                continue
            stamp_s = self._seconds(packet.pts)
            if (
                not self._may_skip
                or stamp_s is None
                or stamp_s - (self._origin_s or 0) >= self._start_s
            ):
                held.append(packet)
                break
            if _starts_afresh(packet):
                held, self._skipped = [], True
            held.append(packet)
        if self._skipped:
            self._stream.codec_context.flush_buffers()
        yield from held
        held.clear()
        for packet in packets:
            if self._skipped:
                self._count(packet)
            yield packet

    def _count(self, packet: Any) -> None:
        if packet.pts is not None and not packet.is_discard:
            self._stamps.append(packet.pts)

    def _packets(self) -> Iterator[Any]:
        import av

        streams, reached_s, cut = self._container.streams, 0.0, False
        try:
            # Sound and subtitles count towards a container's duration, so they are followed too.
            for packet in self._container.demux(self._stream, *streams.audio, *streams.subtitles):
                if packet.size:
                    cut = packet.is_corrupt
                    ticks = max(packet.pts or 0, packet.dts or 0) + (packet.duration or 0)
                    reached_s = max(reached_s, float(ticks * (packet.time_base or 0)))
                    if packet.stream.type == "video":
                        yield packet
        except av.FFmpegError:
            cut = True
        # A file that was cut between two packets ends without any error.
        missing_s = duration_s(self._container, self._stream) - reached_s
        short = cut or missing_s > _DURATION_SLACK_S + self._step_s
        self.cut_short = short and not self._transport

    def _note_damage(self) -> None:
        if self.damage_s is None and self.time_s + self._step_s >= self._start_s:
            self.damage_s = max(self.time_s, 0.0)

    def _seconds(self, ticks: int | None) -> float | None:
        return None if ticks is None else float(ticks * self._stream.time_base)


def _starts_afresh(packet: Any) -> bool:
    """Whether no later frame builds on an earlier one."""
    if not packet.is_keyframe or packet.stream.codec_context.codec.canonical_name != "h264":
        return bool(packet.is_keyframe)
    # H.264 also calls a frame key that only begins to refresh the picture, column by column.
    data, at = bytes(packet), 0
    while at + 4 < len(data):
        if data[at + 4] & 0x1F == _H264_IDR:
            return True
        at += 4 + int.from_bytes(data[at : at + 4])
    return False
