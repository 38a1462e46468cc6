"""The test sets. To add one, write its function in `catalog` and its rules in `protocols`."""

from mp3d_jax.evaluation.benchmarks.catalog import (
    Benchmark,
    coco,
    human36m,
    human80k,
    mpi_inf_3dhp,
    mpii,
    mupots,
    panoptic,
)

__all__ = [
    "Benchmark",
    "coco",
    "human36m",
    "human80k",
    "mpi_inf_3dhp",
    "mpii",
    "mupots",
    "panoptic",
]
