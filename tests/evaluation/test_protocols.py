"""Each protocol against cases worked on paper, and MuPoTS against its MATLAB script."""

import json

import numpy as np
import pytest
from scipy.spatial import procrustes
from scipy.spatial.transform import Rotation

from mp3d_jax.datasets.mupots import read_sequence
from mp3d_jax.evaluation import benchmarks
from mp3d_jax.evaluation.command import main
from tests.evaluation.sets import INTRINSICS, changed, rows_of

SETTINGS = ["setting 1", "setting 2"]
BY_POSE_ERROR = ["h36m", "80k", "3dhp", "panoptic"]


def means(benchmark, change=lambda people: people):
    document = changed(benchmark, change).as_json()
    return document.get("plain_mean", document)


def near(value):
    return pytest.approx(value, abs=0.01)


def moved(offset, joints=slice(None), field="joints_mm"):
    def change(people):
        values = getattr(people, field).copy()
        chosen = joints if isinstance(joints, slice) else people.skeleton.indices(*joints)
        values[:, chosen] += offset
        return people.replace(**{field: values})

    return change


def about_pelvis(matrix):
    def change(people):
        pelvis = people.joints_mm[:, people.skeleton.indices("pelvis")]
        return people.replace(joints_mm=(people.joints_mm - pelvis) @ matrix.T + pelvis)

    return change


def without_the_first(people):
    return rows_of(people, slice(1, None))


@pytest.mark.parametrize("name", SETTINGS)
def test_mupots_labels_score_perfectly_in_any_order_and_at_any_size(suite, name):
    def change(people):
        return about_pelvis(1.3 * np.eye(3))(rows_of(people, np.arange(len(people)) ^ 1))

    metrics = means(suite[name], change)
    perfect = {"pck": 100, "auc": 100 * 30 / 31, "pck_occluded": 100, "pck_visible": 100}
    for mode in ("relative", "absolute"):
        assert metrics[f"{mode}_all"] == near(perfect)
        assert metrics[f"{mode}_matched"] == near(perfect | {"mpjpe_mm": 0})
    extras = {"found": 100, "false": 0, "depth_error_mm": 0, "depth_order": 100, "focal_error": 0}
    assert metrics["people"] == near(extras)


@pytest.mark.parametrize("name", SETTINGS)
@pytest.mark.parametrize(("mm", "pck", "auc"), [(102, 100, 100 * 10 / 31), (500, 0, 0)])
def test_depth_counts_only_in_the_absolute_score(suite, name, mm, pck, auc):
    metrics = means(suite[name], moved([0, 0, mm]))
    assert metrics["relative_all"]["pck"] == 100
    assert (metrics["absolute_all"]["pck"], metrics["absolute_all"]["auc"]) == near((pck, auc))
    assert metrics["absolute_matched"]["mpjpe_mm"] == near(mm)
    assert metrics["people"]["depth_error_mm"] == near(mm)


@pytest.mark.parametrize("name", SETTINGS)
def test_a_missed_person_counts_only_among_all_and_the_means_differ(suite, name):
    document = changed(suite[name], without_the_first).as_json()
    assert document["about"]["poses"] == [4, 10]
    assert document["relative_all"]["pck"] == document["people"]["found"] == [75, 90]
    assert document["relative_matched"]["pck"] == [100, 100]
    assert document["plain_mean"]["relative_all"]["pck"] == 82.5
    assert document["weighted_mean"]["relative_all"]["pck"] == near(100 * 12 / 14)
    nobody = means(suite[name], lambda people: rows_of(people, slice(0)))
    assert (nobody["relative_all"]["pck"], nobody["relative_matched"]["pck"]) == (0, None)


def test_forearms_turned_about_fail_the_wrists_of_which_half_are_hidden(suite):
    def change(people):
        mm = people.joints_mm.copy()
        mm[:, [4, 7]] = 2 * mm[:, [3, 6]] - mm[:, [4, 7]]
        return people.replace(joints_mm=mm)

    metrics = means(suite["setting 1"], change)
    relative = metrics["relative_matched"]
    assert (relative["pck"], relative["pck_occluded"]) == near((100 * 12 / 14, 0))
    assert relative["pck_visible"] == near(100 * 24 / 26)
    assert relative["mpjpe_mm"] == near(2 * 2 * np.linalg.norm([10, 230, 70]) / 14)
    assert metrics["upper_body"]["pck"] == 75


