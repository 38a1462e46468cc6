import os
from importlib.metadata import version
from pathlib import Path

import pytest
from hypothesis import settings

import mp3d_jax
from mp3d_jax.errors import Mp3dError
from mp3d_jax.weights.hub import DETR_RESNET_50, DINOV2_SMALL, read_trunk

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

# Most of the suite's time would go into optimising programs that run once.
_QUICK_TO_COMPILE = "--xla_backend_optimization_level=0"
if version("jaxlib").startswith("0.10."):  # XLA aborts on a flag that it does not know.
    _QUICK_TO_COMPILE += " --xla_cpu_use_fusion_emitters=false"
os.environ.setdefault("XLA_FLAGS", _QUICK_TO_COMPILE)

ROOT = Path(__file__).parents[1]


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
def sample():
    return ROOT / "data" / "sample.jpg"
