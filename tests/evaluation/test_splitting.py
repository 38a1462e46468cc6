"""However the work is split, the metrics are the same."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

from mp3d_jax.evaluation.command import main
from tests.evaluation.sets import changed, rows_of

ROOT = Path(__file__).parents[2]
HANG_S = 900
LIFTER = """
import os
import numpy as np

def lift(batch):
    with open(f"{__file__}.calls-{os.environ.get('MP3D_PROCESS_ID', 'alone')}", "a") as file:
        file.write("x")
    lens = batch.intrinsics[:, None, None]
    rays = (batch.joints_image - lens[..., 2:]) / lens[..., :2]
    rays[:, :, 15] = rays[:, :, [1, 14]].mean(axis=2)
    wrong = os.environ.get("WRONG_UNIT")
    return {"joints_camera": np.insert(rays, 2, 1, axis=-1) * (4200 if wrong else 4.2)}
"""


def assert_same(ours, theirs):
    """Counts are equal. Another shape of batch may round a float32 differently."""
    assert ours.pop("about") == theirs.pop("about")
    ours, theirs = (jax.tree.leaves_with_path(x) for x in (ours, theirs))
    assert dict(ours) == pytest.approx(dict(theirs), rel=1e-6)


@pytest.mark.parametrize("name", ["setting 1", "setting 2", "panoptic", "mpii"])
def test_batch_size_and_padding_change_nothing(suite, name):
    def spoil(people):
        random = np.random.default_rng(0)
        noisy = people.replace(
            joints_px=random.normal(people.joints_px, 12),
            joints_mm=random.normal(people.joints_mm, 60),
        )
        return rows_of(noisy, np.sort(random.integers(len(people), size=len(people))))

    usual, split = (
        changed(suite[name], spoil),
        changed(suite[name], spoil, batch_size=3, fewest_slots=9),
    )
    assert_same(split.as_json(), usual.as_json())
    np.testing.assert_array_equal(split.scores.match, usual.scores.match)


@pytest.fixture
def arguments(test_sets, tmp_path):
    """Seven frames, in clips of two and five: neither batches nor devices divide them."""
    (tmp_path / "mine.py").write_text(LIFTER)
    flags = "--true-joints all --noise-cells 1 --known-intrinsics --batch-size 3"
    flags += f" --function {tmp_path}/mine.py:lift --json {tmp_path}/out.json"
    return f"mupots --data {test_sets}/mupots --sequences TS6 TS7 {flags}".split()


def in_two_processes(arguments, folder, second=()):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    shared = {k: v for k, v in os.environ.items() if not k.startswith(("SLURM_", "MP3D_"))}
    shared |= {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "3", "MP3D_PROCESS_COUNT": "2"}
    shared |= {"MP3D_COORDINATOR": address, "JAX_COORDINATOR_BIND_ADDRESS": address}
    shared |= {"JAX_ENABLE_COMPILATION_CACHE": "false", "HF_HUB_OFFLINE": "1"}
    outputs, processes = [folder / f"output-{i}" for i in range(2)], []
    try:
        for i, own in enumerate(({}, dict(second))):
            with outputs[i].open("w") as file:
                options = {"env": shared | own | {"MP3D_PROCESS_ID": str(i)}, "stderr": file}
                command = [sys.executable, ROOT / "eval.py", *arguments]
                processes.append(subprocess.Popen(command, stdout=file, **options))
        return [
            (p.wait(HANG_S), out.read_text()) for p, out in zip(processes, outputs, strict=True)
        ]
    finally:
        for process in processes:
            process.kill()


def test_two_processes_of_three_devices_give_the_result_of_one(arguments, tmp_path):
    results = in_two_processes(arguments, tmp_path)
    print(*(text for _, text in results))
    assert [(status, "plain mean" in text) for status, text in results] == [(0, True), (0, False)]
    together = json.loads((tmp_path / "out.json").read_text())
    main(arguments)
    assert_same(together, json.loads((tmp_path / "out.json").read_text()))
    assert 0 < together["plain_mean"]["relative_all"]["pck"] < 100
    calls = [(tmp_path / f"mine.py.calls-{who}").read_text() for who in ("alone", 0, 1)]
    assert calls == ["xxx", "xx", "x"]


def test_a_fault_in_one_process_stops_both_with_its_message(arguments, tmp_path):
    for status, text in in_two_processes(arguments, tmp_path, {"WRONG_UNIT": "1"}):
        assert status == 1 and "Give metres." in text and "Traceback" not in text
