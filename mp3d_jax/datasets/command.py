"""The command line of `python -m mp3d_jax.datasets`."""

import dataclasses
import itertools
import sys
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import tyro

from mp3d_jax.datasets.builders import Reader, make_builder, open_motions, open_photos
from mp3d_jax.datasets.bvh_folder import Bvh
from mp3d_jax.datasets.coco import Coco
from mp3d_jax.datasets.human36m import Human36m
from mp3d_jax.datasets.lip import Lip
from mp3d_jax.datasets.lsp import Lsp
from mp3d_jax.datasets.mocap import AsfAmc
from mp3d_jax.datasets.mpi_inf_3dhp import MpiInf3dhp
from mp3d_jax.datasets.mpii import Mpii
from mp3d_jax.datasets.muco import Muco
from mp3d_jax.datasets.panoptic import Panoptic
from mp3d_jax.datasets.samples import sheet
from mp3d_jax.errors import Mp3dError
from mp3d_jax.io.files import replacing

READERS: dict[str, Reader] = {
    "coco": Coco("coco/annotations/person_keypoints_train2017.json", "coco/train2017"),
    "mpii": Mpii("mpii/mpii_human_pose_v1_u12_1.mat", "mpii/images"),
    "lsp": Lsp("lsp"),
    "lspet": Lsp("lspet"),
    "lip": Lip("lip/lip_train_set.csv", "lip/train_images"),
    "3dhp": MpiInf3dhp("mpi_inf_3dhp", subjects=(1, 2, 3, 4, 5, 6, 7)),
    "muco": Muco("muco"),
    "h36m": Human36m("h36m", subjects=(1, 5, 6, 7, 8)),
    # None of the sequences that are scored on.
    "panoptic": Panoptic("panoptic", ("160906_band1",), ("00_16", "00_30")),
    "asf-amc": AsfAmc("mocap/asf_amc.tar.xz"),
    "bvh": Bvh("bvh"),
}
_USAGE = (
    "usage: python -m mp3d_jax.datasets {prepare,draw} DATASET [--FIELD VALUE ...] [--help]\n"
    f"DATASET is one of: {' '.join(READERS)}"
)


@dataclasses.dataclass(frozen=True)
class Prepare:
    """Convert a dataset once, as its first training run otherwise would."""

    data: Path = Path("data")
    """The datasets' folder. The result goes into prepared/ there."""

    def run(self, reader: Reader) -> None:
        count = len(_open(reader, self.data))
        print(f"{count} examples are ready in {make_builder(reader, self.data).data_dir}")


@dataclasses.dataclass(frozen=True)
class Draw:
    """Draw examples with their labels: random ones of a prepared dataset, or else its first."""

    out: Path
    """The PNG file to write."""
    data: Path = Path("data")
    """The datasets' folder."""
    count: int = 9
    seed: int = 0

    def run(self, reader: Reader) -> None:
        if not (1 <= self.count <= 300 and self.seed >= 0 and self.out.suffix.lower() == ".png"):
            raise Mp3dError("Give --count from 1 to 300, --seed from 0, and --out ending in .png.")
        if make_builder(reader, self.data).is_prepared():
            stored = _open(reader, self.data)
            order = np.random.default_rng(self.seed).permutation(len(stored))
            examples, which = [stored[i] for i in order[: self.count].tolist()], "random"
        else:
            examples, which = list(itertools.islice(reader.read(self.data), self.count)), "first"
        if not examples:
            raise Mp3dError(f"{reader} has nothing to draw. Check its files and its settings.")
        with replacing(self.out) as partial:
            sheet(examples, reader.skeleton(self.data)).save(partial, "PNG")
        print(f"Drew {len(examples)} {which} examples in {self.out}")


def main(arguments: list[str]) -> None:
    actions = {"prepare": Prepare, "draw": Draw}
    if {"-h", "--help"} & set(arguments[:2]):
        print(_USAGE)
        return
    if len(arguments) < 2 or arguments[0] not in actions or arguments[1] not in READERS:
        sys.exit(_USAGE)
    default, unprefixed = READERS[arguments[1]], tyro.conf.arg(name="")
    fields: list[Any] = [
        ("action", Annotated[actions[arguments[0]], unprefixed]),
        ("reader", Annotated[type(default), unprefixed], default),
    ]
    try:
        parsed: Any = tyro.cli(
            dataclasses.make_dataclass("Arguments", fields),
            prog=" ".join(["python -m mp3d_jax.datasets", *arguments[:2]]),
            description=actions[arguments[0]].__doc__,
            args=arguments[2:],
        )
        parsed.action.run(parsed.reader)
    except Mp3dError as error:
        sys.exit(str(error))


def _open(reader: Reader, root: Path) -> Any:
    return (open_motions if isinstance(reader, AsfAmc | Bvh) else open_photos)(reader, root)
