"""Fine-tuning HG-RCNN and its lifter together, through soft-argmax, on 2D and 3D photos."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar, cast

import grain
import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from mp3d_jax.datasets.batches import by_step, stack
from mp3d_jax.datasets.builders import open_photos
from mp3d_jax.datasets.footage import Footage
from mp3d_jax.datasets.whole_photos import NO_AUGMENTATION, PhotoAugmentation, WholePhotos3d
from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.skeletons import Skeleton
from mp3d_jax.models.box_lifter import BoxLifter, BoxLifterConfig
from mp3d_jax.models.detection.pyramid import Pyramid
from mp3d_jax.models.hg_rcnn import HgRcnn
from mp3d_jax.runtime import compute_dtype, cpu_count
from mp3d_jax.training.losses.pose_errors import pose_errors_m, require_labels
from mp3d_jax.training.rcnn_losses import forward
from mp3d_jax.training.rcnn_task import RcnnTask
from mp3d_jax.training.recipe import Batch, Goal, Metrics, Pictures, Run
from mp3d_jax.weights.folder import Part, read_folder
from mp3d_jax.weights.hg_rcnn import export_hg_rcnn
from mp3d_jax.weights.parts import load_lifter
from mp3d_jax.weights.registry import export_network
from mp3d_jax.weights.tables import fill, named_tensors

_BOX_JITTER = 0.04
"""Of each edge, as a share of the box: about a detector's error."""


class HgRcnn3d(HgRcnn):
    """The 2D network, with the lifter that reads its heatmaps."""

    def __init__(self, network: HgRcnn, lifter: BoxLifter) -> None:
        self.config = network.config
        self.detector, self.keypoints, self.lifter = network.detector, network.keypoints, lifter

    def lift(
        self,
        pyramid: Pyramid,
        boxes_xyxy_px: Float[Array, "batch 4"],
        confidence: Float[Array, "batch input"],
    ) -> Float[Array, "batch joint 3"]:
        """The root-relative pose in one box of each image."""
        pooled = self.pool(pyramid, boxes_xyxy_px[:, None])[:, 0]
        inputs = Skeleton(self.config.keypoints.joints).indices(*self.lifter.config.inputs)
        xy_px = self.find_joints(pooled, boxes_xyxy_px).xy_px[:, inputs]
        return self.lifter(xy_px, confidence, boxes_xyxy_px).joints_root_m


