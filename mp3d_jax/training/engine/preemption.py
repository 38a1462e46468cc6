"""SIGTERM, which schedulers send shortly before they end a job."""

import contextlib
import signal
import threading
from collections.abc import Iterator

from mp3d_jax.errors import Mp3dError


class Preempted(Mp3dError):
    """The run was told to stop, and has saved a checkpoint."""


@contextlib.contextmanager
def deferred_sigterm() -> Iterator[threading.Event]:
    """Within this, SIGTERM only sets the event. Python allows that on the main thread alone."""
    received = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield received
        return
    previous = signal.signal(signal.SIGTERM, lambda *_: received.set())
    try:
        yield received
    finally:
        # None stands for a handler that Python did not install, and cannot put back.
        signal.signal(signal.SIGTERM, signal.SIG_DFL if previous is None else previous)
