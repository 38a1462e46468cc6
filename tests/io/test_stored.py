import copy
import gc
import pickle
import tempfile
import weakref

import numpy as np
import pytest

from mp3d_jax.io.stored import mapped, runs, stored
from mp3d_jax.scene import Camera, Frame

CAMERA = Camera(4, 3, 5.0, 5.0, 1.5, 1.0, "given", 0.0)


@pytest.fixture(autouse=True)
def short_memory(monkeypatch):
    monkeypatch.setattr("mp3d_jax.io.stored.MOST_IN_MEMORY", 8)


@pytest.mark.parametrize("count", [0, 8, 9, 300])
def test_it_reads_like_a_tuple(count):
    ours, theirs = stored(range(count)), tuple(range(count))
    assert (len(ours), bool(ours), tuple(ours)) == (count, bool(count), theirs)
    for cut in slice(3, None), slice(None, None, -7), slice(-5, 900), slice(4, 2):
        assert tuple(ours[cut][1:]) == theirs[cut][1:]
    assert [ours[i] for i in np.arange(-count, count)] == [*theirs, *theirs]
    assert theirs + ours + ours == 3 * theirs
    assert pickle.loads(pickle.dumps(ours)) == copy.deepcopy(ours) == theirs
    assert list(mapped(pow, ours, ours)) == [i**i for i in theirs]
    assert [tuple(run) for run in runs(ours, lambda i, _: i % 7 > 0)] == [
        theirs[i : i + 7] for i in theirs[::7]
    ]
    with pytest.raises(IndexError):
        ours[count]


def test_only_the_frames_in_use_are_in_memory_and_they_stay_themselves():
    pixels = np.zeros((3, 4, 3), np.uint8)
    frames = stored(Frame("a", i, None, CAMERA, (), pixels) for i in range(1000))
    held, every = frames[40], [weakref.ref(frame) for frame in frames]
    gc.collect()
    assert sum(frame() is not None for frame in every) < 150
    assert frames.index(held) == 40
    assert frames[7].pixels is pixels


def test_without_a_disk_everything_stays_in_memory(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    assert list(stored(range(100))) == list(range(100))
