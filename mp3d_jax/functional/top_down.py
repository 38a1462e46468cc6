"""The top-down models' 2D stage: boxes from a detector, then joints from each person's crop."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from mp3d_jax.functional.orientation import TURNS, quarter_turns, turned_box
from mp3d_jax.geometry.arrays import Values, namespace
from mp3d_jax.geometry.boxes import Detections, longer_side
from mp3d_jax.geometry.crops import crop_around, transform
from mp3d_jax.geometry.images import Letterbox, Mipmap, Region, Size, letterbox, resample
from mp3d_jax.geometry.people import People
from mp3d_jax.geometry.skeletons import Skeleton
from mp3d_jax.models.detection.dense_head import DenseHead
from mp3d_jax.models.detection.detr import Detr
from mp3d_jax.models.detection.merging import merged
from mp3d_jax.models.detection.nms import top_k
from mp3d_jax.models.keypoints.crop_network import CropNetwork
from mp3d_jax.models.keypoints.probes import Probe, knees_unseen
from mp3d_jax.models.keypoints.vitpose import VitPose
from mp3d_jax.weights.parts import DetectorConfig

_SEEN_PRESENCE = 0.15
_HALF_SCORE_PX = 20


class Crops(NamedTuple):
    """What the keypoint stage needs to know of each person's crop, apart from its pixels."""

    boxes: Detections
    small: Bool[Values, "*batch"]
    """Which of the two sizes it has."""
    T_image_crop: Float[Values, "*batch 2 3"]
    box_size_px: Float[Values, "*batch 2"]
    """In the crop."""
    image_size_px: Int[Values, "*batch 2"]


