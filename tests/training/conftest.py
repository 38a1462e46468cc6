import pytest


@pytest.fixture(scope="session")
def unbroken(tmp_path_factory):
    """The work folder of the toy config, run to its end on one device."""
    from tests.training.toy_runs import train_here

    return train_here(tmp_path_factory.mktemp("unbroken"))
