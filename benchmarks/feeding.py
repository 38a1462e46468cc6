"""What the host spends on an image, apart from decoding and the device's own work.

    python -m benchmarks.feeding

Every compiled program is replaced by a stand-in that gives its last answer again at once, so this
is the ceiling on any accelerator. The figure is the processor time of all threads together.
"""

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


def remembering_jit(function: Callable, **options: Any) -> Callable:
    """While replaying, it still hands its arguments to JAX, but to a program that does nothing."""
    program, idle, answers = _jit(function, **options), _jit(lambda *_, **__: None, **options), {}

    def call(*inputs: Any, **keywords: Any) -> Any:
        small = jax.tree.leaves((inputs[1:], keywords))
        if any(isinstance(x, jax.core.Tracer) for x in [*small, *jax.tree.leaves(inputs[:1])[:1]]):
            return program(*inputs, **keywords)
        key = tuple(x if isinstance(x, int) else getattr(x, "shape", None) for x in small)
        if not _replaying or key not in answers:
            answers[key] = program(*inputs, **keywords)
        idle(*inputs, **keywords)
        return answers[key]

    return call


def main(images: int = 512, batch_sizes: tuple[int, ...] = (1, 8)) -> None:
    """The sample photo has two people."""
    jax.jit = lambda f=None, **kw: (
        remembering_jit(f, **kw)
        if f and f.__module__.startswith("mp3d")
        else _jit(f, **kw)
        if f
        else _jit(**kw)
    )
    import mp3d_jax
    from mp3d_jax.runtime import keep_freed_memory

    keep_freed_memory()
    for batch_size in batch_sizes:
        estimator = mp3d_jax.load(batch_size=batch_size)
        for size in (640, 360), (1920, 1080):
            pixels = np.asarray(Image.open(_SAMPLE).resize(size))
            _replaying.clear()
            list(estimator.first_pass([pixels] * batch_size, 0.25))
            _replaying.append(True)
            began = time.process_time()
            people = sum(map(len, estimator.first_pass([pixels] * images, 0.25)))
            each_ms = 1000 * (time.process_time() - began) / images
            print(
                f"{size[0]}x{size[1]}, batch {batch_size}, {people / images:g} people: {each_ms:.2f} ms"
            )


if __name__ == "__main__":
    tyro.cli(main)
