"""A zoom, from how the background grows.

A zoom scales near and far things alike, and a step forward does not. So the growth counts only
where one homography, which stretches no way more than another, fits the whole background.
"""

import dataclasses

import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image
from scipy import ndimage

from mp3d_jax.tracking.stillness import as_tiles, outside

_SIDE_PX, _TILE_PX = 256, 16
_BLURS_PX, _STEPS = (4.0, 1.2), 6
_NOISE = 2.0
"""In grey levels."""
_FEWEST_TILES = 8
_ONSET, _LEAST_CHANGE = 0.05, 0.003
"""Of ln f: from which parallax would show, and from which a zoom under way has moved on."""
_FARTHEST = 0.15
"""Of ln f, or of a pan as a share of the longer side. Beyond it, the reference is renewed."""
_PARALLAX, _STRETCH = 0.06, 0.2
"""As shares of the growth."""


@dataclasses.dataclass(frozen=True, eq=False)
class Zoom:
    """What is remembered of a shot after one of its frames. Scales are changes of ln f."""

    reference: UInt8[np.ndarray, "height width"]
    boxes_px: Float[np.ndarray, "person 4"]
    scale: float = 0.0
    """Since the start of the shot."""
    creep: float = 0.0
    """Further growth, which may yet turn out to be a zoom."""
    at_reference: float = 0.0
    under_way: bool = False
    H_now_reference: Float[np.ndarray, "3 3"] = dataclasses.field(default_factory=lambda: np.eye(3))
    """Between pixels from the image's middle, as shares of its longer side."""
    H_step: Float[np.ndarray, "3 3"] = dataclasses.field(default_factory=lambda: np.eye(3))

    @staticmethod
    def start(pixels: UInt8[np.ndarray, "rows columns 3"], boxes_px: np.ndarray) -> "Zoom":
        image = Image.fromarray(pixels).convert("L")
        factor = _SIDE_PX / max(image.size)
        width, height = (max(round(side * factor), 2) for side in image.size)
        return Zoom(np.asarray(image.resize((width, height))), np.asarray(boxes_px) * factor)

    def after(self, pixels: UInt8[np.ndarray, "rows columns 3"], boxes_px: np.ndarray) -> "Zoom":
        new = dataclasses.replace(
            Zoom.start(pixels, boxes_px), scale=self.scale, at_reference=self.scale
        )
        if (fit := self._aligned(new)) is None:
            return new
        H, misfits_px = fit
        growth, stretch = _growth(H)
        allowed = max(abs(growth), _ONSET)
        misfit = np.quantile(misfits_px, 0.6 if self.under_way else 0.85) / (_SIDE_PX / 3)
        alike = misfit < _PARALLAX * allowed and stretch < _STRETCH * allowed
        zooms = bool(alike and (self.under_way or abs(growth) > _ONSET))
        creep = self.at_reference + growth - self.scale
        scale = self.scale + creep * (zooms and abs(creep) > _LEAST_CHANGE)
        H_step = H @ np.linalg.inv(self.H_now_reference)
        if max(abs(growth), *np.abs(H[:2, 2])) > _FARTHEST:
            going = zooms and abs(growth) > _ONSET
            return dataclasses.replace(
                new, scale=scale, at_reference=scale, under_way=going, H_step=H_step
            )
        creep *= not zooms
        return Zoom(
            self.reference, self.boxes_px, scale, creep, self.at_reference, zooms, H, H_step
        )

    def _aligned(self, new: "Zoom") -> tuple[np.ndarray, Float[np.ndarray, " tile"]] | None:
        """By inverse compositional Lucas-Kanade. Also how far each tile is then out of place."""
        height, width = self.reference.shape
        boxes_px = np.vstack([self.boxes_px, new.boxes_px])
        clear = outside(boxes_px, (height // _TILE_PX, width // _TILE_PX), _TILE_PX)
        if clear.sum() < _FEWEST_TILES:
            return None

        def samples(values: np.ndarray) -> Float[np.ndarray, "tile sample"]:
            return as_tiles(values[::2, ::2], _TILE_PX // 2)[: len(clear), : clear.shape[1]][
                clear
            ].reshape(clear.sum(), -1)

        middle = np.array([width - 1, height - 1]) / 2
        rows, columns = np.indices((height, width))
        x, y = samples(columns - middle[0]) / _SIDE_PX, samples(rows - middle[1]) / _SIDE_PX
        points, H = np.stack([x, y, np.ones_like(x)], -1), self.H_step @ self.H_now_reference
        for blur_px in _BLURS_PX:
            old, now = (
                ndimage.gaussian_filter(z.reference, blur_px, output="f4") for z in (self, new)
            )
            grey, (dy, dx) = samples(old), map(samples, np.gradient(old))
            radial = -(dx * x + dy * y)
            moves = [dx * x, dx * y, dx, dy * x, dy * y, dy, radial * x, radial * y]
            # The last two allow for a change of exposure.
            J = np.stack([*moves, grey / 255, np.ones_like(x)], -1).reshape(-1, 10).astype(float)
            light = np.zeros(2)
            for _ in range(_STEPS):
                there = points @ H.T
                xy_px = _SIDE_PX * there[..., :2] / np.maximum(there[..., 2:], 0.1) + middle
                seen = ndimage.map_coordinates(now, xy_px.T[::-1], order=1, cval=np.nan).T
                inside = np.isfinite(seen).all(-1, keepdims=True)
                error = np.where(inside, seen - grey - light[0] * grey / 255 - light[1], 0)
                spread = np.mean(error**2, -1, keepdims=True)
                weight = inside / (1 + spread / (np.median(spread) + _NOISE**2)) + 0 * x
                weighted = J.T * weight.ravel()
                step = np.linalg.solve(weighted @ J + 1e-3 * np.eye(10), weighted @ error.ravel())
                H = H @ np.linalg.inv(np.eye(3) + np.r_[step[:8], 0].reshape(3, 3) / _SIDE_PX)
                H, light = H / H[2, 2], light + step[8:]
                if np.abs(step[:8]).max() < 0.05 * blur_px:
                    break
        gradient = np.stack([dx, dy], -1)
        gradient = gradient - gradient.mean(1, keepdims=True)
        texture = gradient.mT @ gradient / x.shape[1]
        telling = inside[:, 0] & (np.trace(texture, axis1=1, axis2=2) > _NOISE**2)
        unexplained = np.var(error, -1) / (np.var(grey, -1) + 1e-6)
        if telling.sum() < _FEWEST_TILES or np.median(unexplained[telling]) > 0.25:
            return None
        pull = gradient.mT @ error[..., None] / x.shape[1]
        misfits_px = np.linalg.solve(texture + np.eye(2), pull)[telling, :, 0]
        return H, np.linalg.norm(misfits_px, axis=-1)


def _growth(H: Float[np.ndarray, "3 3"]) -> tuple[float, float]:
    """The mean of ln scale along both axes, and their difference.

    They are taken midway through a pan, the one place where it magnifies nothing.
    """
    there = H @ np.r_[-H[:2, 2] / 2, 1]
    jacobian = (H[:2, :2] - np.outer(there[:2] / there[2], H[2, :2])) / there[2]
    large, small = np.log(np.linalg.svd(jacobian, compute_uv=False) + 1e-9)
    return float(large + small) / 2, float(large - small)
