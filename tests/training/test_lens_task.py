"""configs/lens.py, shrunk, through training and export, and the loaded network's contract."""

from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from PIL import Image

from mp3d_jax.models.backbones.dinov2 import Dinov2Config
from mp3d_jax.models.camera.from_pixels import LensNetwork, LensNetworkConfig
from mp3d_jax.training import lens_task
from mp3d_jax.training.command import load_recipe
from mp3d_jax.training.lens_task import Source
from mp3d_jax.training.loop import train
from mp3d_jax.weights.folder import read_folder
from mp3d_jax.weights.hub import pin
from mp3d_jax.weights.lens import load_lens_network
from tests.fixtures import rooms
from tests.training.shrunk import write_dinov2

SIZE_HW = np.array([[90, 128], [96, 110]])


@pytest.fixture(scope="module")
def recipe(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    for folder in ("lens/a/b", "loose"):
        (root / folder).mkdir(parents=True)
    (root / "lens/panoramas.tsv").write_text(
        "split\trepository\tpath\twidth\theight\ntrain\ta/b\troom.png\t512\t256\n"
        "dev\ta/b\tabsent.png\t512\t256\n"
    )
    Image.fromarray(rooms.panorama(512)).save(root / "lens/a/b/room.png")
    Image.fromarray(rooms.photo(320, 224, 200, 40, 15, 0)[0]).save(root / "loose/room.png")
    Image.new("RGB", (320, 224), "grey").save(root / "loose/blank.png")
    write_dinov2(root / "dinov2", 8, 1)

    shipped = load_recipe(Path(__file__).parents[2] / "configs/lens.py")
    backbone = Dinov2Config(width=8, depth=1, heads=1, position_grid=2)
    task = replace(
        shipped.task,
        sources=(Source("panoramas", "a/b", 2, "ours"), Source("unlabelled", "loose", 1, "ours")),
        network=LensNetworkConfig(backbone, (0,), (4, 2), 320, 128, heads=2, width=4),
        backbone=pin(str(root / "dinov2")),
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MP3D_DTYPE", "float32")
        patch.setattr(lens_task.lens, "_ASPECTS", (1.5,))
        jax.config.update("jax_disable_most_optimizations", True)
        yield replace(
            shipped, task=task, run=replace(shipped.run, steps=2, batch_size=2), data=root
        )
        jax.config.update("jax_disable_most_optimizations", False)


@pytest.fixture(scope="module")
def network(recipe):
    return load_lens_network(read_folder(train(recipe, recipe.data / "run")), jnp.float32)


@pytest.fixture(scope="module")
def canvas():
    canvas = np.zeros((2, 96, 128, 3), "f4")
    canvas[0, :90] = rooms.photo(128, 90, 90, 40, 15, 3)[0]
    canvas[1, :, :110] = 200, 30, 90
    return canvas


@pytest.fixture(scope="module")
def read(network):
    """The camera, and the gradient of the sum of its estimates."""

    def total(canvas, network):
        camera = network(canvas, SIZE_HW)
        return jnp.log(camera.focal_px).sum() + camera.up.sum() + camera.log_focal_sd.sum(), camera

    program = jax.jit(jax.value_and_grad(total, has_aux=True))
    return lambda canvas: jax.device_get(program(canvas, network))


def test_only_photos_whose_lines_are_sure_get_a_label(recipe):
    (batch,) = recipe.task.validation(recipe.data)
    labelled = np.unique(batch["truth"][batch["kind"] == 2], axis=0)
    assert len(labelled) == 1
    assert np.degrees(labelled[0, 1]) == pytest.approx(15, abs=1.5)


def test_a_head_learns_nothing_from_the_scenes_that_it_is_judged_on(recipe):
    (batch,) = recipe.task.validation(recipe.data)
    batch["scene"] = np.zeros_like(batch["scene"])

    def loss(model, batch):
        return recipe.task.loss(model, batch, jax.random.key(0))[0]

    gradient = jax.jit(jax.grad(loss))(recipe.task.build(nnx.Rngs(0)), batch)
    held_out, trained = np.abs(gradient.appearance.to_belief.kernel[...]).max((1, 2))
    assert held_out == 0 < trained


def test_a_flat_colour_gives_the_wide_prior(read, canvas):
    (_, camera), _ = read(canvas)
    np.testing.assert_allclose(camera.focal_px[1], 55 / np.tan(np.radians(30)), rtol=1e-4)
    np.testing.assert_allclose(camera.up[1], [0, -1, 0], atol=1e-4)
    assert camera.log_focal_sd[1] > 0.4
    assert camera.up_sd[1] > np.radians(15)
    np.testing.assert_array_equal(camera.centre_px, [[63.5, 44.5], [54.5, 47.5]])


def test_the_padding_is_not_read(read, canvas):
    filled = canvas.copy()
    filled[0, 90:] = filled[1, :, 110:] = 255
    (total, _), gradient = read(filled)
    assert total == read(canvas)[0][0]
    assert not gradient[0, 90:].any()


def test_gradients_are_finite_and_match_finite_differences(read, canvas):
    canvas = canvas.copy()
    canvas[1] = 0
    _, gradient = read(canvas)
    assert np.isfinite(gradient).all()
    step = 0.02 * gradient / np.abs(gradient).max()
    ahead, behind = (read(canvas + sign * step)[0][0] for sign in (1, -1))
    assert (ahead - behind) / 2 == pytest.approx((gradient * step).sum(), rel=0.1)


def test_it_has_a_forward_mode_and_exports_at_any_size(network):
    def focal(canvas, size_hw):
        def read(x):
            return LensNetwork.__call__(network, x, size_hw).focal_px

        return jax.jvp(read, (canvas,), (canvas,))

    shapes = jax.ShapeDtypeStruct((1, 701, 33, 3), "f4"), jax.ShapeDtypeStruct((1, 2), "i4")
    exported = jax.export.export(jax.jit(focal))(*shapes)
    assert [out.shape for out in exported.out_avals] == [(1, 2)] * 2
