import re
import tomllib
from importlib.metadata import distribution
from pathlib import Path

from packaging.requirements import Requirement

PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())


def installed_for(requirements):
    found, waiting = {}, [(text, "") for text in requirements]
    while waiting:
        text, extra = waiting.pop()
        needed = Requirement(text)
        if needed.marker is None or needed.marker.evaluate({"extra": extra}):
            for own in {"", *needed.extras}:
                if (needed.name, own) not in found:
                    package = found[needed.name, own] = distribution(needed.name)
                    waiting += [(text, own) for text in package.requires or ()]
    return {name: package for (name, _), package in found.items()}


def test_nothing_that_inference_needs_was_compiled_here():
    """A wheel that pip compiles is tagged plain `linux`, which no index accepts."""
    packages = installed_for(PROJECT["project"]["dependencies"])
    assert {"jaxlib", "av", "scipy"} <= packages.keys()
    assert not {"torch", "tensorflow"} & packages.keys()
    for name, package in packages.items():
        tags = re.findall(r"^Tag: (.*)", package.read_text("WHEEL"), re.MULTILINE)
        assert any("-linux_" not in tag for tag in tags), name
    assert "ext-modules" not in PROJECT["tool"]["setuptools"]
