"""ViTPose++ against transformers, on seeded weights: its real ones have not run here."""

import dataclasses
import json

import huggingface_hub
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy
from flax import nnx

from mp3d_jax.errors import Mp3dError
from mp3d_jax.functional.top_down import TopDown
from mp3d_jax.functional.vitpose import VitPoseTopDown
from mp3d_jax.geometry.boxes import Detections
from mp3d_jax.geometry.crops import transform
from mp3d_jax.geometry.images import mipmap, resample
from mp3d_jax.weights.folder import read_folder
from mp3d_jax.weights.registry import load_network
from tests.fixtures.detr_inputs import seeded_tensors
from tests.fixtures.tiny import tiny_top_down
from tests.fixtures.vitpose_inputs import BOXES_XYWH, CROP_SIZE_PX, IMAGE, REFERENCE, SIZES, peaks

THEIRS = dict(np.load(REFERENCE))
SIZE_PX = np.array(IMAGE.shape[1::-1])


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    model, trunks = read_folder("vitpose"), tmp_path_factory.mktemp("trunks")
    (folder := trunks / "usyd-community" / "vitpose-plus-small").mkdir(parents=True)
    tensors = seeded_tensors(json.loads(THEIRS["shapes"].item()))
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    config = SIZES | {"crop_size_px": CROP_SIZE_PX}
    model.parts["keypoints"] = dataclasses.replace(model.parts["keypoints"], config=config)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MP3D_TRUNKS", str(trunks))
        network = load_network(model, "keypoints", jnp.float32)
    tiny = tiny_top_down()
    return VitPoseTopDown(tiny.detector, tiny.config, network)


@pytest.fixture(scope="module")
def crops(stage):
    corners = np.c_[BOXES_XYWH[:, :2], BOXES_XYWH[:, :2] + BOXES_XYWH[:, 2:]]
    boxes = Detections(corners, np.ones(2, "f4"), np.ones(2, bool))
    return stage.crops(boxes, SIZE_PX, np.zeros(2, int))


@pytest.mark.usefixtures("unchecked")  # `read` gives the pixels that it would pass on.
def test_heatmaps_from_boxes_match_transformers(stage, crops, monkeypatch):
    monkeypatch.setattr(TopDown, "read", lambda _, pixels, crops: pixels)

    @nnx.jit
    def run(stage, crops):
        image = mipmap(jnp.asarray(IMAGE, jnp.float32), SIZE_PX)
        pixels = jax.vmap(resample, (None, 0, None))(image, crops.T_image_crop, CROP_SIZE_PX)
        pixels = stage.read(pixels, crops)
        return stage.keypoints(pixels), stage.keypoints.find_joints_twice(pixels, crops.box_size_px)

    heatmaps, twice = run(stage, crops)
    np.testing.assert_allclose(heatmaps, THEIRS["heatmaps"], atol=1e-4)
    np.testing.assert_allclose(twice.sharpness, THEIRS["mirrored_peaks"].clip(0, 1), atol=1e-4)


def test_decoded_joints_match_transformers(stage, crops):
    found = jax.jit(stage.keypoints.decode)(peaks())
    xy_px = jax.vmap(transform)(crops.T_image_crop, found.xy_crop_px)
    np.testing.assert_allclose(xy_px, THEIRS["joints_of_peaks"][..., :2], atol=0.01)
    np.testing.assert_allclose(found.presence * found.sharpness, THEIRS["joints_of_peaks"][..., 2])


def test_an_empty_heatmap_gives_an_unseen_joint_and_finite_gradients(stage):
    def total(heatmaps):
        found = stage.keypoints.decode(heatmaps)
        return found.xy_crop_px.sum(), found.presence

    (value, presence), gradient = jax.jit(jax.value_and_grad(total, has_aux=True))(0 * peaks())
    assert np.isfinite(value)
    assert np.isfinite(gradient).all()
    assert not presence.any()


@pytest.mark.parametrize(("name", "size"), [("vitpose", "small"), ("vitpose-plus-huge", "huge")])
def test_a_failed_download_gives_one_line(monkeypatch, name, size):
    def offline(*_, **__):
        raise OSError("no\nroute")

    monkeypatch.delenv("MP3D_TRUNKS", raising=False)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", offline)
    line = rf"^Could not download usyd-community/vitpose-plus-{size} .*MP3D_TRUNKS=DIR\.$"
    with pytest.raises(Mp3dError, match=line):
        load_network(read_folder(name), "keypoints", jnp.float32)
