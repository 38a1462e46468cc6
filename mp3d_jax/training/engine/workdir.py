"""A run's work folder, on a disk or in a Google Cloud Storage bucket."""

import contextlib
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

import jax
from etils import epath

from mp3d_jax.errors import Mp3dError
from mp3d_jax.training.engine.log import METRICS_FILE


class Workdir:
    """Orbax writes to `root`. All else is written to `local`, since a bucket cannot append."""

    def __init__(self, root: epath.Path, local: Path, *, is_remote: bool) -> None:
        self.root, self.local, self.is_remote = root, local, is_remote
        self._uploaded: dict[Path, tuple[int, int]] = {}

    def upload(self) -> None:
        """Copy what has changed in `local` to the bucket."""
        if not (self.is_remote and jax.process_index() == 0):
            return
        for path in filter(Path.is_file, self.local.rglob("*")):
            version = path.stat().st_mtime_ns, path.stat().st_size
            if self._uploaded.get(path) != version:
                target = self.root / path.relative_to(self.local).as_posix()
                target.parent.mkdir(parents=True, exist_ok=True)
                target.write_bytes(path.read_bytes())
                self._uploaded[path] = version


@contextlib.contextmanager
def open_workdir(name: str | os.PathLike[str], *, resuming_log: bool) -> Iterator[Workdir]:
    # `pathlib` leaves only one of a URL's two slashes.
    url = re.fullmatch(r"(\w\w+):/+(.*)", os.fspath(name))
    if url and url[1] != "gs":
        raise Mp3dError(f"{name} cannot be a work folder. Give a folder on a disk, or gs://…")
    root = epath.Path(f"gs://{url[2]}" if url else Path(name).resolve())
    try:
        (root / "checkpoints").mkdir(parents=True, exist_ok=True)
    except Exception as error:  # A bucket's client and the disk share no error type.
        cause = getattr(error, "strerror", None) or type(error).__name__
        raise Mp3dError(f"{name} cannot be made ({cause}). Choose another --workdir.") from error
    if not url:
        yield Workdir(root, Path(name), is_remote=False)
        return
    with tempfile.TemporaryDirectory() as folder:
        workdir = Workdir(root, Path(folder), is_remote=True)
        if resuming_log and (root / METRICS_FILE).exists():
            (workdir.local / METRICS_FILE).write_bytes((root / METRICS_FILE).read_bytes())
        try:
            yield workdir
        finally:
            workdir.upload()
