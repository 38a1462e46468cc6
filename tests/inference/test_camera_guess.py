"""The shipped camera network, on people drawn on paper."""

import json

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from mp3d_jax.geometry.cameras import focal_from_fov
from mp3d_jax.inference.estimator import Estimator
from mp3d_jax.weights.folder import ModelFolder, read_folder
from tests.fixtures.people import in_camera, keypoint_file


def filmed(fov_deg, pitch_deg=20, frames=12):
    """Three people who turn and wander, 5 m from a camera that looks down at them."""
    focal, random = focal_from_fov(fov_deg, 1280, 720), np.random.default_rng(0)
    tilt = Rotation.from_euler("x", pitch_deg, degrees=True)
    shot = [
        [
            tilt.apply(in_camera(x, z + 0.1 * t, 30 * t + 100 * x) + np.array([0, 1.2, 0]))
            + random.normal(0, 0.005, (22, 3))
            for x, z in ((-1.4, 4.2), (0.1, 5.5), (1.5, 4.6))
        ]
        for t in range(frames)
    ]
    return keypoint_file(shot, (focal, focal, 639.5, 359.5)), focal


@pytest.mark.parametrize("fov_deg", [42.0, 95.0])
def test_a_clip_tells_a_wide_lens_from_a_long_one(estimator, tmp_path, fov_deg):
    keypoints, focal = filmed(fov_deg)
    (tmp_path / "k.json").write_text(json.dumps(keypoints))
    camera = estimator.lift(tmp_path / "k.json", sequence=True).frames[0].camera
    error = abs(np.log(camera.fx / focal))
    assert camera.focal_source == "estimated"
    assert error < 0.5 * abs(np.log(focal_from_fov(60.0, 1280, 720) / focal))
    assert error < 3 * camera.focal_sd / camera.fx


def test_a_detectors_joints_start_from_the_assumed_lens(estimator, tmp_path):
    keypoints, _ = filmed(95.0, frames=1)
    for person in keypoints["annotations"]:
        person["keypoints"][2::3] = [0.8] * 22
    (tmp_path / "k.json").write_text(json.dumps(keypoints))
    model = read_folder("default")
    without = ModelFolder(model.kind, {"lifter": model.parts["lifter"]})
    ours, plain = (e.lift(tmp_path / "k.json") for e in (estimator, Estimator(without, 1)))
    ours, plain = ours.frames[0].camera, plain.frames[0].camera
    # Only the network's gravity counts, through the lifter. Its lens would narrow the error bar.
    assert ours.fx == pytest.approx(plain.fx, rel=0.1)
    assert ours.focal_sd / ours.fx == pytest.approx(plain.focal_sd / plain.fx, rel=1e-4)
    assert np.dot(ours.up, plain.up) > np.cos(np.radians(6))
