import jax
import numpy as np
import pytest

from mp3d_jax.geometry.boxes import pairwise_iou
from mp3d_jax.models.detection.nms import survivors, top_k

COUNT = 70
suppress = jax.jit(survivors, static_argnums=2)


@pytest.mark.parametrize("seed", range(4))
def test_matches_the_greedy_loop(seed):
    random = np.random.default_rng(seed)
    corners = random.uniform(0, 40, (COUNT, 2))
    boxes = np.hstack([corners, corners + random.uniform(15, 40, (COUNT, 2))]).astype("f4")
    valid, iou = random.random(COUNT) < 0.8, np.asarray(jax.jit(pairwise_iou)(boxes, boxes))
    kept = []
    for i in np.flatnonzero(valid):
        if np.all(iou[i, kept] <= 0.5):
            kept.append(i)
    assert np.flatnonzero(suppress(boxes, valid, 0.5)).tolist() == kept


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
def test_top_k_keeps_ties_in_order(backend, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    scores, index = jax.jit(lambda x: top_k(x, 4))(np.array([-np.inf, 1, 3, -np.inf, 1], "f4"))
    assert (scores.tolist(), index.tolist()) == ([3, 1, 1, -np.inf], [2, 1, 4, 0])


def test_a_chain_through_all_boxes_keeps_every_other_one():
    boxes = (np.arange(COUNT)[:, None] * [3, 0, 3, 0] + [0, 0, 10, 10]).astype("f4")
    assert suppress(boxes, np.ones(COUNT, bool), 0.5).tolist() == [True, False] * (COUNT // 2)
