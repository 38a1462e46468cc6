"""What a frozen crop network makes of people whose age or posture is labelled."""

import dataclasses
import functools
import hashlib
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Array
from PIL import Image
from rich.console import Console
from rich.progress import track

from mp3d_jax.datasets.batches import Example, stack
from mp3d_jax.datasets.builders import Reader
from mp3d_jax.datasets.examples import Photo
from mp3d_jax.datasets.person_crops import CropAugmentation, PersonCrops
from mp3d_jax.datasets.person_labels import PersonLabels
from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.people import POSTURES
from mp3d_jax.geometry.skeletons import Skeleton
from mp3d_jax.io.files import replacing
from mp3d_jax.models.keypoints.crop_network import CropNetwork, CropNetworkConfig
from mp3d_jax.models.keypoints.probes import AgeHead, PostureHead, knees_unseen
from mp3d_jax.runtime import compute_dtype
from mp3d_jax.training.recipe import Batch
from mp3d_jax.weights.folder import read_folder
from mp3d_jax.weights.registry import load_network

PROBES = {"age": AgeHead, "posture": PostureHead}
"""By their column of the labels, which is also their part of a model."""
_SAME_BOX_IOU = 0.9
_MILD = CropAugmentation(
    log_scale=0.06,
    rotation_chance=0.15,
    cut_off_chance=0.3,
    occluder_chance=0.1,
    low_resolution_chance=0.08,
)


@dataclasses.dataclass(frozen=True)
class Views:
    """Each labelled person, as the crop network sees them at several sizes."""

    reader: Reader
    labels: Path
    """A table of ages and postures, as in data/README.md."""
    model: str = "default"
    """Whose crop network is read. The head is of use with that one only."""
    counts: tuple[int, int] = (2, 6)
    """Of most people, and of children and those who lie, who are few."""
    shrunk_chance: float = 0.4
    shrunk_px: tuple[float, float] = (28, 110)
    """People so small cannot be labelled, so large ones are shrunk to stand in."""
    augmentation: CropAugmentation = _MILD


@functools.lru_cache(maxsize=1)
def read_views(views: Views, data: Path) -> Batch:
    """Kept in the data folder, under a digest of the settings, the labels and the weights."""
    labels = {name: PersonLabels(views.labels, name, x.classes) for name, x in PROBES.items()}
    folder = read_folder(views.model)
    network = load_network(folder, "keypoints", compute_dtype())
    if not isinstance(network.config, CropNetworkConfig):
        raise Mp3dError(f"{views.model} has no crop network. Give a model such as default.")
    settings = dataclasses.replace(views, labels=Path(), model=""), network.config
    digest = hashlib.sha256(repr(settings).encode() + views.labels.read_bytes())
    for _, tensor in sorted(folder.parts["keypoints"].tensors.items()):
        digest.update(tensor.tobytes())
    cached = data / "prepared" / f"views_{digest.hexdigest()[:12]}.npz"
    if not cached.exists():
        config, labelled = network.config, views.reader.skeleton(data)
        cutter = PersonCrops(
            labelled, Skeleton(config.joints), config.margin, share=config.token_share
        )
        rows = []
        photos: Iterable[Any] = views.reader.read(data)
        for photo in track(photos, "Views", console=Console(stderr=True)):
            where = photo.name, photo.boxes_xyxy_px, _SAME_BOX_IOU
            ages, postures = (labels[name].of(*where) for name in ("age", "posture"))
            seed = zlib.crc32(photo.name.encode())
            for person in np.flatnonzero((ages >= 0) | (postures >= 0)).tolist():
                rng = np.random.default_rng([seed, person])
                rare = ages[person] > 0 or postures[person] == POSTURES.index("lying")
                for _ in range(count := views.counts[int(rare)]):
                    view = _view(views, config, cutter, photo, person, rng)
                    features, unseen = _read(network, view["crop"][None], view["box_size_px"][None])
                    row: dict[str, Any] = {
                        "features": np.asarray(features, np.float16)[0],
                        "knees_unseen": np.asarray(unseen)[0],
                        "box_px": view["box_px"],
                        "age": ages[person],
                        "posture": postures[person],
                        "weight": np.float32(1 / count),
                        "photo": np.int32(seed >> 1),
                        "person": np.int32(person),
                        "crop_px": np.int32(len(view["crop"])),
                    }
                    rows.append(row)
        if not rows:
            raise Mp3dError(f"{views.labels} has none of the people of {views.reader}.")
        with replacing(cached) as partial, partial.open("wb") as file:
            np.savez(file, allow_pickle=False, **stack(rows))
    with np.load(cached) as stored:
        return dict(stored)


@jax.jit
def _read(network: CropNetwork, *inputs: Array) -> tuple[Array | None, Array]:
    found = network.find_joints(*inputs)
    return found.features, knees_unseen(found.presence * found.sharpness, network.config.joints)


def _view(
    views: Views,
    config: CropNetworkConfig,
    cutter: PersonCrops,
    photo: Photo,
    person: int,
    rng: np.random.Generator,
) -> Example:
    box_px = whole_px = float(np.ptp(photo.boxes_xyxy_px[person].reshape(2, 2), axis=0).max())
    if rng.random() < views.shrunk_chance:
        box_px = min(box_px, np.exp(rng.uniform(*np.log(views.shrunk_px))))
    # `fast` gives larger people the small crop too.
    small = rng.random() < 0.5 or box_px < config.small_box_px
    size_px = config.small_crop_size_px if small else config.crop_size_px
    view = cutter.augmented(photo, person, size_px, views.augmentation, rng)
    scale = np.linalg.norm(view["T_image_crop"][:, 0]) * box_px / whole_px
    if box_px < whole_px and scale < 1:
        few = [max(round(scale * side), 1) for side in size_px]
        crop = Image.fromarray(np.ascontiguousarray(view["crop"])).resize(few, Image.Resampling.BOX)
        view["crop"] = np.asarray(crop.resize(size_px, Image.Resampling.BILINEAR))
    return view | {"box_px": np.array(scale * view["box_size_px"].max(), "f4")}
