import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

from benchmarks import gpu_check

BARE = """
import runpy, sys
absent = "tensorflow_datasets grain av jaxopt tensorboardX tyro pillow_heif pycocotools"
sys.modules.update(dict.fromkeys(absent.split()))
runpy.run_module("benchmarks.gpu_check", run_name="__main__")
"""


def test_it_passes_without_the_optional_packages(tmp_path):
    done = subprocess.run(
        [sys.executable, "-c", BARE, "--cpu"],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"XDG_CACHE_HOME": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    print(done.stdout)
    assert done.returncode == 0, done.stderr
    assert [line.split()[0] for line in done.stdout.splitlines()[1:]] == ["ok"] * 12 + ["skipped"]
    assert "jaxopt is not installed" in done.stdout


def test_placement_is_compared_on_a_scene_that_it_solves():
    cpu = jax.devices("cpu")[0]
    comparisons = {c.name: c for c in gpu_check.compare_placement(cpu, cpu)}
    assert all(map(gpu_check.report, comparisons.values()))
    assert float(comparisons["placement: focal length"].found) == pytest.approx(900, rel=0.03)


@pytest.mark.parametrize("found", [[1.0, 2.1], [1.0, np.nan], [1.0]])
def test_a_mismatch_fails(monkeypatch, found):
    wrong = [gpu_check.Comparison("made up", found, [1.0, 2.0], 1e-2)]
    monkeypatch.setattr(gpu_check, "compare_training", lambda *_: wrong)
    monkeypatch.setattr(gpu_check, "compare_placement", lambda *_: [])
    monkeypatch.setattr(gpu_check, "enable_compilation_cache", lambda: None)
    with pytest.raises(SystemExit, match="2 of 2 comparisons failed"):
        gpu_check.main(["--cpu"])


def test_no_gpu_fails():
    if jax.default_backend() == "gpu":
        pytest.skip("there is a GPU")
    with pytest.raises(SystemExit, match="no GPU"):
        gpu_check.main([])
