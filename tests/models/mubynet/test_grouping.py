import jax
import numpy as np
import pytest
import scipy.optimize

from mp3d_jax.errors import Mp3dError
from mp3d_jax.models.mubynet.grouping import group
from mp3d_jax.models.mubynet.matching import best_matching
from mp3d_jax.models.mubynet.peaks import find_peaks
from mp3d_jax.models.mubynet.trees import H36M_TREE, MP3D_TREE, Tree
from tests.fixtures.programs import as_program, random_gains, total_gain


def test_a_thousand_random_programs_reach_the_optimum_of_milp():
    rng = np.random.default_rng(0)
    programs = np.array([random_gains(rng, 3, 8, most=rng.integers(4, 9)) for _ in range(1000)])
    solutions = np.asarray(jax.jit(jax.vmap(jax.vmap(best_matching)))(programs))
    for gains, partners in zip(programs, solutions, strict=True):
        best = -scipy.optimize.milp(**as_program(gains)).fun if np.any(gains > 0) else 0
        assert total_gain(gains, partners) == pytest.approx(best, abs=1e-5)


def test_matching_beats_the_greedy_choice_and_leaves_what_gains_nothing():
    gains = np.array([[0.9, 0.8, 0], [0.7, 0.1, 0], [0, np.nan, -1], [0.6, 0, 0]], "f4")
    assert jax.jit(best_matching)(gains).tolist() == [1, 0, -1, -1]


def grouped(tree, owners):
    """`owners` is [scene, joint, slot]: whose each candidate is, or -1. Scores are perfect."""
    first, second = owners[:, tree.pairs[:, 0], :, None], owners[:, tree.pairs[:, 1], None, :]
    gains = np.where((first == second) & (first >= 0), 0.7, -0.3).astype("f4")
    heat = np.where(owners >= 0, 0.9 - 0.1 * owners, 0).astype("f4")
    members, total = jax.jit(jax.vmap(lambda *x: group(*x, tree.pairs, 3)))(gains, heat)
    whose = np.take_along_axis(owners.swapaxes(1, 2), np.asarray(members), axis=1)
    return np.where(members >= 0, whose, -1), np.asarray(total)


@pytest.mark.parametrize("tree", [MP3D_TREE, H36M_TREE])
def test_people_stay_whole_whichever_joint_is_hidden_and_a_stray_limb_goes(tree):
    joints, rng = len(tree.joints), np.random.default_rng(0)
    assert len(tree.limbs) == joints - 1
    truth = np.tile([0, 1, -1], (joints, joints, 1))
    truth[np.arange(joints), np.arange(joints), 1] = -1
    with_stray = truth.copy()
    with_stray[:, tree.pairs[4], 2] = 2
    people, total = grouped(tree, rng.permuted(with_stray, axis=2))
    assert total.tolist() == [2] * joints
    np.testing.assert_array_equal(people, truth.swapaxes(1, 2))


def test_a_bridge_never_gives_someone_a_joint_twice():
    gains, heat = np.zeros((3, 2, 2), "f4"), np.array([[0.9, 0.5]] * 3, "f4")
    gains[:2] = np.eye(2)
    gains[2] = 1 - np.eye(2)
    pairs = np.array([[0, 1], [1, 2], [0, 2]])
    members, _ = jax.jit(lambda *x: group(*x, pairs, 2))(gains, heat)
    assert members.tolist() == [[0, 0, 0], [1, 1, 1]]


def test_peaks_lie_between_cells_also_at_the_edge_and_a_plateau_gives_one():
    y, x = np.mgrid[:9, :12]
    centres, heights = np.array([(3.3, 4.4), (10.8, -0.3), (8, 7)]), (0.9, 0.6, 0.04)
    bumps = [
        height * np.exp(-((x - cx) ** 2 + (y - cy) ** 2) / 2)
        for (cx, cy), height in zip(centres, heights, strict=True)
    ]
    heat = np.dstack([np.max(bumps, axis=0), 0.5 * ((x // 2 == 2) & (y // 2 == 1))]).astype("f4")
    peaks = jax.jit(find_peaks, static_argnums=(1, 2))(heat, 4, 0.05)
    assert peaks.valid.sum(axis=1).tolist() == [2, 1]
    np.testing.assert_allclose(peaks.xy_cells[0, :2], centres[:2], atol=1e-3)
    np.testing.assert_allclose(peaks.xy_cells[1, 0], (4.5, 2.5), atol=1e-3)


def test_a_tree_with_a_misspelt_joint_is_refused():
    with pytest.raises(Mp3dError, match="no pose joint nek"):
        Tree(("pelvis", "neck"), (("pelvis", "nek"),))
