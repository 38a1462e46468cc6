"""MubyNet's binary program, beside `scipy.optimize.milp` in the same run.

    python -m benchmarks.mubynet_grouping

Each random program has 32 types of limb, and up to as many candidates at each end as there are
people. Ours is timed from padded NumPy gains to a NumPy answer. The peer is timed on its solver
alone, and gets only the limbs that can gain.
"""

import itertools
import time

import jax
import numpy as np
import scipy.optimize
import tyro

from mp3d_jax.inference.batching import bucket
from mp3d_jax.models.mubynet.matching import best_matching
from mp3d_jax.models.mubynet.trees import MP3D_TREE
from tests.fixtures.programs import as_program, random_gains, total_gain


def main(programs: int = 1000, people: tuple[int, ...] = (2, 5, 10, 30)) -> None:
    """The `programs` are shared out among the numbers of `people`."""
    rng, solve = np.random.default_rng(0), jax.jit(jax.vmap(best_matching))
    print("people  programs  optimal  ours ms  milp ms  ratio")
    for most in people:
        shape, count = (len(MP3D_TREE.pairs), bucket(most, 12)), programs // len(people)
        drawn = (random_gains(rng, *shape, most) for _ in itertools.count())
        gains = list(itertools.islice((x for x in drawn if x.max() > 0), count))  # None is empty.
        arguments = list(map(as_program, gains))
        solve(gains[0]).block_until_ready()
        began = time.perf_counter()
        solutions = [np.asarray(solve(x)) for x in gains]
        between = time.perf_counter()
        optima = [-scipy.optimize.milp(**program).fun for program in arguments]
        ours, theirs = between - began, time.perf_counter() - between
        optimal = np.isclose(list(map(total_gain, gains, solutions)), optima, 0, 1e-4).sum()
        print(
            f"{most:6} {count:9} {optimal:8} {1000 * ours / count:8.2f} "
            f"{1000 * theirs / count:8.2f} {theirs / ours:6.1f}"
        )


if __name__ == "__main__":
    tyro.cli(main)
