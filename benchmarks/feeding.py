"""What the host spends on an image, apart from decoding and the device's own work.

    python -m benchmarks.feeding

Every compiled program is replaced by a stand-in that gives its last answer again at once, so this
is the ceiling on any accelerator. The figure is the processor time of all threads together.
"""

import functools
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
import tyro
from PIL import Image

_SAMPLE = Path(__file__).parents[1] / "data" / "sample.jpg"
_jit = jax.jit
_replaying: list[bool] = []


def remembering_jit(function: Callable | None = None, **options: Any) -> Callable:
    """While replaying, it still hands its arguments to JAX, but to a program that does nothing."""
    if function is None:
        return functools.partial(remembering_jit, **options)
    program, answers = _jit(function, **options), {}
    if not getattr(function, "__module__", "").startswith("mp3d_jax"):
        return program
    idle = _jit(functools.wraps(function)(lambda *_, **__: None), **options)

    def call(*inputs: Any, **keywords: Any) -> Any:
        leaves = jax.tree.leaves((inputs, keywords))
        if not _replaying and any(isinstance(x, jax.core.Tracer) for x in leaves):
            return program(*inputs, **keywords)
        key = tuple(x if isinstance(x, int) else getattr(x, "shape", None) for x in leaves[-40:])
        if not _replaying or key not in answers:
            answers[key] = program(*inputs, **keywords)
        idle(*inputs, **keywords)
        return answers[key]

    return call


def main(images: int = 512, batch_sizes: tuple[int, ...] = (16, 1)) -> None:
    """The sample photo has two people. A large accelerator gets batches of 16."""
    jax.jit = remembering_jit
    import mp3d_jax
    from mp3d_jax.runtime import keep_freed_memory

    keep_freed_memory()
    print("| Image | Batch | Pixels to 2D joints | Placing, and the scene | In all |")
    for batch_size in batch_sizes:
        estimator = mp3d_jax.load(batch_size=batch_size)
        for size in (640, 360), (1920, 1080):
            pixels = np.asarray(Image.open(_SAMPLE).resize(size))
            _replaying.clear()
            seconds(estimator, [pixels] * batch_size)
            _replaying.append(True)
            seconds(estimator, [pixels] * images)
            ms = 1000 * seconds(estimator, [pixels] * images) / images
            print(
                f"| {size} | {batch_size} | {ms[0]:.2f} ms | {ms[1]:.2f} ms | {ms.sum():.2f} ms |"
            )


def seconds(estimator: Any, images: list[np.ndarray]) -> np.ndarray:
    from mp3d_jax.io.annotations.keypoints import KeypointImage

    find, size = estimator.first_pass, images[0].shape[1::-1]
    times = [time.process_time()]
    found = [people.renamed(find.skeleton, estimator.skeleton) for people in find(images, 0.25)]
    times.append(time.process_time())
    estimator.lift(
        [KeypointImage("", *size, p.joints_image, p.confidence, p.score, p.box) for p in found]
    )
    assert all(len(people) == 2 for people in found)
    return np.diff([*times, time.process_time()])


if __name__ == "__main__":
    tyro.cli(main)