class TopDown(nnx.Module):
    def __init__(
        self,
        detector: Detr,
        config: DetectorConfig,
        keypoints: CropNetwork | VitPose,
        age: Probe | None = None,
        posture: Probe | None = None,
        *,
        dense_head: DenseHead | None = None,
    ) -> None:
        self.detector, self.config, self.dense_head = detector, config, dense_head
        self.keypoints, self.age, self.posture = keypoints, age, posture
        self.skeleton = Skeleton(keypoints.config.joints)

    def letterbox(self, region: Region) -> tuple[Letterbox, Size]:
        return letterbox(region, self.config.canvas_px)

    def __call__(
        self,
        images: Mipmap,
        canvases: Float[Array, "batch height width 3"],
        views: Letterbox,
        slots: int,
        min_score: ArrayLike,
    ) -> People:
        found = self.detect(canvases, views)
        found = found._replace(valid=self.worth_a_crop(found, min_score))
        promise = jnp.where(found.valid, best_score(found), -1)
        order = jax.vmap(lambda scores: top_k(scores, min(slots, len(scores)))[1])(promise)
        best = jax.vmap(lambda boxes, own: jax.tree.map(lambda x: x[own], boxes))(found, order)
        # One slot of every image at a time, so that the slots which nobody fills cost nothing.
        read = jax.checkpoint(lambda slot: self._read_slot(images, slot))
        people = _swapped(jax.lax.map(read, _swapped(best)))
        return people.replace(overflow=found.valid.sum(axis=-1) > slots)

    def detect(
        self, canvases: Float[Array, "batch height width 3"], views: Letterbox
    ) -> Detections:
        """All of the detector's candidates, however weak, in the pixels of the images."""
        stages = self.detector.stages(canvases, views.size_hw)
        found = self.detector.from_features(stages[-1], views.size_hw)
        if self.dense_head is not None:
            found = jax.vmap(merged)(found, self.dense_head(stages, views.size_hw))
        boxes = jax.vmap(Letterbox.boxes_to_image)(views, found.boxes_xyxy_px)
        return found._replace(boxes_xyxy_px=boxes)

    def worth_a_crop(self, found: Detections, min_score: ArrayLike) -> Bool[Values, "..."]:
        large = longer_side(found.boxes_xyxy_px) >= self.config.min_box_px
        likely = (found.scores >= self.config.min_box_score) & (best_score(found) >= min_score)
        return found.valid & large & likely

    def crop_size(self, small: bool) -> Size:
        config = self.keypoints.config
        return config.small_crop_size_px if small else config.crop_size_px

    def crops(
        self,
        boxes: Detections,
        image_size_px: Int[Values, "*#batch 2"],
        turns: Int[Values, "*batch"],
    ) -> Crops:
        """In which people who are `turns` from upright stand up."""
        xp, config = namespace(*boxes, turns), self.keypoints.config
        R = xp.asarray(TURNS)[turns]
        corners = turned_box(boxes.boxes_xyxy_px, R.mT)
        small = longer_side(corners) < config.small_box_px
        sizes = (np.array(self.crop_size(is_small), "f4") for is_small in (True, False))
        size_px = xp.where(small[..., None], *sizes)
        T, box_size_px = crop_around(corners, size_px, config.margin, config.token_share)
        T = (R[..., None] * T[..., None, :, :]).sum(-2)
        return Crops(
            boxes, small, T, box_size_px, xp.broadcast_to(image_size_px, box_size_px.shape)
        )

    def read(self, pixels: Float[Array, "batch height width 3"], crops: Crops) -> People:
        """One person for each crop."""
        network = self.keypoints
        find = network.find_joints_twice if network.config.mirrored else network.find_joints
        found = find(pixels, crops.box_size_px)
        xy_px = jax.vmap(transform)(crops.T_image_crop, found.xy_crop_px)
        inside = jnp.all((xy_px >= -0.5) & (xy_px <= crops.image_size_px[:, None] - 0.5), axis=-1)
        seen = inside & (found.presence >= _SEEN_PRESENCE)
        # The half joint keeps someone with hardly any joints from scoring well on those few.
        quality = jnp.sum(found.presence * found.similarity, -1) / (found.presence.sum(-1) + 0.5)
        boxes, confidence = crops.boxes, seen * found.presence * found.sharpness
        score = best_score(boxes) * quality
        people = People(boxes.boxes_xyxy_px, score, xy_px, confidence, boxes.valid)
        if found.features is None:
            return people
        looks = found.features, longer_side(people.box)
        if self.age is not None:
            people = people.replace(age_log_odds=self.age(*looks))
        if self.posture is not None:
            unseen = knees_unseen(confidence, self.skeleton.joints)[:, None]
            people = people.replace(posture_log_odds=unseen * self.posture(*looks))
        return people

    def unread(self, boxes: Detections) -> People:
        """Nobody, in the shapes that `read` gives."""
        xp, count = namespace(*boxes), len(boxes.valid)
        zeros = xp.zeros((count, len(self.skeleton), 2), boxes.scores.dtype)
        blank = boxes.boxes_xyxy_px, zeros[:, 0, 0], zeros, zeros[..., 0], boxes.valid & False
        age, posture = (
            None if probe is None else xp.zeros((count, probe.classes), zeros.dtype)
            for probe in (self.age, self.posture)
        )
        return People(*blank, age_log_odds=age, posture_log_odds=posture)

    def _read_slot(self, images: Mipmap, boxes: Detections) -> People:
        """Whoever turns out not to be upright is read again in a turned crop."""

        def read(people: People, first: Array) -> tuple[People, None]:
            turns = quarter_turns(people, self.skeleton)
            crops = self.crops(boxes, images.size_px, turns)
            for small in (False, True) if self.keypoints.config.small_box_px else (False,):
                wanted = boxes.valid & (crops.small == small) & (first | (turns > 0))

                def update(people: People, small: bool = small, wanted: Array = wanted) -> People:
                    cut = jax.vmap(resample, (0, 0, None))
                    new = self.read(cut(images, crops.T_image_crop, self.crop_size(small)), crops)
                    return better(new.replace(valid=wanted), people)

                people = jax.lax.cond(wanted.any(), update, lambda people: people, people)
            return people, None

        return jax.lax.scan(read, self.unread(boxes), jnp.array([True, False]))[0]


def better(new: People, old: People) -> People:
    """Of two readings of the same people, along one axis."""
    xp, wins = namespace(new.score), new.valid & (new.score >= old.score)
    return jax.tree.map(lambda a, b: xp.where(wins, a.T, b.T).T, new, old)


def best_score(boxes: Detections) -> Float[Values, "..."]:
    """What someone in each box can score. An enlarged crop looks sharper than it is."""
    squared_px = longer_side(boxes.boxes_xyxy_px) ** 2
    return boxes.scores * squared_px / (squared_px + _HALF_SCORE_PX**2)


def _swapped(tree: Any) -> Any:
    return jax.tree.map(lambda x: x.swapaxes(0, 1), tree)
