import json

import pytest

from mp3d_jax.cli import main
from tests.fixtures.people import in_camera, keypoint_file


@pytest.fixture
def mp3d(tmp_path, monkeypatch, capfd, estimator):
    """Runs the command in a scratch folder; gives its exit status, stderr and poses.json."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("mp3d_jax.inference.estimator.Estimator", lambda *_: estimator)
    document = keypoint_file([[in_camera(0, 4)], []], (900, 900, 639.5, 359.5))
    (tmp_path / "keypoints.json").write_text(json.dumps(document))

    def run(line):
        status = 0
        try:
            main([*line.split(), "--out", "out"])
        except SystemExit as stop:
            status = stop.code
        poses = tmp_path / "out" / "poses.json"
        result = json.loads(poses.read_text()) if poses.exists() else None
        return status, capfd.readouterr().err.splitlines(), result

    return run
