"""With a stand-in detector that reads rectangles off the picture, and fails as DETR does."""

import itertools

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from mp3d_jax.inference.detections import Boxes, TooFewBoxes
from mp3d_jax.inference.person_boxes import BoxFinder
from mp3d_jax.weights.parts import DetectorConfig


class Counting(BoxFinder):
    """It finds 20 people at most, and nobody among more than `blind`."""

    def __init__(self, blind=np.inf, **config):
        self.batch_size, self._config = 2, DetectorConfig(**config)
        self.blind, self.looks = blind, 0

    def _batch(self, images):
        for image in images:
            self.looks += 1
            found = ndimage.find_objects(ndimage.label(np.asarray(image))[0])
            found = [(y, x) for y, x in found if y.stop - y.start > 60]
            found = [] if len(found) > self.blind else found[:20]
            corners = [(x.start, y.start, x.stop - 1, y.stop - 1) for y, x in found]
            yield Boxes(np.array(corners, float).reshape(-1, 4), np.full(len(found), 0.95))


def grid(rows, columns, width, height):
    """Rectangles with 10 px between them."""
    cell = np.pad(np.full((height, width), 255, np.uint8), 5)
    corners = itertools.product(
        5 + (width + 10) * np.arange(columns), 5 + (height + 10) * np.arange(rows)
    )
    return np.tile(cell, (rows, columns)), [
        [x, y, x + width - 1, y + height - 1] for x, y in corners
    ]


@pytest.mark.parametrize("blind", [np.inf, 30])
@pytest.mark.parametrize("layout", [(4, 12, 80, 200), (10, 30, 50, 110), (1, 40, 60, 400)])
def test_everyone_is_found_once_and_whole(layout, blind):
    pixels, expected = grid(*layout)
    [found] = Counting(blind)([Image.fromarray(pixels)], 0.25)
    assert sorted(found.xyxy_px.tolist()) == expected
    assert not isinstance(found, TooFewBoxes)


def test_someone_too_large_for_any_part_is_kept():
    pixels, expected = grid(4, 12, 80, 200)
    pixels = np.pad(pixels, ((0, 0), (300, 0)))
    pixels[2:800, 20:280] = 255
    [found] = Counting()([Image.fromarray(pixels)], 0.25)
    assert len(found.scores) == len(expected) + 1
    assert [20, 2, 279, 799] in found.xyxy_px.tolist()


@pytest.mark.parametrize("people", [0, 1, 12])
def test_an_ordinary_photo_costs_one_look(people):
    pixels, find = np.zeros((1080, 1920), np.uint8), Counting()
    pixels[:410, : 150 * people] = grid(1, people, 140, 400)[0]
    [found] = find([Image.fromarray(pixels)], 0.25)
    assert (len(found.scores), find.looks, type(found)) == (people, 1, Boxes)


@pytest.mark.parametrize(
    ("layout", "config"), [((3, 12, 20, 70), {}), ((4, 12, 80, 200), {"closer_look": "never"})]
)
def test_a_crowd_that_is_not_searched_to_the_end_is_marked(layout, config):
    [found] = Counting(**config)([Image.fromarray(grid(*layout)[0])], 0.25)
    assert (len(found.scores), type(found)) == (20, TooFewBoxes)
