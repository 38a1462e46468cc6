"""Labelled frames get their own pixels."""

import threading

import numpy as np
import pytest

from mp3d_jax.evaluation import clips


@pytest.mark.parametrize(
    ("name", "numbers"), [("h36m", [0, 5]), ("80k", [1, 3]), ("3dhp", [1, 2, 4])]
)
def test_each_label_gets_its_own_image(suite, name, numbers):
    clip = suite[name].clips[-1]
    images = list(clip.pixels(suite[name].data, range(len(clip))))
    assert [round(image.mean() / 20) for image in images] == numbers
    assert clip.reduction([x.shape[1::-1] for x in images], "")[0] == (10 if name == "3dhp" else 1)
    x_mm = clip.people.joints_mm[:, clip.people.skeleton.joints.index("pelvis"), 0]
    np.testing.assert_allclose(x_mm, 100 * np.array(numbers) - 300, atol=0.01)


def test_the_next_images_are_decoded_while_the_caller_works(suite, monkeypatch):
    clip, last = suite["setting 1"].clips[1], threading.Event()
    monkeypatch.setattr(clips, "_photo", lambda path: path.name in clip.files[-1] and last.set())
    images = clip.pixels(suite["setting 1"].data, range(len(clip)))
    next(images)
    assert last.wait(60)
