"""The command line of `train.py`."""

import dataclasses
import re
import signal
import sys
import types
from pathlib import Path
from typing import Annotated, Any, TypeVar

import jax
import tyro

from mp3d_jax.errors import Mp3dError
from mp3d_jax.runtime import enable_compilation_cache, keep_freed_memory
from mp3d_jax.training.cluster import Preempted, join_cluster
from mp3d_jax.training.loop import export, train
from mp3d_jax.training.recipe import Recipe

Options = TypeVar("Options")

_USAGE = "usage: train.py configs/NAME.py --workdir DIR [--FIELD VALUE ...] [--help]"


@dataclasses.dataclass(frozen=True)
class TrainOptions:
    """Train a network, and export a model folder."""

    workdir: Path
    """A folder or gs://… for checkpoints, metrics and the model. Give it again to resume."""
    export: str | None = None
    """Do not train, but write a checkpoint's model: best, latest, or a step."""


def load_recipe(path: Path) -> Recipe:
    """Run a config file, which is Python that sets `recipe`. It may import the files beside it."""
    if not path.is_file():
        raise Mp3dError(f"{path} does not exist. Give a config file, such as configs/lifter.py.")
    # It stays a module, since the flags of a task that it defines are read from its source.
    stem, folder = re.sub(r"\W", "_", path.stem), str(path.resolve().parent)
    name = f"mp3d_config_{stem}"
    while getattr(sys.modules.get(name), "__file__", None) not in (None, str(path.resolve())):
        name += "_"
    module = sys.modules[name] = types.ModuleType(name)
    module.__file__ = str(path.resolve())
    sys.path.append(folder)
    try:
        exec(compile(path.read_bytes(), module.__file__, "exec"), vars(module))
    finally:
        sys.path.remove(folder)
    recipe = getattr(module, "recipe", None)
    if not isinstance(recipe, Recipe):
        raise Mp3dError(f"{path} is not a config: it must set `recipe` to a Recipe.")
    return recipe


def parse_flags(
    default: Recipe,
    arguments: list[str],
    options: type[Options] = TrainOptions,  # type: ignore[assignment]
) -> tuple[Recipe, Options]:
    """A config with its fields changed by flags, and a command's own `options`."""
    unprefixed = tyro.conf.arg(name="")
    fields: list[Any] = [
        ("options", Annotated[options, unprefixed]),
        ("recipe", Annotated[Recipe, unprefixed], default),
    ]
    parsed: Any = tyro.cli(
        dataclasses.make_dataclass("Arguments", fields, frozen=True),
        description=options.__doc__,
        args=arguments,
        config=(tyro.conf.AvoidSubcommands, tyro.conf.SuppressFixed),
    )
    return parsed.recipe, parsed.options


def main(arguments: list[str]) -> None:
    if not arguments or arguments[0].startswith("-"):
        sys.exit(_USAGE)
    keep_freed_memory()
    try:
        join_cluster()  # First, since a config may make arrays.
        recipe, options = parse_flags(load_recipe(Path(arguments[0])), arguments[1:], TrainOptions)
        enable_compilation_cache()
        if options.export:
            folder = export(recipe, options.workdir, options.export)
        else:
            folder = train(recipe, options.workdir)
        if jax.process_index() == 0:
            print(f"Exported the model to {folder}")
    except Preempted as stop:
        if jax.process_index() == 0:
            print(stop, file=sys.stderr)
        sys.exit(128 + signal.SIGTERM)
    except Mp3dError as error:
        sys.exit(str(error))