@dataclasses.dataclass(frozen=True, kw_only=True)
class EndToEndTask(RcnnTask):
    """All photos get the five 2D losses. `start_from` gives the lifter's first weights too.

    The canvas is square whatever `aspects` says, as Human3.6M's frames are.
    """

    goal: ClassVar[Goal | None] = ("mpjpe_mm", "min")

    train_3d: Footage
    held_out_3d: Footage
    lifter: BoxLifterConfig
    share_3d: float = 0.5
    """Of the photos in a batch."""
    weight_3d: float = 10.0
    """Of the mean joint error in metres, beside the 2D losses."""
    hide_chance: float = 0.02
    """Of each of the lifter's inputs, since inference hides the joints that it cannot see."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_labels(self.lifter, self.train_3d.JOINTS, self.held_out_3d.JOINTS)
        head = self.network.keypoints
        if head.decoding != "soft_argmax":
            raise Mp3dError(
                f"{head.decoding} has no gradient. "
                "Set --task.network.keypoints.decoding soft_argmax."
            )
        if not set(self.lifter.inputs) <= set(head.joints):
            raise Mp3dError(
                "The lifter reads joints that the network does not find. "
                f"Set --task.lifter.inputs to some of: {' '.join(head.joints)}"
            )
        if not (0 < self.share_3d < 1 and 0 < self.weight_3d < math.inf):
            raise Mp3dError("Make --task.share-3d between 0 and 1, and --task.weight-3d above 0.")
        if not 0 <= self.hide_chance < 1:
            raise Mp3dError(f"--task.hide-chance is {self.hide_chance}. Keep it in [0, 1).")

    def build(self, rngs: nnx.Rngs) -> HgRcnn3d:
        lifter = BoxLifter(self.lifter, dtype=compute_dtype(), rngs=rngs)
        if self.start_from:
            trained = load_lifter(read_folder(self.start_from))
            if trained.config != self.lifter:
                raise Mp3dError(
                    f"The lifter in {self.start_from} is not --task.lifter. Start from the export "
                    "of a config like lifter_h36m.py, with the same joints and sizes."
                )
            fill(lifter, jax.device_get(named_tensors(trained)), what=self.start_from)
        return HgRcnn3d(super().build(rngs), lifter)

    def batches(self, data: Path, run: Run) -> Iterator[Batch]:
        flat_photos, flat_example = self._open(self.train, data, self.augmentation)
        example = self._example_3d(self.train_3d, self.augmentation)
        no_pose = {
            "joints_camera_m": np.zeros((len(self.train_3d.JOINTS), 3), np.float32),
            "has_3d": np.array(False),
        }
        sources = [
            flat_photos.map(lambda photo: lambda rng: flat_example(photo, rng) | no_pose),
            open_photos(self.train_3d, data).map(lambda photo: functools.partial(example, photo)),
        ]
        mixed = grain.MapDataset.mix(
            [source.shuffle(run.seed).repeat() for source in sources],
            [1 - self.share_3d, self.share_3d],
        )
        rows = run.local_rows

        def batch(step: int) -> Batch:
            seeds = {row: np.random.default_rng([run.seed, step, row]) for row in rows}
            return stack([mixed[step * run.batch_size + row](rng) for row, rng in seeds.items()])

        return by_step(batch, run.steps, cpu_count())

    def validation(self, data: Path) -> list[Batch]:
        """Each 2D batch, which shows what is being forgotten, comes with as many 3D photos."""
        batches = super().validation(data)
        if not batches:
            return []
        photos = open_photos(self.held_out_3d, data).shuffle(0).repeat()
        example, rng = self._example_3d(self.held_out_3d, NO_AUGMENTATION), np.random.default_rng(0)
        examples = (example(photos[i], rng) for i in itertools.count())
        return [{"2d": b, "3d": stack([next(examples) for _ in b["seed"]])} for b in batches]

    def loss(self, model: HgRcnn, batch: Batch, key: Array) -> tuple[Float[Array, ""], Metrics]:
        terms, outputs = forward(model, batch, self.sampling)
        error_m = self.pose_error_m(cast(HgRcnn3d, model), outputs["pyramid"], batch)
        terms["pose"] = self.weight_3d * error_m
        return self.with_extra_losses(
            sum(terms.values(), jnp.zeros(())), terms, model, batch, **outputs
        )

    def pose_error_m(self, model: HgRcnn3d, pyramid: Pyramid, batch: Batch) -> Float[Array, ""]:
        """From the true box, jittered. A 3D photo's one person is in its first slot."""

        def disturbed(seed: Array, box: Array) -> tuple[Array, Array]:
            box_key, hide_key = jax.random.split(jax.random.fold_in(jax.random.key(seed), 1))
            shift = _BOX_JITTER * jax.random.normal(box_key, (4,)) * jnp.tile(box[2:] - box[:2], 2)
            hidden = jax.random.bernoulli(hide_key, self.hide_chance, (len(self.lifter.inputs),))
            return box + shift, jnp.where(hidden, 0.0, 1.0)

        boxes, confidence = jax.vmap(disturbed)(batch["seed"], batch["boxes_xyxy_px"][:, 0])
        pose_m = model.lift(pyramid, boxes, confidence)
        errors = pose_errors_m(pose_m, self.lifter, batch["joints_camera_m"], self.train_3d.JOINTS)
        # Over the expected count and not the actual one, which would differ between micro-batches.
        return jnp.sum(errors, where=batch["has_3d"]) / (self.share_3d * len(errors))

    def score(self, model: HgRcnn, batch: Batch, key: Array) -> Metrics:
        """MPJPE is of each photo's best box, right or wrong, and with every input given."""
        photos = batch["3d"]
        pyramid, found = model.find_boxes(photos["image"], photos["size_hw"])
        given = jnp.ones((len(photos["image"]), len(self.lifter.inputs)))
        pose_m = cast(HgRcnn3d, model).lift(pyramid, found.boxes_xyxy_px[:, 0], given)
        labelled = self.held_out_3d.JOINTS
        errors_m = pose_errors_m(pose_m, self.lifter, photos["joints_camera_m"], labelled)
        return super().score(model, batch["2d"], key) | {"mpjpe_mm": 1000 * errors_m.mean()}

    def pictures(self, model: HgRcnn, batch: Batch, key: Array) -> Pictures:
        return super().pictures(model, batch["3d"], key)

    def export(self, model: HgRcnn) -> dict[str, Part]:
        start = self.start_from or self.imagenet or "random weights"
        training = {"data": [repr(self.train), repr(self.train_3d)], "started from": start}
        lifter = cast(HgRcnn3d, model).lifter
        return export_hg_rcnn(model, training) | export_network(lifter, training)

    def _example_3d(self, footage: Footage, how: PhotoAugmentation) -> WholePhotos3d:
        target = Skeleton(self.network.keypoints.joints)
        return WholePhotos3d(footage.JOINTS, target, self.canvas_px, self.slots, how)
