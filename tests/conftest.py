import functools
import os
from importlib.metadata import version
from pathlib import Path

import jax
import jaxtyping
import pytest
from flax.core import FrozenDict
from hypothesis import settings

import mp3d_jax
from mp3d_jax.errors import Mp3dError
from mp3d_jax.inference import batching, finder
from mp3d_jax.runtime import collect_garbage_rarely
from mp3d_jax.weights.hub import DETR_RESNET_50, DINOV2_SMALL, read_trunk

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

# Most of the suite's time would go into optimising programs that run once.
_QUICK_TO_COMPILE = "--xla_backend_optimization_level=0 --xla_cpu_parallel_codegen_split_count=1"
if version("jaxlib").startswith("0.10."):  # XLA aborts on a flag that it does not know.
    _QUICK_TO_COMPILE += " --xla_cpu_use_fusion_emitters=false"
os.environ.setdefault("XLA_FLAGS", _QUICK_TO_COMPILE)

# Workers that share cores waste time in XLA's spinning threads.
if (worker := os.environ.get("PYTEST_XDIST_WORKER")) and hasattr(os, "sched_setaffinity"):
    cores, workers = sorted(os.sched_getaffinity(0)), int(os.environ["PYTEST_XDIST_WORKER_COUNT"])
    os.sched_setaffinity(0, cores[int(worker.removeprefix("gw")) % workers :: workers] or cores)

ROOT = Path(__file__).parents[1]
# Workers and subprocesses share their programs, in a cache that is not the user's own.
for name, value in {
    "jax_compilation_cache_dir": str(ROOT / ".pytest_cache" / "xla"),
    "jax_persistent_cache_min_compile_time_secs": 0.2,
}.items():
    if name.upper() not in os.environ:
        os.environ[name.upper()] = str(value)
        jax.config.update(name, value)
# The 2D networks run often enough to be worth optimising.
finder.compiled = functools.partial(
    finder.compiled, compiler_options=FrozenDict(xla_backend_optimization_level=2)
)
collect_garbage_rarely()


def pytest_collection_modifyitems(items):
    """Long files first, and such that two workers do not compile the same programs at once."""
    first = ("tests/manual", "tests/training", "tests/functional", "")
    items.sort(key=lambda item: [item.nodeid.startswith(x) for x in first].index(True))


@pytest.fixture(scope="session")
def shared_data():
    """Real datasets that may not be redistributed, in a folder beside the checkout."""
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the real datasets in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def trunks():
    """Makes sure that the default model's pretrained trunks are at hand."""
    try:
        for trunk in (DETR_RESNET_50, DINOV2_SMALL):
            read_trunk(trunk)
    except Mp3dError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(f"needs the Hugging Face hub: {error}")


@pytest.fixture(scope="session")
def estimator():
    return mp3d_jax.load()


@pytest.fixture(scope="session")
def batched_estimator():
    """As on an accelerator. It runs too seldom to be worth optimising."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(finder, "compiled", batching.compiled)
        estimator = mp3d_jax.load(batch_size=3)
        assert estimator.first_pass.batch_size == 3
    return estimator


@pytest.fixture(scope="session")
def sample():
    return ROOT / "data" / "sample.jpg"


@pytest.fixture
def unchecked(monkeypatch):
    """Without the suite's checks of annotations, as users run it."""
    monkeypatch.setattr(jaxtyping.config, "jaxtyping_disable", True)
