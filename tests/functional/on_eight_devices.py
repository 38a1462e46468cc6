"""Run by test_model.py, in a process that has eight simulated devices."""

import collections

import jax
import numpy as np

from mp3d_jax.inference.finder import upload
from mp3d_jax.inference.top_down import TopDownFinder
from tests.fixtures.tiny import smooth_images, tiny_model, tiny_top_down

model, images = tiny_model(), smooth_images(16).astype(np.uint8)
mesh = jax.make_mesh((8,), ("batch",))
people = jax.jit(model.apply)(
    model.params, jax.device_put(images, jax.NamedSharding(mesh, jax.P("batch"))), 100.0
)
assert [len(shard.data) for shard in people.joints_camera.addressable_shards] == [2] * 8
for start in 0, 14:
    alone = model.apply(model.params, images[start : start + 2], 100.0)
    assert alone.valid.any()
    np.testing.assert_allclose(
        np.asarray(people.joints_camera)[start : start + 2], alone.joints_camera, atol=1e-3
    )

find, shares = TopDownFinder(tiny_top_down(), batch_size=1), collections.Counter()
detect = find._detect


def counted(*inputs):
    found = detect(*inputs)
    shares.update(found.scores.devices())
    return found


find._detect = counted
together = list(find(images, 0.0))
assert len(shares) == 8, shares
for image, theirs in zip(images, together, strict=True):
    [alone] = find.find([upload(image)], 0.0)
    np.testing.assert_allclose(theirs.joints_image, alone.joints_image, atol=1e-3)
