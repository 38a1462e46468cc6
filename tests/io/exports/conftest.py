import dataclasses

import numpy as np
import pytest

from mp3d_jax.scene import Body
from mp3d_jax.weights.body import read_body_model
from tests.io.exports.scenes import clip


@pytest.fixture(scope="session")
def with_bodies():
    """Five frames whose bodies have random poses. Person 3 is absent from the third."""
    scene, _ = clip(np.arange(5) / 25, absent=[2])
    model, rng = read_body_model("anny"), np.random.default_rng(0)
    shapes = rng.normal(0, 1, (4, 10))

    def dressed(person):
        pose, scale = rng.normal(0, 0.4, (len(model.bones), 3)), rng.uniform(0.9, 1.1)
        body = Body(model, pose, shapes[person.id], scale, person.joints_camera.mean(axis=0))
        return dataclasses.replace(person, body=body)

    frames = (dataclasses.replace(f, people=tuple(map(dressed, f.people))) for f in scene.frames)
    return dataclasses.replace(scene, frames=tuple(frames))
