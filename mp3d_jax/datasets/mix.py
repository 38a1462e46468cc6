"""Photos of several datasets as one, for a detector."""

import dataclasses
import functools
import math
from pathlib import Path

import grain
import numpy as np
from jaxtyping import Int

from mp3d_jax.datasets.builders import Reader, open_photos, photo_sizes
from mp3d_jax.datasets.examples import Photo
from mp3d_jax.datasets.lip import Lip
from mp3d_jax.datasets.lsp import Lsp
from mp3d_jax.datasets.mpii import Mpii
from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.skeletons import Skeleton

_WITH_BYSTANDERS = (Lip, Lsp, Mpii)
"""These leave people in their photos unlabelled."""
_EVERYWHERE = np.array([[-1e5, -1e5, 1e5, 1e5]], np.float32)


@dataclasses.dataclass(frozen=True)
class Mix:
    readers: tuple[Reader, ...]
    shares: tuple[float, ...]
    """Each reader's weight in the mix of photos."""

    def __post_init__(self) -> None:
        paired = 0 < len(self.readers) == len(self.shares)
        if not (paired and all(0 < share < math.inf for share in self.shares)):
            raise Mp3dError(
                f"The shares are {self.shares}. Give one above 0 for each of the mix's "
                f"{len(self.readers)} readers."
            )

    def skeleton(self, root: Path) -> Skeleton:
        """Every joint that any of the readers labels."""
        names = [name for reader in self.readers for name in reader.skeleton(root).joints]
        return Skeleton(tuple(dict.fromkeys(names)))

    def open(self, root: Path, joints: Skeleton) -> grain.MapDataset[Photo]:
        """Interleaved by share, and about long enough to hold every photo once.

        Background is learnt only from readers that label everyone, if there is one.
        """
        has_background = not all(isinstance(reader, _WITH_BYSTANDERS) for reader in self.readers)
        parts = []
        for reader in self.readers:
            rename = functools.partial(_renamed, reader.skeleton(root), joints)
            photos = open_photos(reader, root).map(rename)
            partly = has_background and isinstance(reader, _WITH_BYSTANDERS)
            parts.append(photos.map(_without_background) if partly else photos)
        return self._interleaved(parts)

    def sizes(self, root: Path) -> Int[np.ndarray, "photo 2"]:
        """The width and height of each photo of `open`."""
        parts = [grain.MapDataset.source(photo_sizes(r, root).tolist()) for r in self.readers]
        sizes = self._interleaved(parts)
        return np.array([sizes[i] for i in range(len(sizes))])

    def _interleaved(self, parts: list[grain.MapDataset]) -> grain.MapDataset:
        rounds = max(len(part) / share for part, share in zip(parts, self.shares, strict=True))
        mixed = grain.MapDataset.mix([part.repeat() for part in parts], self.shares)
        return grain.MapDataset.range(round(rounds * sum(self.shares))).map(mixed.__getitem__)


def _renamed(source: Skeleton, target: Skeleton, photo: Photo) -> Photo:
    return dataclasses.replace(
        photo,
        joints_px=target.take_from(source, photo.joints_px, axis=1),
        labelled=target.take_from(source, photo.labelled, axis=1),
        joints_camera_m=None,
    )


def _without_background(photo: Photo) -> Photo:
    """Adds a crowd region over the whole photo."""

    def padded(rows: np.ndarray) -> np.ndarray:
        return np.concatenate([rows, np.zeros((1, *rows.shape[1:]), rows.dtype)])

    return dataclasses.replace(
        photo,
        boxes_xyxy_px=np.concatenate([photo.boxes_xyxy_px, _EVERYWHERE]),
        joints_px=padded(photo.joints_px),
        labelled=padded(photo.labelled),
        area_px=padded(photo.area_px),
        crowd=np.append(photo.crowd, True),
    )
