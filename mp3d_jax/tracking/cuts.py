"""Cuts in edited footage, found without looking ahead.

Two frames of one shot show the same edges, wherever a pan has moved them and however a flash has
lit them. Two views of one room share their colours, but not their edges.
"""

import dataclasses
import functools

import numpy as np
from jaxtyping import Bool, Float, UInt8
from PIL import Image
from scipy import fft, ndimage

_SIDE_PX = 64
_NOISE = 2.0
"""In grey levels. Fainter edges count for less."""
_BLACK, _WHITE = 8, 245
_LEAST_DETAIL = 0.04
"""The share of a frame that must show edges. A white flash or a fade to black says nothing."""
_LEAST_OVERLAP = 0.4
_CUT = 0.42
"""As a share of the usual similarity, so that a series of unrelated photos has no cuts."""
_FLASH = 0.4
"""The share of a frame that burns out at once, from which a mismatch may be a flash."""
_REMEMBERED = 5


@dataclasses.dataclass(frozen=True, eq=False)
class Thumbnail:
    """Each is compared twice, so it keeps what has been worked out of it."""

    grey: Float[np.ndarray, "height width"]
    mask: Bool[np.ndarray, "height width"]

    @functools.cached_property
    def edges(self) -> Float[np.ndarray, "height width"]:
        """Band-passed, with every part brought to the same contrast."""

        def mean(values: np.ndarray, sd_px: float) -> np.ndarray:
            down, across = (_blur(side, sd_px) for side in values.shape)
            total, weight = down @ np.array([values * self.mask, self.mask], "f4") @ across.T
            return total / (weight + 1e-6)

        band = mean(self.grey, 0.7) - mean(self.grey, 2.0)
        return self.mask * band / np.sqrt(mean(band**2, 3.0) + _NOISE**2)

    @functools.cached_property
    def shows_enough(self) -> bool:
        return bool(np.mean(self.edges**2) >= _LEAST_DETAIL)

    @functools.cached_property
    def spectra(self) -> np.ndarray:
        """Of the edges, their energy and the mask, padded so that no shift wraps around."""
        planes = np.array([self.edges, self.edges**2, self.mask], "f4")
        return fft.rfft2(planes, 2 * np.array(self.grey.shape))


@dataclasses.dataclass(frozen=True, eq=False)
class Cuts:
    """What is remembered of a video after one of its frames."""

    count: int = 0
    thumbnail: Thumbnail | None = None
    """Of the last frame that showed enough."""
    recent: Float[np.ndarray, " step"] = dataclasses.field(default_factory=lambda: np.zeros(0))
    similarity: float = 0.0
    """Of this frame to the one before: 1 if they are alike, and about 0.2 if they are unrelated."""

    def after(self, pixels: UInt8[np.ndarray, "rows columns 3"]) -> "Cuts":
        image = Image.fromarray(pixels).convert("L")
        size = [max(round(side * _SIDE_PX / max(image.size)), 1) for side in image.size]
        grey = np.asarray(image.resize((size[0], size[1]), Image.Resampling.BILINEAR), np.float32)
        if not (new := Thumbnail(grey, _exposed(grey))).shows_enough:
            return Cuts(self.count, self.thumbnail, self.recent, float(self.thumbnail is None))
        if self.thumbnail is None:
            return Cuts(self.count, new)
        if (similarity := _similarity(self.thumbnail, new)) is None:
            return Cuts(self.count, new, self.recent)
        usual = np.median(self.recent) if len(self.recent) > 1 else 0
        cut = bool(similarity < _CUT * usual and similarity < _CUT * 2 * self.recent[-2:].max())
        burnt = np.mean(grey >= _WHITE) - np.mean(self.thumbnail.grey >= _WHITE)
        if cut and burnt > _FLASH and self.similarity:  # The next frame will tell.
            return Cuts(self.count, self.thumbnail, self.recent)
        recent = np.r_[self.recent, similarity][-_REMEMBERED:]
        return Cuts(self.count + cut, new, recent, similarity)


def _exposed(grey: np.ndarray) -> np.ndarray:
    """Away from what is burnt out, and from black bars, whose edges outlast a cut."""
    dark = grey < _BLACK
    bars = dark.all(axis=0) | dark.all(axis=1, keepdims=True)
    return ~(ndimage.binary_dilation(bars) if bars.any() else bars) & (grey < _WHITE)


@functools.cache
def _blur(side_px: int, sd_px: float) -> Float[np.ndarray, "side side"]:
    """At this size, a matrix product is quicker than a filter."""
    return ndimage.gaussian_filter1d(np.eye(side_px, dtype="f4"), sd_px, axis=0)


def _similarity(old: Thumbnail, new: Thumbnail) -> float | None:
    """The best correlation of their edges over all shifts, if they have enough to compare."""
    pairs, scores = [(old, new)], []
    # A flash is compared where both frames are exposed, and a pan where each is.
    if (old.mask != new.mask).any():
        pairs.append((Thumbnail(old.grey, mask := old.mask & new.mask), Thumbnail(new.grey, mask)))
    for before, after in pairs:
        if not (before.shows_enough and after.shows_enough):
            continue
        (a, aa, ma), (b, bb, mb) = before.spectra.conj(), after.spectra
        both, first, second = fft.irfft2(np.array([a * b, aa * mb, ma * bb]))
        energy = np.sqrt(np.maximum(first * second, 1e-6))
        overlap = energy / energy.max()
        # A small overlap matches by chance more easily.
        scores.append(float(np.max(both / energy * overlap**0.25 * (overlap > _LEAST_OVERLAP))))
    return max(scores, default=None)
