"""The pure function under JAX's transformations, with tiny networks, and against `predict`."""

import functools
import os
import re
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image

import mp3d_jax
from mp3d_jax import functional
from mp3d_jax.placement import Term
from tests.fixtures.tiny import smooth_images, tiny_model

IMAGES = smooth_images(2)


@pytest.fixture(scope="module")
def tiny():
    return tiny_model()


def at_depth(estimate, metres):
    return (estimate.translation[0, 2] - metres) / 0.5


@pytest.mark.parametrize("name", ["default", pytest.param("mubynet", marks=pytest.mark.slow)])
def test_it_agrees_with_predict_and_is_finite_with_nobody(name, trunks, estimator, sample):
    model = functional.load(name, max_people=3)
    image = np.asarray(Image.open(sample).resize((640, 360)))
    people = jax.device_get(jax.jit(model.apply)(model.params, np.stack([image, 0 * image])))
    assert people.valid.tolist() == [[True, True, False], [False] * 3]
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(people))

    scene = (estimator if name == "default" else mp3d_jax.load(name)).predict([image, 0 * image])
    assert scene.joints == model.joints
    np.testing.assert_allclose(people.focal, [frame.camera.fx for frame in scene.frames], rtol=0.01)
    assert len(scene.frames[0].people) == 2
    for slot, person in enumerate(scene.frames[0].people):
        np.testing.assert_allclose(people.joints_image[0, slot], person.joints_image, atol=1)
        np.testing.assert_allclose(
            people.joints_camera[0, slot, :, 2], person.joints_camera[:, 2], rtol=0.02
        )
        assert people.depth_sd[0, slot] == pytest.approx(person.depth_sd, rel=0.05)


def test_gradients_agree_with_finite_differences(tiny, unchecked):
    def depth(inputs):
        people = tiny.apply(inputs["params"], inputs["images"], inputs["focal"])
        return jnp.sum(people.valid * people.joints_camera[..., 2].mean(axis=-1))

    inputs = {"params": tiny.params, "images": IMAGES[:1], "focal": 100.0}
    inputs = jax.tree.map(lambda x: np.asarray(x, "f4"), inputs)
    both = jax.jit(jax.value_and_grad(depth))
    value, gradient = jax.device_get(both(inputs))
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradient))
    for path in "images", "focal", "keypoints", "lifter":
        step = jax.tree_util.tree_map_with_path(
            lambda keys, g, path=path: g * (f"'{path}'" in jax.tree_util.keystr(keys)), gradient
        )
        size = 3e-4 * value / sum(np.sum(leaf**2) for leaf in jax.tree.leaves(step))
        step = jax.tree.map(lambda x, size=size: np.asarray(size * x, "f4"), step)
        after, before = (both(jax.tree.map(f, inputs, step))[0] for f in (np.add, np.subtract))
        assert (after - before) / 2 == pytest.approx(3e-4 * value, rel=0.1), path


@pytest.mark.usefixtures("unchecked")  # An export puts shapes in the place of arrays.
def test_it_exports_with_terms_under_vmap_and_jvp_for_accelerators_without_host_callbacks(
    tiny, monkeypatch
):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    apply = functools.partial(tiny_model().apply, terms=[Term(at_depth, {"metres": 3.0})])

    @jax.jit
    def each(params, images):
        def joints(*inputs):
            people = jax.vmap(apply, (None, 0))(*inputs)
            return people.joints_camera, people

        return jax.jvp(joints, (params, images), (params, images), has_aux=True)[1:]

    exported = jax.export.export(each, platforms=["cuda", "tpu"])(tiny.params, IMAGES)
    assert not re.search(r"custom_call @\w*callback", exported.mlir_module())
    restored = jax.export.deserialize(exported.serialize())
    assert restored.out_tree.children()[1].node_data()[0] is functional.People
    assert (2, 2, len(tiny.joints), 3) in [aval.shape for aval in restored.out_avals]


@pytest.mark.slow
def test_eight_devices_give_the_result_of_one_and_each_does_its_share():
    flags = {"XLA_FLAGS": os.environ["XLA_FLAGS"] + " --xla_force_host_platform_device_count=8"}
    command = [sys.executable, "-m", "tests.functional.on_eight_devices"]
    result = subprocess.run(
        command,
        cwd=Path(__file__).parents[2],
        env=os.environ | flags,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("images", "focal", "message"),
    [
        (IMAGES[..., 0], None, "images: expected"),
        (IMAGES, 0.0, "focal: expected positive"),
        (IMAGES, np.ones(3), r"focal: .* \(2,\), received \(3,\)"),
    ],
)
def test_wrong_shapes_are_named(tiny, images, focal, message):
    with pytest.raises(mp3d_jax.Mp3dError, match=message):
        tiny.apply(tiny.params, images, focal)
