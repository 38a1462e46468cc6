import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mp3d_jax.models.detection.rpn import anchors
from mp3d_jax.models.detection.targets import Matches, match
from mp3d_jax.training.rcnn_losses import Labels, Samples, Sampling, draw_samples, losses
from mp3d_jax.weights.importers.keypoint_rcnn import import_keypoint_rcnn
from mp3d_jax.weights.tables import named_tensors
from tests.fixtures import rcnn_inputs as inputs

SAMPLING = Sampling(inputs.ANCHORS, inputs.PROPOSALS, inputs.ROIS, inputs.ROIS // 4)
LOSSES = {
    "objectness": "loss_objectness",
    "anchor_boxes": "loss_rpn_box_reg",
    "classes": "loss_classifier",
    "boxes": "loss_box_reg",
    "keypoints": "loss_keypoint",
}
GRADIENTS = {
    "detector.trunk.stages.1.0.convs.0.kernel": "backbone.body.layer2.0.conv1.weight",
    "detector.fpn.output.0.kernel": "backbone.fpn.layer_blocks.0.0.weight",
    "detector.rpn.conv.kernel": "rpn.head.conv.0.0.weight",
    "keypoints.convs.0.kernel": "roi_heads.keypoint_head.0.weight",
}


@pytest.fixture(scope="module")
def reference():
    return dict(np.load(inputs.REFERENCE))


@pytest.fixture(scope="module")
def model():
    return import_keypoint_rcnn(inputs.checkpoint(), dtype=jnp.float32)


def true_labels():
    """Unused slots hold NaN, which must reach nothing."""
    boxes, joints = np.full((2, 4, 4), np.nan, "f4"), np.full((2, 4, 17, 3), np.nan, "f4")
    for i, own in enumerate(inputs.TRUE_BOXES):
        boxes[i, : len(own)], joints[i, : len(own)] = own, inputs.true_joints(i)
    is_person = np.isfinite(boxes[..., 0])
    fields = boxes - 0.5, is_person, is_person & False, joints[..., :2] - 0.5, joints[..., 2] > 0
    return Labels(*map(jnp.asarray, fields))


@jax.jit
def draw(model, labels, *batch):
    pyramid = model.detector.features(*batch)
    boxes, valid = jax.vmap(anchors)(pyramid)
    matches = jax.vmap(
        lambda *x: match(*x, negative_below=0.3, positive_from=0.7, keep_closest=True)
    )(boxes, valid, labels.true_boxes())
    keys = jax.random.split(jax.random.key(0), 2)
    return valid[0], matches, draw_samples(model, pyramid, labels, keys, SAMPLING)


@jax.jit
def gradients_and_losses(model, labels, samples, *batch):
    def total(model):
        pyramid = model.detector.features(*batch)
        terms, _ = losses(model, pyramid, labels, samples, inputs.ROIS // 4)
        return sum(terms.values()), terms

    with jax.default_matmul_precision("highest"):
        return jax.grad(total, has_aux=True)(model)


def test_anchors_get_torchvisions_labels(model, reference):
    valid, matches, samples = draw(model, true_labels(), *inputs.padded_batch())
    valid, positive, negative = map(np.asarray, (valid, matches.positive, matches.negative))
    np.testing.assert_array_equal(positive[:, valid], reference["anchor_labels"] == 1)
    np.testing.assert_array_equal(negative[:, valid], reference["anchor_labels"] == 0)
    assert not (positive | negative)[:, ~valid].any()
    # The choices are random, but not their number.
    theirs = np.take_along_axis(reference["anchor_labels"], reference["sampled_anchors"], 1)
    assert samples.anchor_matches.positive.sum(1).tolist() == theirs.sum(1).tolist()
    assert samples.roi_matches.positive.sum(1).tolist() == reference["roi_classes"].sum(1).tolist()


def test_losses_and_gradients_match_torchvision_on_its_samples(model, reference):
    labels, batch = true_labels(), inputs.padded_batch()
    valid, matches, _ = draw(model, labels, *batch)
    chosen = jnp.asarray(np.flatnonzero(valid)[reference["sampled_anchors"]])
    people, classes = jnp.asarray(reference["roi_people"]), jnp.asarray(reference["roi_classes"])
    samples = Samples(
        chosen,
        jax.tree.map(lambda x: jnp.take_along_axis(x, chosen, 1), matches),
        jnp.asarray(reference["rois"]),
        Matches(people, classes == 1, classes == 0),
    )
    gradients, terms = gradients_and_losses(model, labels, samples, *batch)
    for ours, theirs in LOSSES.items():
        assert terms[ours] == pytest.approx(reference[theirs], rel=1e-4), ours
    for ours, theirs in GRADIENTS.items():
        error = named_tensors(gradients)[ours][..., :8] - reference[theirs]
        assert np.linalg.norm(error) < 1e-3 * np.linalg.norm(reference[theirs]), ours


def test_photos_without_people_teach_only_background(model):
    labels, batch = true_labels(), inputs.padded_batch()
    labels = labels._replace(is_person=labels.is_crowd)
    gradients, terms = gradients_and_losses(model, labels, draw(model, labels, *batch)[2], *batch)
    assert {name for name, term in terms.items() if term != 0} == {"objectness", "classes"}
    assert all(np.isfinite(x).all() for x in jax.tree.leaves((gradients, terms)))
