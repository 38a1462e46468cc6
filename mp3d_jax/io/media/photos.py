"""Photo files as upright RGB."""

import collections
import contextlib
import functools
import io
import logging
import math
import os
import re
import threading
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pillow_heif
from jaxtyping import UInt8
from PIL import ExifTags, Image, TiffImagePlugin

from mp3d_jax.errors import Mp3dError
from mp3d_jax.io.files import file_error, reading
from mp3d_jax.io.media.file_types import require_file
from mp3d_jax.io.media.metadata import TaggedFocal, exif_focal, exif_orientation
from mp3d_jax.io.media.pixels import pillow_to_rgb

MAX_PHOTO_PIXELS = 256_000_000
# The largest photo fits uncompressed, with four channels of 16 bits.
MAX_PHOTO_BYTES = 2**31
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF", "BMP", "GIF", "PPM")
_THUMBNAIL_PX = 1024
_PILLOW = re.compile(r"PIL\.|pillow_heif")
_STDERR = threading.Lock()
_MOST_PIXELS_AHEAD = 100_000_000
_MOST_THREADS = 16

Photo = tuple[UInt8[np.ndarray, "height width 3"], TaggedFocal | None]

pillow_heif.register_heif_opener()
# Pillow refuses images of twice this limit, and its default would refuse a 200-megapixel phone's.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PHOTO_PIXELS // 2)
# With no handler at all, Python would print what Pillow logs before it raises.
logging.getLogger("PIL").addHandler(logging.NullHandler())


def read_photo(source: str) -> Photo:
    """The pixels, and the focal length if EXIF gives one."""
    with _opened(source) as image:
        focal = exif_focal(image)  # Before loading, which closes a TIFF's tags off.
        return _upright(image), focal


def decoding_threads() -> int:
    """As many as this job may use, which on a cluster is less than the machine has."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MOST_THREADS)


def decoded_ahead(sources: Iterable[str]) -> Generator[Callable[[], Photo], None, None]:
    """For each photo in turn, a function that gives what `read_photo` does, or raises its error.

    Meanwhile threads decode the next ones, up to a limit on their pixels.
    """
    threads = decoding_threads()
    pool = ThreadPoolExecutor(threads, "mp3d-decode")
    waiting: collections.deque[tuple[int, Callable[[], Photo]]] = collections.deque()
    try:
        for source in sources:
            cost = _pixels_ahead(source)
            while waiting and (
                len(waiting) > threads or cost + sum(c for c, _ in waiting) > _MOST_PIXELS_AHEAD
            ):
                yield waiting.popleft()[1]
            read = functools.partial(read_photo, source)
            waiting.append((cost, read if cost > _MOST_PIXELS_AHEAD else pool.submit(read).result))
        while waiting:
            yield waiting.popleft()[1]
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _pixels_ahead(source: str) -> int:
    """By the header. A TIFF counts as too large, since stderr is shut while it is decoded."""
    with contextlib.suppress(Mp3dError), _opened(source) as image:
        return MAX_PHOTO_PIXELS if image.format == "TIFF" else image.width * image.height
    return 0


def read_preview(
    source: str, enough_px: int | None
) -> tuple[UInt8[np.ndarray, "height width 3"], tuple[int, int]]:
    """The pixels, fewer if that is quicker and the longer side keeps `enough_px`; the full size."""
    with _opened(source) as image:
        width, height = image.size
        if enough_px and (scale := enough_px / max(width, height)) < 1:
            image.draft(None, (math.ceil(width * scale), math.ceil(height * scale)))
        pixels = _upright(image)
        return pixels, (height, width) if exif_orientation(image) > 4 else (width, height)


@contextlib.contextmanager
def _opened(source: str) -> Iterator[Image.Image]:
    """The image before its pixels are decoded. Whatever then fails is reported as the file's."""
    file_bytes = require_file(source)
    if file_bytes > MAX_PHOTO_BYTES:
        problem = f"is over {MAX_PHOTO_BYTES >> 30} GiB, the limit for a photo. Save it as JPEG."
        raise file_error(source, problem)
    with reading(source), Path(source).open("rb") as file:
        try:
            _silence_pillow()
            image = Image.open(file, formats=_FORMATS)
            if image.width * image.height > MAX_PHOTO_PIXELS:
                raise Image.DecompressionBombError
            yield image
        except Mp3dError as error:
            raise file_error(source, str(error)) from error
        except Image.DecompressionBombError as error:
            problem = f"has over {MAX_PHOTO_PIXELS // 10**6} megapixels. Scale it down."
            raise file_error(source, problem) from error
        except Image.UnidentifiedImageError as error:
            raise file_error(source, _unidentified(file)) from error
        except MemoryError as error:
            raise file_error(source, "does not fit in memory. Scale it down.") from error
        except Exception as error:  # The decoders share no exception type.
            problem = f"is damaged or cut short ({str(error).strip()}). Copy or export it again."
            raise file_error(source, problem) from error


def _silence_pillow() -> None:
    """It warns of large images and of flawed metadata, neither of which matters here.

    The filter stays, because `warnings.catch_warnings` is not safe on threads.
    """
    if ("ignore", None, Warning, _PILLOW, 0) not in warnings.filters[:1]:
        warnings.filterwarnings("ignore", module=_PILLOW.pattern)


def _unidentified(file: io.BufferedReader) -> str:
    file.seek(0)
    if file.read(4) in TiffImagePlugin.PREFIXES:
        return "is damaged, a raw file, or a TIFF with float colours. Export it as JPEG or PNG."
    return "is damaged, or not a known kind of photo or video. Use JPEG, PNG or MP4."


def _upright(image: Image.Image) -> UInt8[np.ndarray, "height width 3"]:
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        _load_tiff(image)
    return pillow_to_rgb(image)


def _load_tiff(image: TiffImagePlugin.TiffImageFile) -> None:
    # DNG, NEF and other raw files are TIFFs whose first page is a thumbnail.
    if image.tag_v2.get(ExifTags.Base.NewSubfileType) == 1 and max(image.size) < _THUMBNAIL_PX:
        raise Mp3dError("is a raw file, of which only a thumbnail can be read. Export it as JPEG.")
    # libtiff prints its errors itself, and Pillow has no switch for that.
    with _STDERR, Path(os.devnull).open("wb") as sink:
        stderr = os.dup(2)
        try:
            os.dup2(sink.fileno(), 2)
            image.load()
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)
