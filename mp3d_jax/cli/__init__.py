"""The `mp3d` command."""

import sys

import tyro

from mp3d_jax.cli.commands import Export, Import, Lift, Predict, Stream
from mp3d_jax.cli.terminal import Terminal
from mp3d_jax.runtime import collect_garbage_rarely, enable_compilation_cache, keep_freed_memory


def main(arguments: list[str] | None = None) -> None:
    command: Predict | Stream | Lift | Export | Import = tyro.cli(
        Predict | Stream | Lift | Export | Import,
        prog="mp3d",
        args=arguments,
        config=(tyro.conf.FlagCreatePairsOff,),
    )
    keep_freed_memory()
    collect_garbage_rarely()
    enable_compilation_cache()
    if status := Terminal().run(command.run):
        sys.exit(status)
