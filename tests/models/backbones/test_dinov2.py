from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from mp3d_jax.models.backbones.dinov2 import Dinov2, Dinov2Config
from mp3d_jax.models.layers import normalise_rgb
from mp3d_jax.weights.hub import DINOV2_SMALL, read_trunk
from mp3d_jax.weights.importers.dinov2 import import_dinov2
from tests.fixtures import detr_inputs


@pytest.mark.parametrize(("dtype", "tolerance"), [(jnp.float32, 1e-4), (jnp.bfloat16, 0.04)])
def test_every_block_matches_transformers(trunks, dtype, tolerance):
    trunk = nnx.eval_shape(lambda: Dinov2(Dinov2Config(), dtype=dtype, rngs=nnx.Rngs(0)))
    import_dinov2(trunk, read_trunk(DINOV2_SMALL))
    image = normalise_rgb(jnp.asarray(detr_inputs.image(84, 56)))
    ours = np.concatenate(nnx.jit(Dinov2.__call__)(trunk, image[None]))[..., ::16]
    theirs = np.load(Path(detr_inputs.__file__).with_name("dinov2_reference.npy"))
    for a, b in zip(ours, theirs, strict=True):
        assert np.linalg.norm(a - b) < tolerance * np.linalg.norm(b)
