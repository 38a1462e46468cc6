"""The papers' own metrics, which a report sets beside ours where the protocol is the same."""

from collections.abc import Sequence
from typing import NamedTuple

from mp3d_jax.datasets.mupots import SEQUENCES

PLAIN_MEAN, WEIGHTED_MEAN, ALL = "plain mean", "weighted mean", "all"
ACTIONS = (
    *("Directions", "Discussion", "Eating", "Greeting", "Phoning", "Posing", "Purchases"),
    *("Sitting", "SittingDown", "Smoking", "Photo", "Waiting", "Walking", "WalkDog"),
    "WalkTogether",
)
"""Human3.6M's, in its own order."""


class Published(NamedTuple):
    paper: str
    metrics: dict[str, dict[str, float]]
    """By the name of a tally, and then by row."""


def _by_row(rows: Sequence[str], metrics: str) -> dict[str, float]:
    return dict(zip(rows, map(float, metrics.split()), strict=True))


def _by_sequence(first_ten: str, others: str) -> dict[str, float]:
    # The caption speaks of weights, but each average is the plain mean of its row.
    return _by_row((*SEQUENCES, PLAIN_MEAN), f"{first_ten} {others}")


MUPOTS_SETTINGS = {
    1: Published(
        "HG-RCNN, Table 1",
        {
            "relative_all.pck": _by_sequence(
                "85.1 67.9 73.5 76.2 74.9 52.5 65.7 63.6 56.3 77.8",
                "76.4 70.1 65.3 51.7 69.5 87.0 82.1 80.3 78.5 70.7 71.3",
            ),
            "relative_matched.pck": _by_sequence(
                "85.8 73.6 61.1 55.7 77.9 53.3 75.1 65.5 54.2 81.3",
                "82.2 71.0 70.1 67.7 69.9 90.5 85.7 86.3 85.0 91.4 74.2",
            ),
        },
    ),
    2: Published(
        "HG-RCNN, Table 2",
        {
            "relative_all.pck": _by_sequence(
                "85.2 69.2 73.1 75.6 77.7 52.1 65.1 66.0 57.7 77.6",
                "76.6 69.0 71.6 53.4 70.3 86.0 84.3 84.7 83.7 72.8 72.6",
            ),
            "relative_matched.pck": _by_sequence(
                "85.2 69.2 73.1 76.1 77.7 52.7 65.9 66.0 57.7 77.6",
                "80.5 69.1 71.6 60.6 70.3 87.1 85.1 84.7 83.7 92.1 74.3",
            ),
            "relative_all.pck_occluded": _by_sequence(
                "82.0 61.1 62.3 70.2 62.7 53.3 67.8 63.1 59.8 39.1",
                "73.1 69.3 67.4 33.7 59.0 79.1 79.0 82.5 79.7 36.2 64.0",
            ),
        },
    ),
}
HUMAN36M = Published(
    "HG-RCNN, Table 3",
    {
        # The average is not the plain mean of the row, which is 64.7.
        "relative.mpjpe_mm": _by_row(
            (*ACTIONS, WEIGHTED_MEAN),
            "52.6 61.0 58.8 61.0 69.5 58.8 57.2 76.0 93.6 63.1 79.3 63.9 51.5 71.4 53.5 65.2",
        )
    },
)
HUMAN80K = Published("MubyNet, Table 2", {"relative.mpjpe_mm": {WEIGHTED_MEAN: 58.4}})
COCO = Published(
    "HG-RCNN, Tables 6 and 7",
    {
        name: {ALL: metric}
        for name, metric in _by_row(
            [
                *("ap", "ap50", "ap75", "ap_medium", "ap_large"),
                *(f"box.ap{kind}" for kind in ("", "50", "75", "_small", "_medium", "_large")),
            ],
            "63.48 86.20 69.05 58.40 72.04 55.36 83.81 60.76 37.43 63.20 72.35",
        ).items()
    },
)
