import functools

import pytest

from mp3d_jax.evaluation import benchmarks, scoring
from mp3d_jax.evaluation.reports import report
from tests.evaluation import sets
from tests.fixtures.footage import write_h36m

_ACTIVITIES = "160422_mafia2", "160906_pizza1"


@pytest.fixture(autouse=True)
def one_shape(monkeypatch):
    """Each protocol then compiles once, however many people a test gives it."""
    monkeypatch.setattr(report, "score", functools.partial(scoring.score, fewest_slots=4))


@pytest.fixture(scope="session")
def test_sets(tmp_path_factory):
    root = tmp_path_factory.mktemp("test_sets")
    sets.write_mupots(root / "mupots")
    sets.write_3dhp_test(root / "3dhp")
    sets.write_human80k(root / "80k")
    sets.write_coco(root / "coco.json")
    sets.write_mpii(root / "valid.json")
    write_h36m(root / "h36m", [9, 11])
    for sequence in _ACTIVITIES:
        sets.write_panoptic(root / "panoptic", sequence)
    return root


@pytest.fixture(scope="session")
def suite(test_sets):
    """Every benchmark, by name."""
    return {
        "setting 1": benchmarks.mupots(test_sets / "mupots", tuple(sets.LENGTHS)),
        "setting 2": benchmarks.mupots(test_sets / "mupots", tuple(sets.LENGTHS), setting=2),
        "h36m": benchmarks.human36m(test_sets / "h36m"),
        "80k": benchmarks.human80k(test_sets / "80k"),
        "3dhp": benchmarks.mpi_inf_3dhp(test_sets / "3dhp", ["TS5"]),
        "panoptic": benchmarks.panoptic(test_sets / "panoptic", _ACTIVITIES),
        "coco": benchmarks.coco(test_sets / "coco.json"),
        "mpii": benchmarks.mpii(test_sets / "valid.json"),
    }
