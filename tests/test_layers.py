"""Imports point one way, and heavy libraries load only where they are needed."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import mp3d_jax

PACKAGE = Path(mp3d_jax.__file__).parent
_INFERENCE = {"geometry", "models", "placement", "tracking", "weights", "scene", "io", "viz"}
_EVERYTHING_BELOW = _INFERENCE | {"runtime", "functional", "inference", "datasets"}
MAY_IMPORT = {
    "errors": set(),
    "runtime": set(),
    "geometry": set(),
    "models": {"geometry"},
    "placement": {"geometry"},
    "tracking": {"geometry"},
    "weights": {"geometry", "models"},
    "scene": {"io"},  # In `Scene.save` alone.
    "measure": {"geometry", "scene"},
    "viz": {"geometry", "scene", "measure"},
    "io": {"geometry", "scene", "measure", "viz"},
    "functional": {"geometry", "models", "placement", "weights", "runtime"},
    "datasets": {"geometry", "io", "viz"},
    "inference": _INFERENCE | {"runtime", "functional"},
    "cli": _EVERYTHING_BELOW - {"datasets"},
    "evaluation": _EVERYTHING_BELOW,
    "training": _EVERYTHING_BELOW | {"evaluation"},
    "__init__": {"scene", "io", "inference"},
}


def imported(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_point_one_way():
    wrong = []
    for path in PACKAGE.rglob("*.py"):
        layer = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        ours = {name.split(".")[1] for name in imported(path) if name.startswith("mp3d_jax.")}
        wrong += [(path.name, name) for name in ours - MAY_IMPORT[layer] - {layer, "errors"}]
    assert not wrong


def test_the_solver_alone_imports_jaxopt():
    users = [p.name for p in PACKAGE.rglob("*.py") if any("jaxopt" in n for n in imported(p))]
    assert users == ["solver.py"]


@pytest.mark.parametrize(
    ("modules", "absent"),
    [
        ("placement", "mp3d_jax.models huggingface_hub"),
        (
            "cli inference.estimator",
            "av grain tensorflow_datasets orbax.checkpoint pycocotools torch",
        ),
        ("training.loop models.keypoints.crop_network", "av grain tensorflow_datasets jaxopt"),
        (
            "training.rcnn_losses weights.importers.keypoint_rcnn",
            "av grain tensorflow_datasets jaxopt tyro",
        ),
        ("evaluation.command", "grain tensorflow_datasets orbax.checkpoint tensorboardX"),
    ],
)
def test_modules_import_without_what_they_do_not_need(modules, absent):
    code = f"import sys; sys.modules.update(dict.fromkeys({absent.split()}))\n"
    code += "\n".join(f"import mp3d_jax.{module}" for module in modules.split())
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
