import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from mp3d_jax.models.backbones import resnet
from mp3d_jax.models.backbones.resnet import ConvNorm, ResNet, ResNetConfig
from mp3d_jax.models.layers import normalise_rgb
from mp3d_jax.weights.importers.resnet import fold_batch_norms, resnet_rows, without_batch_counts
from mp3d_jax.weights.tables import build_filled, rename
from tests.fixtures import detr_inputs as inputs

CONFIGS = {
    "basic": ResNetConfig(depths=(1, 2, 1, 1), bottleneck=False),
    "grouped": ResNetConfig(depths=(2, 1, 1, 1), groups=4, group_width=4),
}


def relative_error(ours, theirs):
    return np.linalg.norm(np.asarray(ours, np.float32) - theirs) / np.linalg.norm(theirs)


@pytest.mark.parametrize(
    ("name", "dtype", "backend", "tolerance"),
    [
        ("basic", jnp.float32, "cpu", 1e-5),
        ("grouped", jnp.float32, "cpu", 1e-5),
        ("basic", jnp.bfloat16, "cpu", 3e-2),
        ("basic", jnp.bfloat16, "gpu", 3e-2),  # The accelerators' code, on whatever is here.
    ],
)
def test_padded_image_matches_torchvision_unpadded(name, dtype, backend, tolerance, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    config = CONFIGS[name]
    tensors = rename(without_batch_counts(inputs.checkpoint(name)), resnet_rows(config), what=name)
    trunk = build_filled(
        lambda: ResNet(config, dtype=dtype, rngs=nnx.Rngs(0)), fold_batch_norms(tensors), what=name
    )
    with jax.default_matmul_precision("highest"):
        maps = jax.jit(lambda trunk, x, size: trunk(normalise_rgb(x), size))(
            trunk, *inputs.padded_batch()
        )
    reference = np.load(inputs.REFERENCE)
    for n, (ours, stride) in enumerate(zip(maps, config.strides, strict=True)):
        assert ours.shape == (2, 160 // stride, 192 // stride, config.channels[n])
        theirs = reference[f"{name}_c{n + 2}"]
        ours = np.asarray(ours)[1, : len(theirs), : theirs.shape[1], :: ours.shape[-1] // 4]
        assert relative_error(ours, theirs) < tolerance


@pytest.mark.parametrize(
    ("config", "published"),
    [
        (resnet.RESNET_18, 11_689_512),
        (resnet.RESNET_50, 25_557_032),
        (resnet.RESNEXT_101_32X8D, 88_791_336),
    ],
)
def test_presets_have_torchvisions_sizes_and_train_only_kernels(config, published):
    trunk = nnx.eval_shape(lambda: ResNet(config, dtype=jnp.float32, rngs=nnx.Rngs(0)))
    classifier = (config.channels[-1] + 1) * 1000
    assert sum(x.size for x in jax.tree.leaves(trunk)) + classifier == published
    assert {path[-1] for path, _ in nnx.to_flat_state(nnx.state(trunk, nnx.Param))} == {"kernel"}


@pytest.mark.parametrize(("channels", "stride"), [(8, 1), (128, 1), (128, 2)])
def test_bfloat16_gradients_match_float32(channels, stride):
    x = np.random.default_rng(0).normal(size=(1, 5, 6, channels)).astype(np.float32)

    def gradients(dtype):
        conv = ConvNorm(
            channels, 4, 3, stride, dtype=dtype, param_dtype="float32", rngs=nnx.Rngs(0)
        )
        of_conv, of_x = jax.jit(jax.grad(lambda conv, x: (conv(x) ** 2).sum(), (0, 1)))(conv, x)
        return of_conv.kernel[...], of_x

    for ours, exact in zip(gradients(jnp.bfloat16), gradients(jnp.float32), strict=True):
        assert relative_error(ours, exact) < 2e-2
