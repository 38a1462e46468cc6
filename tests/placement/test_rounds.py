from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from numpy.testing import assert_allclose, assert_array_equal

from mp3d_jax.errors import Mp3dError
from mp3d_jax.placement import body_size, lift_and_place, smooth_motion
from mp3d_jax.weights.folder import read_folder
from mp3d_jax.weights.parts import load_lifter
from tests.fixtures.compiling import unoptimised_jit

SIZE, FOCAL = (1920, 1080), 1000.0
RNG = np.random.default_rng(0)
ROOT = np.float32(RNG.uniform(-1, 1, (3, 2, 22, 3)) * [0.4, 0.9, 0.3])
CAMERA = ROOT + np.float32([[[-1.0, 0, 3]], [[1.5, 0.2, 4]]])
IMAGE = FOCAL * CAMERA[..., :2] / CAMERA[..., 2:] + np.float32([959.5, 539.5])
CONFIDENCE = np.ones(ROOT.shape[:-1], np.float32)
IMAGE[0, 0, 3], CONFIDENCE[2] = np.nan, 0  # A missing joint, and a scene of nobody.


class Lifted(NamedTuple):
    joints_root_m: jax.Array
    lateral_sd_m: jax.Array


def toy_lifter(weights):
    """Knows the true poses, and errs as far as its rays are wrong."""

    def lift(rays, confidence):
        error = (rays - CAMERA[..., :2] / CAMERA[..., 2:]) * confidence[..., None]
        return Lifted(ROOT + jnp.sin(5 * error) @ weights["pose"], jnp.exp(weights["log_sd"]))

    return lift


def test_gradients_pass_through_every_round():
    inputs = {
        "pose": 0.1 * RNG.normal(size=(2, 3)),
        "log_sd": RNG.uniform(-4, -3, CONFIDENCE.shape),
        "image": IMAGE + RNG.normal(size=IMAGE.shape),
    }

    def loss(inputs):
        placed = lift_and_place(toy_lifter(inputs), inputs["image"], CONFIDENCE, SIZE, rounds=3)
        return jnp.log(placed.placement.focal).sum() + placed.joints_camera.mean(), placed

    with jax.enable_x64():
        program = unoptimised_jit(jax.value_and_grad(loss, has_aux=True))
        (_, placed), gradients = jax.device_get(program(inputs))
        for name, value in inputs.items():
            step = 1e-5 * RNG.normal(size=value.shape)
            above, below = (program(inputs | {name: value + d})[0][0] for d in (step, -step))
            assert_allclose((gradients[name] * step).sum(), (above - below) / 2, rtol=1e-3)
    assert placed.placement.converged.all()
    assert_allclose(placed.placement.focal[:2], FOCAL, rtol=0.05)
    assert_allclose(placed.joints_camera[:2], CAMERA[:2], atol=0.2)


def test_a_known_camera_takes_one_round_and_the_gradient_can_stop():
    def depth(weights):
        lift = toy_lifter(weights)
        placed = lift_and_place(lift, IMAGE, CONFIDENCE, SIZE, FOCAL, through_solver=False)
        return placed.joints_camera[..., 2].sum(), placed.joints_camera

    weights = {"pose": np.ones((2, 3)), "log_sd": np.full(CONFIDENCE.shape, -3.0)}
    gradients, joints = unoptimised_jit(jax.grad(depth, has_aux=True))(weights)
    assert_allclose(joints[:2], CAMERA[:2], atol=1e-4)
    assert_array_equal(gradients["log_sd"], 0)


def test_the_shipped_lifter_fits_a_clip_with_terms():
    lifter = load_lifter(read_folder("default"))
    options = {"terms": [body_size(), smooth_motion([0, 1, 2])], "distortion": np.zeros(5)}

    def joints(state):
        lift = nnx.merge(nnx.graphdef(lifter), state).symmetric
        return lift_and_place(lift, IMAGE, CONFIDENCE, SIZE, clip=True, **options)

    placed = jax.eval_shape(joints, nnx.state(lifter))
    assert placed.joints_camera.shape == CAMERA.shape
    assert placed.placement.focal.shape == ()


def test_mismatched_shapes_are_explained():
    with pytest.raises(Mp3dError, match=r"received \(3, 2, 22, 2\) and \(2, 22\)"):
        lift_and_place(toy_lifter({}), IMAGE, CONFIDENCE[0], SIZE)
