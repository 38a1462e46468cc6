import numpy as np

from mp3d_jax.geometry.boxes import Detections
from mp3d_jax.inference.finder import upload
from mp3d_jax.inference.top_down import TopDownFinder
from tests.fixtures.tiny import tiny_top_down

PIXELS = np.random.default_rng(0).integers(0, 256, (90, 120, 3), np.uint8)
CORNERS = np.array([[5.0, 5, 45, 85], [60, 10, 70, 30], [70, 20, 110, 80], [50, 50, 60, 75]])


def test_crops_of_two_sizes_come_back_to_their_own_people():
    find, image = TopDownFinder(tiny_top_down(), batch_size=2), upload(PIXELS)
    boxes = Detections(CORNERS, np.ones(4), np.ones(4, bool))
    alone = np.concatenate(
        [find.read([image], [boxes.take([i])])[0].joints_image for i in range(4)]
    )
    orders = [0, 1, 2, 3], [], [3, 2], [1, 0, 2, 3]
    found = find.read([image] * 4, [boxes.take(order) for order in orders])
    for order, people in zip(orders, found, strict=True):
        np.testing.assert_allclose(people.joints_image, alone[order], atol=1e-3)
    assert np.ptp(alone, axis=0).min() > 0.1
