"""Whether a path is a photo or a video, and whether it can be read at all."""

import contextlib
import re
import stat
from pathlib import Path

from mp3d_jax.errors import Mp3dError
from mp3d_jax.io.files import file_error, reading

PHOTO_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".heic", ".heif", ".hif", ".avif"}
    | {".tif", ".tiff", ".bmp", ".gif", ".ppm", ".pgm"}
)
VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".wmv", ".flv", ".ogv", ".3gp", ".mxf"}
    | {".mpg", ".mpeg", ".mts", ".m2ts", ".ts", ".h264", ".h265", ".hevc", ".y4m", ".vob", ".dv"}
)
# HEIC, AVIF and Canon's raw files are MP4 boxes too, so photos are looked for first.
_PHOTO_START = re.compile(
    rb"\xff\xd8\xff|\x89PNG|II\*\0|MM\0\*|RIFF....WEBP|....ftyp(he[iv]|m[is]f1|avi[fs]|crx)", re.S
)
_VIDEO_START = re.compile(rb"....(ftyp|moov|mdat|wide)|\x1a\x45\xdf\xa3|RIFF....AVI ", re.S)


def is_video(source: str) -> bool:
    """By the file's first bytes, since uploads and downloads lose their names; else by its name."""
    start = b""
    with contextlib.suppress(Mp3dError):
        require_file(source)
        with reading(source), Path(source).open("rb") as file:
            start = file.read(12)
    if _PHOTO_START.match(start):
        return False
    return bool(_VIDEO_START.match(start)) or Path(source).suffix.lower() in VIDEO_SUFFIXES


def require_file(source: str) -> int:
    """Its size in bytes. This does not open it, which for a pipe could wait for ever."""
    try:
        with reading(source):
            status = Path(source).stat()
    except ValueError as error:
        raise file_error(source, "is not a possible file name. Check the path.") from error
    if not stat.S_ISREG(status.st_mode):
        raise file_error(source, "is not a regular file. Save the photo or video to one first.")
    if not status.st_size:
        raise file_error(source, "is empty. Copy or download it again.")
    return status.st_size
