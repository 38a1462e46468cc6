"""HG-RCNN's five losses, with the thresholds and normalisers of torchvision's Keypoint R-CNN."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int, Key

from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.boxes import Detections
from mp3d_jax.models.detection import box_coding
from mp3d_jax.models.detection.pyramid import Pyramid
from mp3d_jax.models.detection.rpn import anchors
from mp3d_jax.models.detection.targets import Matches, TrueBoxes, match, sample
from mp3d_jax.models.hg_rcnn import CENTRE_FROM_CORNER_PX, HgRcnn
from mp3d_jax.models.keypoints.roi_head import CELLS
from mp3d_jax.training.losses import masked_mean
from mp3d_jax.training.recipe import Batch, Metrics

_SMOOTH_L1_BETA = 1 / 9


@dataclasses.dataclass(frozen=True)
class Sampling:
    """How many boxes of each image are trained on. The defaults are Mask R-CNN's."""

    anchors: int = 256
    """At most half of them on people."""
    proposals: int = 2000
    rois: int = 512
    """Drawn from the proposals and the true boxes, at most a quarter of them on people."""
    keypoint_rois: int = 128
    """Of those on people. Most of a step's time and memory goes to these."""

    def __post_init__(self) -> None:
        if min(self.anchors // 2, self.proposals, self.rois // 4, self.keypoint_rois) < 1:
            raise Mp3dError(f"{self} leaves no room for a positive sample. Raise the counts.")


class Labels(NamedTuple):
    """In the canvas's pixels. A slot holds a person, a crowd region, or neither."""

    boxes_xyxy_px: Float[Array, "*batch person 4"]
    is_person: Bool[Array, "*batch person"]
    is_crowd: Bool[Array, "*batch person"]
    joints_px: Float[Array, "*batch person joint 2"]
    labelled: Bool[Array, "*batch person joint"]

    def true_boxes(self) -> TrueBoxes:
        used = (self.is_person | self.is_crowd)[..., None]
        boxes = jnp.where(used, self.boxes_xyxy_px + CENTRE_FROM_CORNER_PX, 0)
        return TrueBoxes(boxes, self.is_person, self.is_crowd)


class Samples(NamedTuple):
    """The anchors and the regions of interest that one step trains on."""

    anchors: Int[Array, "*batch anchor"]
    anchor_matches: Matches
    rois_xyxy: Float[Array, "*batch roi 4"]
    """Counted from the image's corner, like all the detector's boxes."""
    roi_matches: Matches


def labels_of(batch: Batch) -> Labels:
    return Labels(*(batch[name] for name in Labels._fields))


def forward(model: HgRcnn, batch: Batch, sampling: Sampling) -> tuple[Metrics, dict[str, Any]]:
    """The five losses of a batch, and what the network worked out on the way."""
    # Seeded by the example and not by the step, so that micro-batches draw the same samples.
    keys, labels = jax.vmap(jax.random.key)(batch["seed"]), labels_of(batch)
    pyramid = model.detector.features(batch["image"], batch["size_hw"])
    samples = draw_samples(model, pyramid, labels, keys, sampling)
    terms, outputs = losses(model, pyramid, labels, samples, sampling.keypoint_rois)
    return terms, outputs | {"pyramid": pyramid, "samples": samples}


def draw_samples(
    model: HgRcnn, pyramid: Pyramid, labels: Labels, keys: Key[Array, " batch"], sampling: Sampling
) -> Samples:
    """With a key for each image, so that its samples do not depend on the rest of the batch."""
    proposals = model.detector.proposals(pyramid, sampling.proposals)
    draw = functools.partial(_draw, sampling=sampling)
    return jax.vmap(draw)(pyramid, proposals, labels.true_boxes(), keys)


def losses(
    model: HgRcnn, pyramid: Pyramid, labels: Labels, samples: Samples, keypoint_rois: int
) -> tuple[Metrics, dict[str, Array]]:
    """The terms, whose plain sum is minimised, and the keypoint head's outputs.

    With nothing to learn from, a term is 0.
    """
    truth = labels.true_boxes().boxes_xyxy
    objectness, anchor_boxes = _box_losses(
        *model.detector.rpn.at(pyramid, samples.anchors),
        _pick(jax.vmap(anchors)(pyramid)[0], samples.anchors),
        truth,
        samples.anchor_matches,
        box_coding.FOR_ANCHORS,
    )
    classes, boxes = _box_losses(
        *model.detector.classify(pyramid, samples.rois_xyxy),
        samples.rois_xyxy,
        truth,
        samples.roi_matches,
        box_coding.FOR_PROPOSALS,
    )
    keypoints, outputs = _keypoint_loss(model, pyramid, labels, samples, keypoint_rois)
    terms = {
        "objectness": objectness,
        "anchor_boxes": anchor_boxes,
        "classes": classes,
        "boxes": boxes,
        "keypoints": keypoints,
    }
    return terms, outputs


def _draw(
    pyramid: Pyramid, proposals: Detections, truth: TrueBoxes, key: Array, sampling: Sampling
) -> Samples:
    anchor_key, roi_key = jax.random.split(key)
    matches = match(
        *anchors(pyramid), truth, negative_below=0.3, positive_from=0.7, keep_closest=True
    )
    chosen, anchor_matches = sample(anchor_key, matches, sampling.anchors, sampling.anchors // 2)
    # With the true boxes among them, the heads have positives before the proposals are any good.
    rois = jnp.concatenate([proposals.boxes_xyxy_px, truth.boxes_xyxy])
    valid = jnp.concatenate([proposals.valid, truth.is_person])
    matches = match(rois, valid, truth, negative_below=0.5, positive_from=0.5, keep_closest=False)
    index, roi_matches = sample(roi_key, matches, sampling.rois, sampling.rois // 4)
    return Samples(chosen, anchor_matches, rois[index], roi_matches)


def _box_losses(
    logits: Float[Array, "batch box"],
    deltas: Float[Array, "batch box 4"],
    reference_xyxy: Float[Array, "batch box 4"],
    truth_xyxy: Float[Array, "batch person 4"],
    matches: Matches,
    weights: box_coding.Weights,
) -> tuple[Float[Array, ""], Float[Array, ""]]:
    """Cross-entropy of all samples and smooth L1 of the positives, both over the number of all."""
    used = matches.positive | matches.negative
    count = jnp.maximum(used.sum(), 1)
    entropy = optax.sigmoid_binary_cross_entropy(logits, matches.positive)
    wanted = box_coding.encode(_pick(truth_xyxy, matches.person), reference_xyxy, weights)
    error = optax.huber_loss(deltas, wanted, delta=_SMOOTH_L1_BETA).sum(-1) / _SMOOTH_L1_BETA
    return jnp.sum(entropy, where=used) / count, jnp.sum(error, where=matches.positive) / count


def _keypoint_loss(
    model: HgRcnn, pyramid: Pyramid, labels: Labels, samples: Samples, count: int
) -> tuple[Float[Array, ""], dict[str, Array]]:
    """Cross-entropy against the one cell that holds the joint, over labelled joints in the box."""
    rois_px, matches = samples.rois_xyxy - CENTRE_FROM_CORNER_PX, samples.roi_matches
    low, high = rois_px[..., None, :2], rois_px[..., None, 2:]
    joints_px = _pick(labels.joints_px, matches.person)
    inside = jnp.all((joints_px >= low) & (joints_px <= high), axis=-1)
    used = inside & _pick(labels.labelled, matches.person) & matches.positive[..., None]
    xy = jnp.where(used[..., None], (joints_px - low) * (CELLS / (high - low)), 0)
    xy = jnp.minimum(xy.astype(jnp.int32), CELLS - 1)
    # Positives are already in random order. Those without a joint would only take up slots.
    order = jnp.argsort(~used.any(axis=-1), axis=-1, stable=True)[:, :count]
    logits = model.heatmaps(model.pool(pyramid, _pick(rois_px, order)))
    cell, used = _pick(xy[..., 1] * CELLS + xy[..., 0], order), _pick(used, order)
    entropy = optax.softmax_cross_entropy_with_integer_labels(logits.reshape(*cell.shape, -1), cell)
    outputs = {"logits": logits, "rois_px": _pick(rois_px, order), "used": used}
    return masked_mean(entropy, used), outputs | {"person": _pick(matches.person, order)}


def _pick(rows: Array, index: Int[Array, "batch chosen"]) -> Array:
    return jax.vmap(lambda own, chosen: own[chosen])(rows, index)