@pytest.mark.parametrize(("px", "first"), [(39, 100), (300, 0)])
def test_only_setting_1_looks_at_the_image(suite, px, first):
    shift = moved([px, px], field="joints_px")
    assert [means(suite[s], shift)["relative_all"]["pck"] for s in SETTINGS] == [first, 100]


def test_the_metrics_that_the_script_leaves_out(suite):
    def change(people):
        """Everyone twice, 10% too long a lens, and the nearer of each pair 2 m further."""
        mm = people.joints_mm.copy()
        mm[::2, :, 2] += 2000
        people = people.replace(joints_mm=mm, focal_px=1.1 * people.focal_px)
        return rows_of(people, np.repeat(np.arange(len(people)), 2))

    metrics = means(suite["setting 1"], change)
    assert metrics["relative_all"]["pck"] == 100
    extras = {"found": 100, "false": 50, "depth_error_mm": 1e3, "depth_order": 0, "focal_error": 10}
    assert metrics["people"] == near(extras)


@pytest.mark.parametrize("name", BY_POSE_ERROR)
def test_labels_have_no_error_wherever_they_stand(suite, name):
    metrics = means(suite[name], moved([300, 0, 400]))
    assert (metrics["relative"]["mpjpe_mm"], metrics["aligned"]["mpjpe_mm"]) == near((0, 0))
    assert (metrics["people"]["found"], metrics["people"]["depth_error_mm"]) == near((100, 400))


@pytest.mark.parametrize(
    ("name", "joints"), [("h36m", 17), ("80k", 17), ("3dhp", 17), ("panoptic", 14.5)]
)
def test_one_wrong_joint_is_averaged_over_the_labelled_ones(suite, name, joints):
    metrics = means(suite[name], moved([0, 170, 0], ["right_knee"]))
    assert metrics["relative"]["mpjpe_mm"] == near(170 / joints)
    if name == "3dhp":
        assert metrics["relative"]["pck"] == near(100 * 13 / 14)
        assert metrics["relative"]["auc"] == near(100 * 13 / 14 * 30 / 31)


@pytest.mark.parametrize("name", BY_POSE_ERROR)
def test_alignment_undoes_a_turn_and_a_scale(suite, name):
    turn = Rotation.from_euler("z", 20, degrees=True).as_matrix()
    metrics = means(suite[name], about_pelvis(1.1 * turn))
    assert metrics["aligned"]["mpjpe_mm"] == near(0)
    # By the law of cosines across the axis, and the scale alone along it.
    people = [clip.people.renamed(suite[name].protocol.skeleton) for clip in suite[name].clips]
    mm = np.concatenate(
        [p.joints_mm - p.joints_mm[:, p.skeleton.indices("pelvis")] for p in people]
    )
    across = 1 + 1.1**2 - 2 * 1.1 * np.cos(np.radians(20))
    expected = np.nanmean(np.sqrt(mm**2 @ [across, across, 0.1**2]))
    assert metrics["relative"]["mpjpe_mm"] == near(expected)


def test_alignment_agrees_with_scipy_but_never_mirrors(suite):
    noise = np.random.default_rng(0).normal(0, 20, (17, 3))
    report = changed(suite["h36m"], moved(noise))
    errors = []
    for true in report.true.joints_mm:
        unit, fitted, _ = procrustes(true, true + noise)
        errors.append(np.linalg.norm(fitted - unit, axis=1) * np.linalg.norm(true - true.mean(0)))
    assert report.metrics["aligned.mpjpe_mm"]["Walking"] == near(np.mean(errors))
    assert means(suite["h36m"], about_pelvis(np.diag([-1.0, 1, 1])))["aligned"]["mpjpe_mm"] > 30


@pytest.mark.parametrize(("name", "found"), [("h36m", 50), ("80k", 50), ("3dhp", 200 / 3)])
def test_a_missed_frame_is_shown_and_adds_no_error(suite, name, found):
    metrics = means(suite[name], without_the_first)
    assert (metrics["people"]["found"], metrics["relative"]["mpjpe_mm"]) == near((found, 0))
    assert name != "3dhp" or metrics["relative"]["pck"] == near(found)


