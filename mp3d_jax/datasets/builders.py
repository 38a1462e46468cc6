"""TFDS builders: each reader's examples, written once to ArrayRecord files for random access."""

import functools
import hashlib
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import filelock
import grain
import numpy as np
import tensorflow_datasets as tfds
from jaxtyping import Int

from mp3d_jax.datasets.bvh_folder import Bvh
from mp3d_jax.datasets.examples import Motion, Photo, upright_size
from mp3d_jax.datasets.mocap import AsfAmc
from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.skeletons import Skeleton
from mp3d_jax.io.files import reading, replacing


# So that the command line can tell a config's reader by its class, and offer its fields.
@runtime_checkable
class Reader(Protocol):
    """A dataset as its authors publish it, under a data folder `root`."""

    def index_files(self, root: Path) -> list[Path]:
        """The label files. When one changes, the dataset is prepared again."""

    def skeleton(self, root: Path) -> Skeleton: ...

    def read(self, root: Path) -> Iterator[Photo] | Iterator[Motion]: ...


def open_photos(reader: Reader, root: Path) -> grain.MapDataset[Photo]:
    return _prepare(_maker(reader, root, _photo_features)).map(_photo)


def photo_sizes(reader: Reader, root: Path) -> Int[np.ndarray, "photo 2"]:
    """The width and height of each of `open_photos`, worked out once and kept beside them."""
    photos, folder = open_photos(reader, root), make_builder(reader, root).folder
    if not (path := folder / "sizes.npy").exists():
        with _lock(folder):
            if not path.exists():
                with replacing(path) as partial, partial.open("wb") as file:
                    np.save(file, [upright_size(photo.encoded) for photo in photos])
    return np.load(path)


def open_motions(reader: Reader, root: Path) -> grain.MapDataset[Motion]:
    rows = _prepare(_maker(reader, root, _motion_features))
    return rows.map(lambda row: Motion(**_decoded(row, "name", "subject")))


def make_builder(reader: Reader, root: Path) -> "Mp3dExamples":
    """The TFDS builder of one of our readers. Its one split is `train`."""
    features = _motion_features if isinstance(reader, AsfAmc | Bvh) else _photo_features
    return _maker(reader, root, features)()


class _LocalInfo(tfds.core.DatasetInfo):
    def initialize_from_bucket(self) -> None:
        """TFDS would look for a new dataset in its own bucket, which a node may not reach."""


