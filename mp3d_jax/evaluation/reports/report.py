"""A source's scores on a benchmark."""

import dataclasses
import math
from typing import Any

import numpy as np
from jaxtyping import Float

from mp3d_jax.errors import Mp3dError
from mp3d_jax.evaluation.benchmarks import Benchmark
from mp3d_jax.evaluation.benchmarks.protocols import Protocol
from mp3d_jax.evaluation.benchmarks.published import ALL, PLAIN_MEAN, WEIGHTED_MEAN, Published
from mp3d_jax.evaluation.pose_table import PoseTable
from mp3d_jax.evaluation.processes import find_together
from mp3d_jax.evaluation.scoring import Scores, score
from mp3d_jax.evaluation.sources.core import Source


@dataclasses.dataclass(frozen=True, eq=False)
class Report:
    benchmark: Benchmark
    source: Source
    true: PoseTable
    found: PoseTable
    """Both over all frames, clip after clip."""
    scores: Scores
    poses: dict[str, int]
    """How many people are labelled in each row's frames."""
    metrics: dict[str, dict[str, Any]]
    """By the name of a tally, then by row or mean. NaN where there was nothing to count."""

    @property
    def published(self) -> Published | None:
        """The paper's metrics for these rows. Its means are kept only if no row is missing."""
        if (paper := self.benchmark.published) is None or self.source.from_labels:
            return None
        metrics = {}
        for name, theirs in paper.metrics.items():
            whole = set(theirs) - {PLAIN_MEAN, WEIGHTED_MEAN} <= set(self.poses)
            metrics[name] = {row: x for row, x in theirs.items() if whole or row in self.poses}
        return Published(paper.paper, metrics)

    @property
    def caption(self) -> str:
        frames = sum(map(len, self.benchmark.clips))
        data = f"{self.benchmark.data} ({frames:,} frames, {len(self.true):,} poses)"
        return f"{self.benchmark.protocol.name}. Data: {data}. Predictions: {self.source.name}."

    def as_json(self) -> dict[str, Any]:
        """A metric is a list with a value for each row, or one value if there are no rows."""
        rows, protocol = list(self.poses), self.benchmark.protocol
        flat: dict[str, Any] = {}
        for name, by_row in self.metrics.items():
            if name.startswith("curves."):
                flat[name] = by_row.get(PLAIN_MEAN, by_row[rows[0]])
            elif rows == [ALL]:
                flat[name] = by_row[ALL]
            else:
                flat[name] = [by_row[row] for row in rows]
                flat[f"plain_mean.{name}"] = by_row[PLAIN_MEAN]
                flat[f"weighted_mean.{name}"] = by_row[WEIGHTED_MEAN]
        flat["curves.thresholds"] = protocol.scale.thresholds
        document: dict[str, Any] = {
            "about": {
                "protocol": protocol.name,
                "data": str(self.benchmark.data),
                "predictions": self.source.name,
                "rows": rows,
                "poses": list(self.poses.values()),
            }
        }
        for name, values in flat.items():
            *path, last = name.split(".")
            node = document
            for key in path:
                node = node.setdefault(key, {})
            # JSON has no NaN.
            node[last] = np.where(np.isfinite(values), values, np.array(None)).tolist()
        return document


def evaluate(benchmark: Benchmark, source: Source, **padding: int) -> Report:
    """All processes must call this together, and all get the whole report.

    `padding` may set the `batch_size` and `fewest_slots` of the scoring, which change no metric.
    """

    def find(clips: Any) -> Any:
        return (_fitted(people, benchmark.protocol, source) for people in source.find(clips))

    clips = benchmark.clips
    lengths = [len(clip) for clip in clips]
    found = PoseTable.joined(find_together(find, clips), lengths)
    true = PoseTable.joined([clip.people for clip in clips], lengths)
    of_frame = np.concatenate([np.broadcast_to(clip.rows, len(clip)) for clip in clips]).tolist()
    seen = dict.fromkeys(of_frame)
    index = {name: i for i, name in enumerate(n for n in benchmark.order or seen if n in seen)}
    rows = np.array([index[name] for name in of_frame])
    scores = score(benchmark.protocol, true, found, rows, **padding)
    poses = dict(zip(index, np.bincount(rows[true.frame], None, len(index)).tolist(), strict=True))
    metrics = {name: _by_row(x, scores.counts[name], poses) for name, x in scores.totals.items()}
    if benchmark.overall:
        overall = benchmark.overall(found, {name: x[ALL] for name, x in metrics.items()})
        metrics = {name: {ALL: x} for name, x in overall.items()} | metrics
    return Report(benchmark, source, true, found, scores, poses, metrics)


def _fitted(people: PoseTable, protocol: Protocol, source: Source) -> PoseTable:
    """In the protocol's joints, if it can score them."""
    people = people.with_midpoints()
    for axes, joints in ((2, people.joints_px), (3, people.joints_mm)):
        if axes in protocol.spaces and len(people) and np.isnan(joints).all():
            raise Mp3dError(f"{source.name} gives no {axes}D joints, which {protocol.name} needs.")
    missing = [name for name in protocol.needs if name not in people.skeleton.joints]
    if missing and len(people):
        raise Mp3dError(
            f"{source.name} lacks {', '.join(missing)}, which {protocol.name} needs. "
            "Give them, or leave them out with --without if this benchmark offers it."
        )
    return people.renamed(protocol.skeleton)


def _by_row(
    totals: Float[np.ndarray, "row ..."],
    counts: Float[np.ndarray, "row ..."],
    poses: dict[str, int],
) -> dict[str, Any]:
    counted = counts.reshape(len(counts), -1)[:, 0] > 0
    values = totals / np.where(counts > 0, counts, math.nan)
    metrics = dict(zip(poses, values, strict=True))
    if list(poses) != [ALL]:
        # A row with nothing to count is passed over. One that is NaN for another reason is not.
        for name, weights in ((PLAIN_MEAN, counted), (WEIGHTED_MEAN, counted * [*poses.values()])):
            used = weights > 0
            metrics[name] = np.average(values[used], 0, weights[used]) if any(used) else values[0]
    return metrics
