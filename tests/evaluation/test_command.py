"""The options of `eval.py`, and the shipped lifter's scores through them."""

import dataclasses
import json

import pytest

from mp3d_jax.errors import Mp3dError
from mp3d_jax.evaluation import benchmarks, evaluate
from mp3d_jax.evaluation.command import Mupots, main
from tests.evaluation.sets import (
    rows_of,
)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--poses a --predictions b", "only one of --predictions and --poses"),
        ("--poses a --known-intrinsics", "--lift"),
        ("--noise-cells 1", "needs --true-joints"),
        ("--frames nowhere", r"img_000000.jpg: is missing \(2 of 2"),
        ("--function nowhere.py:f", "FILE.py:NAME"),
        ("--sequences TS6 TS6", "each once"),
        ("--sequences TS8", "TS8/annot.mat: is missing"),
    ],
)
def test_faulty_options_get_a_message(test_sets, flags, message):
    with pytest.raises(Mp3dError, match=message):
        main(f"mupots --data {test_sets}/mupots --sequences TS6 {flags}".split())


@pytest.mark.parametrize(
    "command",
    [
        "human36m --data {}/h36m --known-intrinsics --without nose",
        "human80k --data {}/80k",
        "mpi-inf-3dhp --data {}/3dhp --sequences TS5 --by-activity",
        "panoptic --data {}/panoptic --sequences 160906_pizza1 --samples 2",
    ],
)
def test_each_command_scores_the_shipped_lifter(test_sets, tmp_path, command):
    main(f"{command.format(test_sets)} --true-joints all --json {tmp_path}/out.json".split())
    metrics = json.loads((tmp_path / "out.json").read_text())["plain_mean"]
    assert metrics["people"]["found"] == 100
    assert 0 < metrics["aligned"]["mpjpe_mm"] < 100


def thinned(clip, stride):
    """Neighbouring frames are nearly alike, so a few give almost the same score."""
    people = rows_of(clip.people, clip.people.frame % stride == 0)
    people = people.replace(frame=people.frame // stride)
    return dataclasses.replace(
        clip, numbers=clip.numbers[::stride], files=clip.files[::stride], people=people
    )


def test_the_shipped_lifter_meets_its_targets(shared_data):
    data = shared_data / "mupots" / "MultiPersonTestSet"
    benchmark = benchmarks.mupots(data)

    def scores(true_joints, clips):
        chosen = dataclasses.replace(benchmark, clips=[thinned(clip, 16) for clip in clips])
        options = Mupots(data=data, true_joints=true_joints, known_intrinsics=True)
        return evaluate(chosen, options.source(chosen)).as_json()

    whole, cut = scores("scored", benchmark.clips), scores("no-legs", benchmark.clips[:1])
    assert whole["plain_mean"]["relative_all"]["pck"] >= 87
    assert whole["plain_mean"]["absolute_all"]["pck"] >= 20
    assert cut["relative_all"]["pck"][0] < whole["relative_all"]["pck"][0]
    assert cut["upper_body"]["pck"][0] >= whole["upper_body"]["pck"][0] - 5
