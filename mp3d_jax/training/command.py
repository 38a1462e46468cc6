"""The command line of `train.py`."""

import dataclasses
import runpy
import signal
import sys
from pathlib import Path
from typing import Annotated

import jax
import tyro

from mp3d_jax.errors import Mp3dError
from mp3d_jax.runtime import enable_compilation_cache, keep_freed_memory
from mp3d_jax.training.engine.cluster import join_cluster
from mp3d_jax.training.engine.preemption import Preempted
from mp3d_jax.training.loop import train
from mp3d_jax.training.recipe import Recipe

_USAGE = "usage: train.py configs/NAME.py --workdir DIR [--FIELD VALUE ...] [--help]"


def load_recipe(path: Path) -> Recipe:
    """Run a config file, which is Python that sets `recipe`."""
    if not path.is_file():
        raise Mp3dError(f"{path} does not exist. Give a config file, such as configs/lifter.py.")
    recipe = runpy.run_path(str(path)).get("recipe")
    if not isinstance(recipe, Recipe):
        raise Mp3dError(f"{path} is not a config: it must set `recipe` to a Recipe.")
    return recipe


def main(arguments: list[str]) -> None:
    if not arguments or arguments[0].startswith("-"):
        sys.exit(_USAGE)
    keep_freed_memory()
    try:
        join_cluster()  # First, since a config may make arrays.
        recipe, workdir = _parse(load_recipe(Path(arguments[0])), arguments[1:])
        enable_compilation_cache()
        folder = train(recipe, workdir)
        if jax.process_index() == 0:
            print(f"Exported the model to {folder}")
    except Preempted as stop:
        if jax.process_index() == 0:
            print(stop, file=sys.stderr)
        sys.exit(128 + signal.SIGTERM)
    except Mp3dError as error:
        sys.exit(str(error))


def _parse(default: Recipe, arguments: list[str]) -> tuple[Recipe, Path]:
    @dataclasses.dataclass(frozen=True)
    class Arguments:
        workdir: Path
        """Gets checkpoints, figures and the exported model. Give it again to resume."""
        recipe: Annotated[Recipe, tyro.conf.arg(name="")] = default

    parsed = tyro.cli(Arguments, args=arguments, config=(tyro.conf.AvoidSubcommands,))
    return parsed.recipe, parsed.workdir
