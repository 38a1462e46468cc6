"""The pure stage from 2D people to placed people."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from numpy.testing import assert_allclose

from mp3d_jax.functional.placing import Placer
from mp3d_jax.geometry.cameras import Camera
from mp3d_jax.geometry.people import People
from mp3d_jax.inference.settings import Settings
from mp3d_jax.inference.shots import Shot
from mp3d_jax.scene import Camera as SceneCamera
from tests.fixtures.compiling import unoptimised_jit
from tests.fixtures.people import in_camera, project

RNG = np.random.default_rng(0)
XY = project(np.stack([in_camera(-1, 4), in_camera(1, 6, turn_deg=40)]), 900, 900, 639.5, 359.5)
XY = np.float32(RNG.normal(XY, 1))


def place(placer, xy, focal, valid):
    """Three slots, of which the last holds rubbish."""
    xy = jnp.concatenate([xy, jnp.full_like(xy[:1], np.nan)])
    people = People(jnp.zeros((3, 4)), jnp.ones(3), xy, jnp.full(xy.shape[:-1], 0.9), valid)
    size_px = jnp.array([1280.0, 720.0])
    camera = Camera(focal * jnp.ones(2), (size_px - 1) / 2, size_px=size_px, log_focal_sd=0.3)
    return placer(people, camera)


def test_it_agrees_with_predict_and_with_finite_differences(estimator):
    graph, weights = nnx.split(estimator._lifting.placer)

    def loss(inputs, valid):
        placed = place(nnx.merge(graph, inputs["weights"]), inputs["xy"], inputs["focal"], valid)
        return (placed.joints_camera[..., 2].mean(-1) + placed.depth_sd).sum(), placed

    program = unoptimised_jit(jax.value_and_grad(loss, has_aux=True))
    inputs, valid = {"weights": weights, "xy": XY, "focal": np.float32(900)}, np.arange(3) < 2
    for nobody in (True, False):
        (_, placed), gradients = jax.device_get(program(inputs, valid & (not nobody)))
        assert all(np.isfinite(x).all() for x in jax.tree.leaves((placed, gradients)))
    for name, gradient in gradients.items():
        # Along the gradient, by as much as changes the loss by a centimetre.
        scale = 0.01 / sum((x**2).sum() for x in jax.tree.leaves(gradient))
        ends = (
            jax.tree.map(lambda x, g, s=s: x + np.float32(s) * g, inputs[name], gradient)
            for s in (scale, -scale)
        )
        above, below = (program(inputs | {name: x}, valid)[0][0] for x in ends)
        assert above - below == pytest.approx(0.02, rel=0.03)

    camera = SceneCamera(1280, 720, 900.0, 900.0, 639.5, 359.5, "estimated", 270.0)
    people = People.unpadded(np.zeros((2, 4)), np.ones(2), XY, np.full((2, 22), 0.9))
    [host] = estimator._lifting([Shot(camera, [people], [np.arange(2)])], Settings())
    assert_allclose(placed.joints_camera[:2], host.joints_m, atol=1e-3)
    assert_allclose(placed.depth_sd[:2], host.depth_sd_m, rtol=1e-3)


def test_it_lowers_for_accelerators_and_appends_the_joints_that_the_lifter_lacks(estimator):
    placer = Placer(estimator._lifting.placer.lifter, added=("left_toe",))
    assert placer.skeleton.joints[21:] == ("head", "left_toe")
    program = jax.jit(lambda xy: place(placer, xy, 900.0, jnp.arange(3) < 2))
    exported = jax.export.export(program, platforms=["cuda", "tpu"])(np.hstack([XY, XY[:, :1]]))
    assert "callback" not in exported.mlir_module()
    assert (3, 23, 3) in [value.shape for value in exported.out_avals]
