"""Cuts in edited footage, found without looking ahead.

Two frames of one shot show the same edges, wherever a pan has moved them and however a flash has
lit them. Two views of one room share their colours, but not their edges.
"""

import dataclasses

import numpy as np
from jaxtyping import Float, UInt8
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
class Cuts:
    """What is remembered of a video after one of its frames."""

    count: int = 0
    thumbnail: Float[np.ndarray, "height width"] | None = None
    """Of the last frame that showed enough."""
    recent: Float[np.ndarray, " step"] = dataclasses.field(default_factory=lambda: np.zeros(0))
    similarity: float = 0.0
    """Of this frame to the one before: 1 if they are alike, and about 0.2 if they are unrelated."""

    def after(self, pixels: UInt8[np.ndarray, "rows columns 3"]) -> "Cuts":
        image = Image.fromarray(pixels).convert("L")
        size = [max(round(side * _SIDE_PX / max(image.size)), 1) for side in image.size]
        new = np.asarray(image.resize((size[0], size[1]), Image.Resampling.BILINEAR), np.float32)
        if np.mean(_edges(new, _exposed(new)) ** 2) < _LEAST_DETAIL:
            return Cuts(self.count, self.thumbnail, self.recent, float(self.thumbnail is None))
        if self.thumbnail is None:
            return Cuts(self.count, new)
        if (similarity := _similarity(self.thumbnail, new)) is None:
            return Cuts(self.count, new, self.recent)
        usual = np.median(self.recent) if len(self.recent) > 1 else 0
        cut = bool(similarity < _CUT * usual and similarity < _CUT * 2 * self.recent[-2:].max())
        burnt = np.mean(new >= _WHITE) - np.mean(self.thumbnail >= _WHITE)
        if cut and burnt > _FLASH and self.similarity:  # The next frame will tell.
            return Cuts(self.count, self.thumbnail, self.recent)
        recent = np.r_[self.recent, similarity][-_REMEMBERED:]
        return Cuts(self.count + cut, new, recent, similarity)


def _exposed(grey: np.ndarray) -> np.ndarray:
    """Away from what is burnt out, and from black bars, whose edges outlast a cut."""
    dark = grey < _BLACK
    bars = ndimage.binary_dilation(dark.all(axis=0) | dark.all(axis=1, keepdims=True))
    return ~bars & (grey < _WHITE)


def _edges(grey: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Band-passed, with every part brought to the same contrast."""

    def mean(values: np.ndarray, sd_px: float) -> np.ndarray:
        total, weight = ndimage.gaussian_filter(
            np.array([values * mask, mask], "f4"), (0, sd_px, sd_px)
        )
        return total / (weight + 1e-6)

    band = mean(grey, 0.7) - mean(grey, 2.0)
    return mask * band / np.sqrt(mean(band**2, 3.0) + _NOISE**2)


def _similarity(old: np.ndarray, new: np.ndarray) -> float | None:
    """The best correlation of their edges over all shifts, if they have enough to compare."""
    masks = np.array([_exposed(old), _exposed(new)])
    shape = 2 * len(new), 2 * new.shape[1]
    scores = []
    # A flash is compared where both frames are exposed, and a pan where each is.
    for own in [masks] if (masks[0] == masks[1]).all() else [masks, masks & masks[::-1]]:
        edges = np.array([_edges(old, own[0]), _edges(new, own[1])])
        if np.mean(edges**2, axis=(1, 2)).min() < _LEAST_DETAIL:
            continue
        (a, b), (aa, bb), (ma, mb) = fft.rfft2(np.array([edges, edges**2, own], "f4"), shape)
        products = np.array([a.conj() * b, aa.conj() * mb, ma.conj() * bb])
        both, first, second = fft.irfft2(products, shape)
        energy = np.sqrt(np.maximum(first * second, 1e-6))
        overlap = energy / energy.max()
        # A small overlap matches by chance more easily.
        scores.append(float(np.max(both / energy * overlap**0.25 * (overlap > _LEAST_OVERLAP))))
    return max(scores, default=None)
