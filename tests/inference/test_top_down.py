import numpy as np
from flax import nnx

from mp3d_jax.inference.detections import Boxes
from mp3d_jax.inference.person_boxes import BoxFinder
from mp3d_jax.inference.top_down import TopDown
from mp3d_jax.models.backbones.dinov2 import Dinov2Config
from mp3d_jax.models.keypoints.crop_network import CropNetwork, CropNetworkConfig

CONFIG = CropNetworkConfig(
    trunk=Dinov2Config(width=12, depth=1, heads=1, position_grid=4),
    taps=(0,),
    channels=(4,),
    crop_size_px=(42, 56),
    small_crop_size_px=(28, 42),
    small_box_px=30,
)
PIXELS = np.random.default_rng(0).integers(0, 256, (90, 120, 3), np.uint8)
CORNERS = np.array([[5.0, 5, 45, 85], [60, 10, 70, 30], [70, 20, 110, 80], [50, 50, 60, 75]])


def top_down():
    finder = BoxFinder.__new__(BoxFinder)
    finder.batch_size = 1
    return TopDown(finder, CropNetwork(CONFIG, dtype=np.float32, rngs=nnx.Rngs(0)))


def boxed(rows):
    return PIXELS, Boxes(CORNERS[rows], np.ones(len(CORNERS))[rows])


def test_crops_of_two_sizes_come_back_to_their_own_people():
    find = top_down()
    alone = [next(find.in_boxes([boxed([i])])).xy_px[0] for i in range(4)]
    orders = [0, 1, 2, 3], [3, 2], [1, 0, 2, 3]
    for order, people in zip(orders, find.in_boxes(map(boxed, orders)), strict=True):
        np.testing.assert_allclose(people.joints_image, [alone[i] for i in order], atol=1e-3)


def test_a_lone_crop_does_not_wait_through_a_whole_empty_clip():
    images = iter([boxed([0]), *[boxed([])] * 500])
    assert len(next(top_down().in_boxes(images))) == 1
    assert len(list(images)) > 400
