import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy
from flax import nnx

from mp3d_jax.errors import Mp3dError
from mp3d_jax.models.backbones.vgg import Vgg, VggConfig
from mp3d_jax.weights.importers.vgg import import_vgg

LAYERS = (0, 2, "pool", 5, 7, "pool", 10, 12, 14, "pool", 17, 19, 21)  # Of torchvision's VGG-16.


def test_an_imported_vgg_16_computes_what_its_file_means(tmp_path):
    rng, file = np.random.default_rng(0), tmp_path / "vgg.safetensors"
    image = rng.normal(size=(16, 24, 3)).astype("f4")
    x, tensors = image, {"features.24.weight": np.zeros(1), "head.fc.bias": np.zeros(1)}
    for layer in LAYERS:
        if layer == "pool":
            x = np.max([x[::2, ::2], x[1::2, ::2], x[::2, 1::2], x[1::2, 1::2]], axis=0)
            continue
        weight, bias = (rng.normal(0.02, 0.25, s).astype("f4") for s in [(4, x.shape[2], 3, 3), 4])
        tensors |= {f"features.{layer}.weight": weight, f"features.{layer}.bias": bias}
        padded = np.pad(x, ((1, 1), (1, 1), (0, 0)))
        patches = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (0, 1))
        x = np.maximum(np.einsum("yxiab,oiab->yxo", patches, weight) + bias, 0)
    safetensors.numpy.save_file(tensors, file)
    narrow = VggConfig(tuple((count, 4) for count, _ in VggConfig().blocks))
    trunk = nnx.eval_shape(lambda: Vgg(narrow, dtype=jnp.float32, rngs=nnx.Rngs(0)))
    import_vgg(trunk, str(file))
    assert x.any()
    np.testing.assert_allclose(jax.jit(Vgg.__call__)(trunk, image[None])[0], x, 1e-4, 1e-5)

    del tensors["features.21.bias"]
    safetensors.numpy.save_file(tensors, file)
    with pytest.raises(Mp3dError, match=r"missing tensors features\.21\.bias"):
        import_vgg(trunk, str(file))
