"""README.md maps each complaint to its test."""

import warnings

import numpy as np
import pytest
from PIL import Image

from tests.cli.conftest import mp3d  # noqa: F401


@pytest.fixture(autouse=True)
def no_unexpected_warning(recwarn):
    warnings.simplefilter("always", UserWarning)
    yield
    assert [str(w.message) for w in recwarn if w.category is UserWarning] == []


@pytest.fixture(scope="session")
def street(trunks, sample):
    """1280 x 720. A man stands on a roof, and a woman walks on the right."""
    return np.asarray(Image.open(sample))


@pytest.fixture(scope="session")
def woman(street):
    """180 x 340, of which she is 295 px tall, with her pelvis at (97, 170). Model-labelled."""
    return street[360:700, 825:1005]
