import contextlib
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

from benchmarks import gpu_cases, gpu_check, rcnn

BARE = """
import runpy, sys
absent = "tensorflow_datasets grain av tensorboardX tyro pillow_heif pycocotools huggingface_hub"
sys.modules.update(dict.fromkeys(absent.split()))
import mp3d_jax.functional
runpy.run_module("benchmarks.gpu_check", run_name="__main__")
"""


def test_it_passes_without_the_optional_packages():
    done = subprocess.run(
        [sys.executable, "-c", BARE, "--cpu", "training/lifter"],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    print(done.stdout)
    assert done.returncode == 0, done.stderr
    assert [line.split()[0] for line in done.stdout.splitlines()[1:6]] == ["ok"] * 5
    assert "examples/s" in done.stdout


@pytest.mark.parametrize("name", ["keypoints", "hg-rcnn", "mubynet"])
@pytest.mark.slow
def test_the_other_networks_trace(name):
    """`python -m benchmarks.gpu_check --cpu` compiles them too, in a few minutes."""
    task = gpu_check.TASKS[name]()
    batch = task.examples(np.random.default_rng(0), 2)
    step = jax.jit(task.loss).trace(rcnn.seeded(task.network), batch, jax.random.key(0))
    model = gpu_cases.pure_function(name.replace("keypoints", "default"), full_size=False, people=2)
    inference = jax.jit(model.apply).trace(model.params, np.zeros((1, 32, 48, 3), np.uint8), 50.0)
    assert min(rcnn.flops_of(step), rcnn.flops_of(inference)) > 1e5


def test_arithmetic_is_counted_through_loops():
    product = jax.jit(lambda xs: jax.lax.map(lambda x: x @ x.T, xs))
    assert rcnn.flops_of(product.trace(np.ones((5, 2, 3)))) == 5 * 2 * (2 * 2 * 3)


@pytest.mark.parametrize("found", [[1.0, 2.1], [1.0, np.nan], [1.0]])
def test_a_mismatch_fails(monkeypatch, found):
    monkeypatch.setattr(gpu_check, "CHECKS", {"training": lambda _: [("made up", found, 1e-2)]})
    expected = contextlib.nullcontext(lambda: {"training: made up": [1.0, 2.0]})
    monkeypatch.setattr(gpu_check, "_reference", lambda _: expected)
    monkeypatch.setattr(gpu_check, "enable_compilation_cache", lambda: None)
    with pytest.raises(SystemExit, match="1 of 1 comparisons failed"):
        gpu_check.main(["--cpu", "--no-timing"])


def test_no_gpu_fails():
    if jax.default_backend() == "gpu":
        pytest.skip("there is a GPU")
    with pytest.raises(SystemExit, match="no GPU"):
        gpu_check.main([])
