"""Stage by stage against torchvision's Keypoint R-CNN, with the same seeded weights."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from mp3d_jax.errors import Mp3dError
from mp3d_jax.models.backbones.resnet import RESNEXT_101_32X8D
from mp3d_jax.models.detection.faster_rcnn import FasterRcnnConfig
from mp3d_jax.models.detection.rpn import anchors
from mp3d_jax.models.hg_rcnn import HgRcnn, HgRcnnConfig
from mp3d_jax.models.keypoints.roi_head import RoiHead, RoiHeadConfig
from mp3d_jax.weights.importers.keypoint_rcnn import import_keypoint_rcnn
from mp3d_jax.weights.tables import named_tensors
from tests.fixtures import rcnn_inputs as inputs


@pytest.fixture(scope="module")
def reference():
    return dict(np.load(inputs.REFERENCE))


@pytest.fixture(scope="module")
def model():
    return import_keypoint_rcnn(inputs.checkpoint(), proposals=inputs.PROPOSALS, dtype=jnp.float32)


def all_stages(model, images, size_hw):
    pyramid = model.detector.features(images, size_hw)
    proposals = model.detector.proposals(pyramid, inputs.PROPOSALS)
    probes = jnp.array([inputs.POOLED_BOXES] * len(images)) - 0.5
    return {
        "maps": pyramid.maps(),
        "anchors": jax.vmap(anchors)(pyramid),
        "rpn": model.detector.rpn(pyramid),
        "proposals": proposals,
        "box_head": model.detector.classify(pyramid, proposals.boxes_xyxy_px),
        "pooled": model.pool(pyramid, probes),
        "heatmaps": model.heatmaps(model.pool(pyramid, probes)),
        "final": model(images, size_hw, inputs.PROPOSALS),
    }


@pytest.fixture(scope="module")
def stages(model):
    """On another canvas than torchvision's, so each test also shows that padding has no effect."""
    with jax.default_matmul_precision("highest"):
        return jax.device_get(jax.jit(all_stages)(model, *inputs.padded_batch()))


def assert_close(ours, theirs, atol=1e-4):
    np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=atol)


def test_pyramid(stages, reference):
    for n, level in enumerate(stages["maps"], 2):
        rows, columns, _ = reference[f"p{n}"].shape
        assert_close(level[-1, :rows, :columns, :2], reference[f"p{n}"])


def test_anchors_and_their_scores(stages, reference):
    (boxes, valid), (logits, deltas) = stages["anchors"], stages["rpn"]
    np.testing.assert_array_equal(boxes[0, valid[0]][::7], reference["anchors"])
    assert_close(logits[:, valid[0]][:, ::7], reference["objectness"])
    assert_close(deltas[:, valid[0]][:, ::29], reference["anchor_deltas"])


def test_proposals_and_box_head(stages, reference):
    assert stages["proposals"].valid.all()
    assert_close(stages["proposals"].boxes_xyxy_px, reference["proposals"], atol=1e-2)
    assert_close(stages["box_head"][0], reference["box_logits"])
    assert_close(stages["box_head"][1], reference["box_deltas"])


def test_roi_align_and_heatmaps(stages, reference):
    assert_close(stages["pooled"].reshape(12, 14, 14, -1)[..., :2], reference["pooled"])
    assert_close(stages["heatmaps"][0, :2, ::16], reference["heatmaps"])


def test_final_boxes_and_keypoints_within_a_tenth_of_a_pixel(stages, reference):
    found, joints = stages["final"]
    for i, valid in enumerate(found.valid):
        assert inputs.PEOPLE <= valid.sum() < inputs.PROPOSALS
        assert_close(found.boxes_xyxy_px[i, valid] + 0.5, reference[f"boxes_{i}"], atol=1e-2)
        assert_close(found.scores[i, valid], reference[f"scores_{i}"])
    assert np.abs(joints.xy_px[:, : inputs.PEOPLE] + 0.5 - reference["keypoints"]).max() < 0.1


def test_a_canvas_that_the_pyramid_cannot_halve_is_refused(model):
    with pytest.raises(Mp3dError, match="multiples of 32"):
        model.find_boxes(jnp.zeros((1, 40, 64, 3), jnp.uint8), jnp.array([[40, 64]]))


def test_the_plain_model_has_torchvisions_size():
    config = HgRcnnConfig(keypoints=RoiHeadConfig(predictor="plain"))
    model = nnx.eval_shape(lambda: HgRcnn(config, dtype=jnp.float32, rngs=nnx.Rngs(0)))
    background_deltas = 4 * 1025
    trained = jax.tree.leaves(nnx.state(model, nnx.Param))
    assert sum(x.size for x in trained) + background_deltas == 59_137_258


def test_the_papers_head_goes_from_512_to_128_channels_and_down_to_7_by_7(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")  # A CPU uses matrix products.
    head = nnx.eval_shape(
        lambda: RoiHead(256, RoiHeadConfig(), dtype=jnp.bfloat16, rngs=nnx.Rngs(0))
    )
    assert head.predictor.narrow.kernel.shape == (512, 128)
    program = jax.make_jaxpr(lambda head, x: head(x))(head, jnp.zeros((2, 14, 14, 256)))
    convs = [e.outvars[0].aval for e in program.eqns if e.primitive.name == "conv_general_dilated"]
    assert [x.shape[1] for x in convs if x.shape[-1] == 128] == [56, 28, 14, 7, 7, 14, 28, 56]
    assert {x.dtype.name for x in convs} == {"bfloat16"}
    assert program.out_avals[0].shape == (2, 17, 56, 56)


def test_the_papers_whole_network_traces():
    config = HgRcnnConfig(FasterRcnnConfig(RESNEXT_101_32X8D))
    model = nnx.eval_shape(lambda: HgRcnn(config, dtype=jnp.bfloat16, rngs=nnx.Rngs(0)))
    _, joints = jax.eval_shape(lambda m, *batch: m(*batch, 5), model, *inputs.padded_batch())
    assert joints.xy_px.shape == (2, 5, 17, 2)


def test_a_loss_on_the_joints_reaches_the_hourglass_and_the_trunk(model):
    head = RoiHeadConfig(convs=1, channels=4, hourglass_channels=4)
    config = HgRcnnConfig(model.config.detector, head)
    network = nnx.eval_shape(lambda: HgRcnn(config, dtype=jnp.float32, rngs=nnx.Rngs(0)))
    random = np.random.default_rng(0)
    network = jax.tree.map(lambda x: random.normal(0, 0.3, x.shape).astype("f4"), network)
    images, boxes = inputs.image(64, 64)[None], jnp.array([[[5.0, 8, 40, 60]]])

    def loss(network):
        pyramid = network.detector.features(jnp.asarray(images), jnp.array([[64, 64]]))
        return network.find_joints(network.pool(pyramid, boxes), boxes).xy_px.sum()

    gradients = named_tensors(jax.jit(jax.grad(loss))(network))
    reached = [name for name in gradients if "hourglass" in name and name.endswith("kernel")]
    for name in (*reached, "detector.trunk.stem.kernel"):
        assert 0 < np.abs(gradients[name]).max() < np.inf, name
