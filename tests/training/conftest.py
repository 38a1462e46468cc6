import jax
import pytest

from mp3d_jax.runtime import precision


@pytest.fixture(scope="session")
def unbroken(tmp_path_factory):
    """The work folder of the toy config, run to its end on one device."""
    from tests.training.toy_runs import train_here

    return train_here(tmp_path_factory.mktemp("unbroken"))


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """Generated datasets, and a tiny DINOv2, for every shrunk config."""
    from tests.training.shrunk import write_data

    write_data(root := tmp_path_factory.mktemp("data"))
    return root


@pytest.fixture(scope="module")
def quick_compiler():
    """Nearly all of the time goes to compiling programs that run a few times."""
    jax.config.update("jax_disable_most_optimizations", True)
    with precision("float32"):
        yield
    jax.config.update("jax_disable_most_optimizations", False)
