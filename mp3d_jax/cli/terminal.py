"""A command's dealings with its user: progress, one-line messages, Ctrl-C, the exit status."""

import contextlib
import functools
import os
import signal
import sys
import warnings
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from mp3d_jax.errors import Mp3dError
from mp3d_jax.io.files import printable


class Terminal:
    def __init__(self) -> None:
        self.failed = False
        self._console = console = Console(stderr=True)
        columns = *Progress.get_default_columns(), MofNCompleteColumn()
        self._progress = Progress(
            *columns,
            console=console,
            transient=True,
            redirect_stdout=sys.stdout.isatty(),
            disable=not console.is_terminal,
        )
        self._signal, self._holding = 0, False

    def run(self, command: Callable[["Terminal"], None]) -> int:
        """Gives the exit status. A scheduler's SIGTERM counts as Ctrl-C."""
        before = {s: signal.signal(s, self._interrupt) for s in (signal.SIGINT, signal.SIGTERM)}
        try:
            with self._progress, warnings.catch_warnings(), self.reporting():
                warnings.showwarning = lambda message, *_, **__: self._tell(f"warning: {message}")
                command(self)
        except KeyboardInterrupt:
            self._tell("interrupted. What was finished is kept.")
            return 128 + (self._signal or signal.SIGINT)
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
        return int(self.failed)

    def bar(self, title: str, total: int | None) -> Callable[[], None]:
        """Replaces the bar before it. Gives the function that advances it."""
        for task in self._progress.task_ids:
            self._progress.remove_task(task)
        task = self._progress.add_task(title, total=total)
        return functools.partial(self._progress.advance, task)

    def say(self, text: str) -> None:
        print(printable(text))

    def send(self, line: str) -> bool:
        """Prints it at once. False if nobody reads any more."""
        try:
            print(line, flush=True)
        except OSError as error:
            # Python would try again as it exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            if not isinstance(error, BrokenPipeError):
                raise Mp3dError(f"The output cannot be written ({error.strerror}).") from error
            return False
        return True

    def report(self, error: Mp3dError) -> None:
        self.failed = True
        self._tell(str(error))

    @contextlib.contextmanager
    def reporting(self) -> Iterator[None]:
        try:
            yield
        except Mp3dError as error:
            self.report(error)

    def hold_interrupts(self) -> None:
        """The first Ctrl-C is now only noted, so that the result can be saved. A second aborts."""
        self._holding = True

    def release_interrupts(self) -> None:
        self._holding = False
        if self._signal:
            raise KeyboardInterrupt

    def is_interrupted(self) -> bool:
        return bool(self._signal)

    def _interrupt(self, number: int, _: object) -> None:
        again, self._signal = self._signal, number
        if again or not self._holding:
            raise KeyboardInterrupt
        for task in self._progress.task_ids:
            self._progress.update(task, description="Saving what is done (Ctrl-C again aborts)")

    def _tell(self, text: str) -> None:
        self._console.out(f"mp3d: {printable(text)}", highlight=False)