class Mp3dExamples(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    """The builder for any reader."""

    VERSION = tfds.core.Version("1.0.0")

    def __init__(self, reader: Reader, root: Path, features: dict[str, Any], folder: Path) -> None:
        self._reader, self._root, self._features, self.folder = reader, root, features, folder
        super().__init__(data_dir=folder, file_format="array_record")

    def _info(self) -> tfds.core.DatasetInfo:
        features = tfds.features.FeaturesDict(self._features)
        return _LocalInfo(builder=self, features=features)

    # TFDS's own messages warn of a missing file, and then speak of a download.
    def is_prepared(self) -> bool:
        return self.data_path.exists() and super().is_prepared()

    def _log_download_bytes(self) -> None:
        print(f"Converting {self._reader} into {self.folder}, once.", file=sys.stderr)

    def _log_download_done(self) -> None:
        pass

    def _split_generators(self, dl_manager: Any) -> dict[str, Iterator]:
        return {"train": self._generate_examples()}

    def _generate_examples(self) -> Iterator[tuple[str, dict]]:
        names: set[str] = set()
        for example in self._reader.read(self._root):
            if example.name in names:
                raise Mp3dError(f"{self._reader} gives {example.name!r} twice. Name each apart.")
            names.add(example.name)
            yield example.name, {name: self._stored(example, name) for name in self._features}
        if not names:
            raise Mp3dError(f"{self._reader} gives no examples. Check its files and its settings.")

    def _stored(self, example: Photo | Motion, name: str) -> Any:
        value, feature = getattr(example, name), self._features[name]
        if not isinstance(feature, tfds.features.Tensor):
            return value
        if value is None:  # A photo without 3D labels, or without a camera.
            return np.full([size or 0 for size in feature.shape], np.nan, feature.np_dtype)
        shape, wanted = np.shape(value), feature.shape
        if len(shape) != len(wanted) or shape[1:] != wanted[1:]:
            raise Mp3dError(
                f"{self._reader} gives {example.name!r} a {name} of shape {shape}, not {wanted}. "
                "Its skeleton must name every joint."
            )
        return np.asarray(value, feature.np_dtype)


def _photo_features(reader: Reader, joints: int) -> dict[str, Any]:
    return {
        "name": np.str_,
        "encoded": np.str_,
        "boxes_xyxy_px": _rows(np.float32, 4),
        "joints_px": _rows(np.float32, joints, 2),
        "labelled": _rows(np.bool_, joints),
        "area_px": _rows(np.float32),
        "crowd": _rows(np.bool_),
        "joints_camera_m": _rows(np.float32, joints, 3),
        "intrinsics_px": tfds.features.Tensor(shape=(4,), dtype=np.float32),
    }


def _photo(row: dict) -> Photo:
    has_camera = np.isfinite(row["intrinsics_px"]).all()
    has_3d = len(row["joints_camera_m"]) or (has_camera and not len(row["crowd"]))
    absent = {"intrinsics_px": not has_camera, "joints_camera_m": not has_3d}
    return Photo(**{k: v for k, v in _decoded(row, "name").items() if not absent.get(k)})


def _motion_features(reader: Reader, joints: int) -> dict[str, Any]:
    features = {"name": np.str_, "subject": np.str_, "joints_world_m": _rows(np.float32, joints, 3)}
    return features | ({"rate_hz": np.float64} if isinstance(reader, Bvh) else {})


def _maker(
    reader: Reader, root: Path, features: Callable[[Reader, int], dict[str, Any]]
) -> Callable[[], Mp3dExamples]:
    """A builder looks at its folder only when it is made, so each use needs a new one."""
    # A plain object's own text is its address, which is another in each run.
    plain = type(reader).__repr__ is object.__repr__
    digest = hashlib.sha256(repr(vars(reader) if plain else reader).encode())
    if features is _photo_features:
        digest.update(b"with 3D labels")  # Photos were once stored without.
    for path in reader.index_files(root):
        with reading(path):
            digest.update(path.read_bytes())
    folder = root / "prepared" / f"{type(reader).__name__.lower()}_{digest.hexdigest()[:12]}"
    stored = features(reader, len(reader.skeleton(root)))
    return functools.partial(Mp3dExamples, reader, root, stored, folder)


def _prepare(make: Callable[[], Mp3dExamples]) -> grain.MapDataset[dict]:
    if not (builder := make()).is_prepared():
        with _lock(builder.folder):
            offline = tfds.download.DownloadConfig(try_download_gcs=False)
            make().download_and_prepare(download_config=offline)
    return grain.MapDataset.source(make().as_data_source(split="train"))


def _lock(folder: Path) -> filelock.AcquireReturnProxy:
    """One process prepares, and the others wait and then find it done.

    Unlike a barrier, a lock has no time limit, and serves separate jobs and each host's own disk.
    """
    try:
        folder.mkdir(parents=True, exist_ok=True)
        return filelock.FileLock(folder / "preparing.lock").acquire()
    except OSError as error:
        raise Mp3dError(
            f"{folder} cannot be written ({error.strerror}). "
            f"Make {folder.parent} a link to a folder that can."
        ) from error


def _rows(dtype: type, *shape: int) -> tfds.features.Tensor:
    return tfds.features.Tensor(shape=(None, *shape), dtype=dtype, encoding="bytes")


def _decoded(row: dict, *texts: str) -> dict:
    return row | {name: row[name].decode() for name in texts}
