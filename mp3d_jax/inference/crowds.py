"""Searching a crowd in parts, since the detector can tell only so many people apart at once.

COCO's photos have at most 13 people labelled one by one. From about 15 on, DETR's boxes slip off
their people, and their scores fall. Rows of people who look alike may give no person at all.
"""

import itertools
from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Float
from PIL import Image

from mp3d_jax.inference.detections import Boxes
from mp3d_jax.inference.tiles import Region, cut_off, iou

Look = Callable[[Sequence[Image.Image]], list[Boxes]]
"""All of the detector's candidates in each view, however weak."""
Extent = Float[np.ndarray, "2"]

_FULL = {56: 18, 28: 30}
"""The sum of scores that fills a view, for boxes of at least so many pixels."""
_TRACES, _SEVERAL = 7, 3
"""Sums of scores: in a view with nobody sure, and then in its middle."""
_SURE = 0.9
_PROBE_SHARE = 0.3
_PATTERN_PX, _PATTERN_CORRELATION = 320, 0.3
_OVERLAP = 1.2
"""Of neighbouring parts, in people."""
_SHORTEST_PX = 400
"""A view with no longer side is not split: its parts would be too blurred."""
_MOST_SPLITS = 4
_SAME_IOU = 0.4


def is_full(candidates: Boxes) -> bool:
    sides_px = candidates.longer_side_px
    return any(candidates.scores[sides_px >= px].sum() >= full for px, full in _FULL.items())


def person_size_px(view: Image.Image, candidates: Boxes, look: Look) -> Extent | None:
    """Of the crowd that `view` shows, or None if it shows none."""
    if is_full(candidates):
        return _usual_size_px(candidates)
    if not _may_be_blinded(view, candidates):
        return None
    size = np.array(view.size)
    # A panorama's people may fill its whole height.
    extent = np.clip(_PROBE_SHARE * size, size.max() / 6, size)
    [middle] = look([view.crop(tuple(np.r_[size - extent, size + extent] / 2))])
    return _usual_size_px(middle) if middle.scores.sum() >= _SEVERAL else None


def in_parts(
    view: Image.Image, candidates: Boxes, person_px: Extent, look: Look, splits: int = _MOST_SPLITS
) -> tuple[Boxes, bool]:
    """The people of a crowded view, and whether some part of it was still too full."""
    regions = _parts(view.size, person_px)
    if not splits or max(view.size) < _SHORTEST_PX or len(regions) == 1:
        return candidates, True
    parts, cut_short = [view.crop(region) for region in regions], False
    closer = []
    for region, part, boxes in zip(regions, parts, look(parts), strict=True):
        if is_full(boxes) or _may_be_blinded(part, boxes):
            own_px = _usual_size_px(boxes) if is_full(boxes) else person_px
            boxes, too_full = in_parts(part, boxes, own_px, look, splits - 1)
            cut_short |= too_full
        closer.append(Boxes(boxes.xyxy_px + np.tile(region[:2], 2), boxes.scores))
    return _merged(candidates, closer, regions, view.size), cut_short


def _may_be_blinded(view: Image.Image, candidates: Boxes) -> bool:
    """Nobody is found for sure, yet there are traces of many, or something stands in rows."""
    if max(view.size) < _SHORTEST_PX or candidates.scores.max(initial=0) > _SURE:
        return False
    return bool(candidates.scores.sum() >= _TRACES) or _repeats(view)


def _repeats(view: Image.Image) -> bool:
    """Whether the picture's upright edges meet themselves again when it is shifted sideways."""
    small = view.resize((_PATTERN_PX, _PATTERN_PX // 4), Image.Resampling.BOX, reducing_gap=2)
    edges = np.diff(np.asarray(small.convert("L"), float))
    power = np.sum(np.abs(np.fft.rfft(edges, 2 * _PATTERN_PX)) ** 2, axis=0)
    by_shift = np.fft.irfft(power)[:_PATTERN_PX]
    # The added term is one grey level in each pixel, so that a smooth gradient is no pattern.
    return bool(by_shift[5:].max() > _PATTERN_CORRELATION * (by_shift[0] + edges.size))


def _usual_size_px(candidates: Boxes) -> Extent:
    sizes_px = candidates.xyxy_px[:, 2:] - candidates.xyxy_px[:, :2]
    return np.quantile(sizes_px, 0.6, axis=0, weights=candidates.scores, method="inverted_cdf")


def _parts(size_px: tuple[int, int], person_px: Extent) -> list[Region]:
    """Halves along each side that has room for them, so a single row is split only sideways."""
    spans = []
    for side, overlap in zip(size_px, _OVERLAP * person_px, strict=True):
        half = int(side + max(overlap, 0.1 * side)) // 2 + 1
        spans.append([(0, half), (side - half, side)] if overlap < side / 2 else [(0, side)])
    return [(x0, y0, x1, y1) for (x0, x1), (y0, y1) in itertools.product(*spans)]


def _merged(
    whole: Boxes, closer: Sequence[Boxes], regions: Sequence[Region], size_px: tuple[int, int]
) -> Boxes:
    """Each person from a part that shows all of them, or else from the whole view."""
    fits = np.any([~cut_off(whole.xyxy_px, region, size_px) for region in regions], axis=0)
    sources = [
        boxes.where(~cut_off(boxes.xyxy_px, region, size_px))
        for boxes, region in zip(closer, regions, strict=True)
    ]
    sources.append(whole.where(~fits | (whole.scores > _SURE)))
    boxes = Boxes(*map(np.concatenate, zip(*sources, strict=True)))
    source = np.repeat(np.arange(len(sources)), [len(own.scores) for own in sources])
    # Within one view, boxes that overlap are different people. The whole view's are the worst.
    rank = np.where(source < len(regions), boxes.scores, np.minimum(boxes.scores, 0.6))
    kept = np.zeros(len(rank), bool)
    for i in np.argsort(-rank, kind="stable"):
        rivals = boxes.xyxy_px[kept & (source != source[i])]
        kept[i] = not np.any(iou(boxes.xyxy_px[i, None], rivals) > _SAME_IOU)
    return boxes.where(kept)
