"""Every page's examples run in order, on small generated files, and its links lead somewhere."""

import functools
import re
import shlex
import shutil
from pathlib import Path

import pytest

from mp3d_jax import cli
from mp3d_jax.evaluation import command as evaluation
from mp3d_jax.inference import estimator
from mp3d_jax.training import command as training
from mp3d_jax.training import lifter_task, loop
from mp3d_jax.training.body_task import BodyTask
from mp3d_jax.weights.folder import SHIPPED, read_folder
from tests.manual import props
from tests.training.shrunk import shrink

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))]
ELSEWHERE = {
    "docs/tutorial.md",  # tests/placement/test_tutorial.py
    "docs/hg-rcnn.md",  # tests/weights/test_keypoint_rcnn.py, tests/training/test_rcnn_task.py
}
SLOW = {"docs/guide-placement.md", "docs/guide-evaluation.md"}
# These install, download, need a cluster or take minutes. `.ci/run` itself runs make.
NOT_RUN = (
    "make ",
    "pip ",
    "python3 -m venv",
    "git ",
    "cd ",
    "sbatch ",
    "MP3D_COORD",
    "python -m ",
    "python benchmarks/",
)
_load = functools.cache(estimator.load)


def fenced(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", (ROOT / page).read_text("utf-8"), re.S | re.M)


def blocks(page, language):
    return [text for kind, text in fenced(page) if kind == language]


def train(recipe, workdir):
    """The lifter trains, shrunk. test_configs.py trains the rest, so a shipped model stands in."""
    if workdir.name == "lifter":
        return loop.train(shrink(recipe, Path()), workdir)
    shipped = "anny" if isinstance(recipe.task, BodyTask) else "default"
    return shutil.copytree(SHIPPED / shipped, workdir / "model", dirs_exist_ok=True)


def slim(name):
    """Less to compile. tests/functional has the whole of the pure function."""
    return read_folder(name).changed(lens=None, dense_head=None, keypoints={"small_box_px": 0})


def run(line):
    match shlex.split(line.removeprefix(".venv/bin/"), comments=True):
        case ["mp3d", *arguments]:
            cli.main(arguments)
        case ["python", "eval.py", *arguments]:
            evaluation.main(arguments)
        case ["python", "train.py", config, *arguments]:
            training.main([str(ROOT / config), *arguments])
        case _:
            assert line.startswith(NOT_RUN), f"Say here how to run: {line}"


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(p, marks=[pytest.mark.slow] * (p in SLOW))
        for p in PAGES
        if p not in ELSEWHERE and fenced(p)
    ],
)
def test_the_examples_run(page, unchecked, trunks, sample, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(estimator, "load", lambda model="default": _load(model))
    monkeypatch.setattr("mp3d_jax.functional.model.read_folder", slim)
    monkeypatch.setattr(training, "train", train)
    monkeypatch.setattr(lifter_task, "_VALIDATION_POSES", 2)
    props.write_media(tmp_path, sample, blocks)
    if "eval.py" in "".join(blocks(page, "sh")):
        props.write_test_sets(tmp_path, monkeypatch)
    names = props.variables()
    for language, text in fenced(page):
        assert language, f"Name the language of: {text}"
        if language == "python":
            exec(compile(text, page, "exec"), names)
        if language == "sh":
            for line in text.replace("\\\n", " ").splitlines():
                run(line)
    assert "mp3d:" not in capfd.readouterr().err


@pytest.mark.parametrize("page", [*PAGES, "data/README.md", "CHANGELOG.md"])
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", (ROOT / page).read_text("utf-8"), flags=re.S)
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = (ROOT / page).parent / name if name else ROOT / page
        assert target.exists(), name
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]
