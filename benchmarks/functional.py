"""The pure function against `predict`, and its gradients against finite differences.

python -m benchmarks.functional coco/dev --every 3
"""

import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import tyro
from PIL import Image

import mp3d_jax
from mp3d_jax import functional
from mp3d_jax.placement import Estimate, Term
from mp3d_jax.runtime import keep_freed_memory

_SAMPLE = Path(__file__).parents[1] / "data" / "sample.jpg"


def main(
    photos: Path | None = None,
    /,
    every: int = 1,
    sizes: int = 3,
    gradients: bool = True,
    model: str = "default",
) -> None:
    """Takes the photos of the `sizes` commonest sizes, since the function compiles for each."""
    keep_freed_memory()
    if photos:
        agreement(sorted(photos.glob("*.jpg")), every, sizes, model)
    if gradients:
        derivatives(model)


def agreement(paths: list[Path], every: int, sizes: int, name: str) -> None:
    shapes = [Image.open(path).size for path in paths]
    common = sorted(set(shapes), key=shapes.count, reverse=True)[:sizes]
    chosen = [path for path, shape in zip(paths, shapes, strict=True) if shape in common][::every]
    images = [np.asarray(Image.open(path).convert("RGB")) for path in chosen]
    model, estimator = functional.load(name, max_people=32), mp3d_jax.load(name)
    finder, tiled = estimator.first_pass, set()
    look_at = finder.look_at
    finder.look_at = lambda image, tiles: tiled.add(image.pixels.tobytes()) or look_at(image, tiles)
    frames, pelvis = estimator.predict(images).frames, model.joints.index("pelvis")
    agree, seconds = [], []
    for image, frame in zip(images, frames, strict=True):
        if image.tobytes() in tiled:
            continue
        began = time.perf_counter()
        people = jax.device_get(model.apply(model.params, image))
        seconds.append(time.perf_counter() - began)
        people = people.take(people.valid)
        for person in frame.people:
            gaps_px = np.linalg.norm(people.joints_image - person.joints_image, axis=-1)
            depths = people.joints_camera[:, pelvis, 2] / person.joints_camera[pelvis, 2]
            agree.append(np.any((gaps_px.max(axis=-1, initial=0) < 1) & (abs(depths - 1) < 0.02)))
        agree += [False] * (len(people) - len(frame.people))
    print(f"{len(seconds)} photos, and {len(tiled)} left out for their tiles; {len(agree)} people")
    print(f"Every joint within 1 px, and depth within 2%: {np.mean(agree):.1%}")
    print(f"The function takes {np.median(seconds):.2f} s for the median photo")


def apart(estimate: Estimate, metres: jax.Array) -> jax.Array:
    return (estimate.translation[1, 2] - estimate.translation[0, 2] - metres) / 0.3


def derivatives(name: str) -> None:
    """In float32, of the two people's mean depth on the sample photo."""
    model = functional.load(name, max_people=2, dtype=jnp.float32)
    image = np.asarray(Image.open(_SAMPLE).resize((640, 360)), np.float32)

    def depth(params: dict, image: jax.Array, focal: jax.Array, metres: jax.Array) -> jax.Array:
        people = model.apply(params, image, focal, [Term(apart, {"metres": metres})])
        return jnp.mean(people.joints_camera[..., 2] * jnp.array([[1.5], [0.5]]))

    inputs = [image, np.float32(550), np.float32(2)]
    both = jax.jit(jax.value_and_grad(depth, (1, 2, 3)))
    gradients = jax.device_get(both(model.params, *inputs)[1])
    # The pixels move along their own gradient, by a hundredth of a grey level at most.
    steps = 0.01 * gradients[0] / abs(gradients[0]).max(), np.float32(2), np.float32(0.05)
    for i, (what, step) in enumerate(zip(("the pixels", "focal", "a term"), steps, strict=True)):
        after, before = (
            both(model.params, *(x + sign * step if j == i else x for j, x in enumerate(inputs)))[0]
            for sign in (1, -1)
        )
        ours = np.sum(gradients[i] * step)
        print(f"To {what}: gradient {ours:.6f} m, finite difference {(after - before) / 2:.6f} m")


if __name__ == "__main__":
    tyro.cli(main)