def test_a_bystander_is_not_taken_for_the_subject(suite):
    def change(people):
        both = rows_of(people, np.repeat(np.arange(len(people)), 2))
        both.joints_px[::2] += 200
        both.joints_mm[::2, 5] += 500
        return both

    metrics = means(suite["h36m"], change)
    assert (metrics["relative"]["mpjpe_mm"], metrics["people"]["false"]) == near((0, 50))


def test_on_panoptic_a_missed_person_borrows_the_nearest_pose(suite):
    report = changed(suite["panoptic"], lambda people: rows_of(people, slice(1, None, 2)))
    assert report.poses == {"Mafia": 12, "Pizza": 12}
    mm = report.true.joints_mm[:, :15] - report.true.joints_mm[:, 2:3]
    errors = np.linalg.norm(mm[::2] - mm[1::2], axis=-1)
    assert report.metrics["relative.mpjpe_mm"]["plain mean"] == near(np.nanmean(errors) * 14 / 29)
    assert report.metrics["people.found"]["plain mean"] == 50


def test_3dhp_scores_universal_poses_of_valid_frames_by_activity(test_sets):
    benchmark = benchmarks.mpi_inf_3dhp(test_sets / "3dhp", ["TS5"], by_activity=True)
    np.testing.assert_allclose(benchmark.clips[0].intrinsics, INTRINSICS)
    report = changed(benchmark)
    assert list(report.poses.items()) == [("Exercising", 1), ("Sports", 2)]
    assert np.ptp(report.true.joints_mm[0, :, 1]) == near(0.9 * 1640)


@pytest.mark.parametrize(("px", "wrist", "tenth"), [(2, 100, 27), (14, 100, 25), (16, 50, 25)])
def test_pckh_accepts_half_a_head(suite, px, wrist, tenth):
    """27 joints are labelled and scored. The pelvis and thorax are not."""
    metrics = means(suite["mpii"], moved([px, 0], ["left_wrist", "pelvis", "thorax"], "joints_px"))
    assert (metrics["wrist"], metrics["head"], metrics["ankle"]) == (wrist, 100, 100)
    assert metrics["pckh"] == near(100 if wrist == 100 else 100 * 25 / 27)
    assert metrics["pckh_tenth"] == near(100 * tenth / 27)


def test_pckh_counts_a_missed_person_and_averages_the_two_sides(suite):
    metrics = means(suite["mpii"], without_the_first)
    assert (metrics["pckh"], metrics["ankle"]) == near((100 * 14 / 27, (100 + 50) / 2))


@pytest.mark.parametrize(("found", "expected"), [(2, 100), (1, 100 * 51 / 101), (0, 0)])
def test_coco_ap_is_the_share_of_people_found_exactly(suite, found, expected):
    metrics = means(suite["coco"], lambda people: rows_of(people, slice(found)))
    assert (metrics["ap"], metrics["box"]["ap"]) == near((expected, expected))


def test_shifts_pass_some_of_cocos_ten_thresholds(suite):
    def change(people):
        """An OKS of 12/17 passes five, and an IoU of 0.82 seven."""
        boxes = people.box_xyxy_px.copy()
        boxes[:, 3] -= 0.18 * (boxes[:, 3] - boxes[:, 1])
        return moved([500, 0], slice(5), "joints_px")(people).replace(box_xyxy_px=boxes)

    metrics = means(suite["coco"], change)
    assert (metrics["ap"], metrics["box"]["ap"]) == near((50, 70))


def test_every_metric_agrees_with_the_matlab_script(shared_data, tmp_path):
    data, case = (shared_data / "mupots" / name for name in ("MultiPersonTestSet", "scoring_case"))
    main(f"mupots --data {data} --predictions {case} --json {tmp_path}/out.json".split())
    ours = json.loads((tmp_path / "out.json").read_text())
    for variant, measures in json.loads((case / "expected.json").read_text()).items():
        assert set(ours[variant]) == set(measures)
        for measure, values in measures.items():
            np.testing.assert_allclose(ours[variant][measure], values, atol=0.01)
    fitted = json.loads((data.parent / "intrinsics.json").read_text())["TS7"]
    np.testing.assert_allclose(
        read_sequence(data, "TS7").intrinsics(), [*fitted.values()], atol=0.5
    )


def test_real_panoptic_labels_score_perfectly(shared_data):
    report = changed(benchmarks.panoptic(shared_data / "panoptic", ["160906_band1"]))
    assert report.poses["Band"] >= 40
    assert report.metrics["relative.mpjpe_mm"]["Band"] == 0
