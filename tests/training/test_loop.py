import dataclasses
import io
import os
import signal
import struct

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from PIL import Image
from tensorboardX.proto.event_pb2 import Event

from mp3d_jax.errors import Mp3dError
from mp3d_jax.models.backbones.resnet import ResNet, ResNetConfig
from mp3d_jax.training.cluster import Preempted
from mp3d_jax.training.engine.learner import rematerialise
from mp3d_jax.training.engine.monitor import Monitor
from mp3d_jax.weights.folder import read_folder
from tests.training import toy
from tests.training.toy_runs import (
    assert_same_run,
    flat,
    initial_weights,
    logged,
    saved_steps,
    saved_weights,
    train_apart,
    train_here,
)


@pytest.fixture(scope="module")
def by_hand():
    """The weights after the toy config without noise, with no code of the loop's."""

    @jax.jit
    @jax.grad
    def gradient(weights, x, y):
        x = x @ toy.FROZEN
        for block in weights["blocks"].values():
            x = x + jnp.tanh(x @ block["widen"]) @ block["narrow"]
        return jnp.mean((x + weights["bias"] - y) ** 2)

    weights = jax.device_get(initial_weights())
    speed = jax.tree.map(np.zeros_like, weights)
    for first in range(0, 9 * 16, 16):
        batch = toy.examples(range(first, first + 16))
        grads = jax.device_get(gradient(weights, batch["x"], batch["y"]))
        speed = jax.tree.map(
            lambda v, g, w: 0.9 * v + g + 0.01 * w * (w.ndim > 1), speed, grads, weights
        )
        weights = jax.tree.map(lambda w, v: w - 0.05 * v, weights, speed)
    return flat(weights)


@pytest.mark.parametrize("options", [{}, {"micro_batches": 4}, {"rematerialise": True}], ids=str)
def test_the_loop_is_plain_gradient_descent(tmp_path, by_hand, options):
    train_here(tmp_path, toy.Toy(noise=0.0, held_out=()), save_every=9, **options)
    np.testing.assert_allclose(saved_weights(tmp_path), by_hand, atol=1e-5)
    assert logged(tmp_path, "train", "id") == [(i + 1, 16 * i + 7.5) for i in range(9)]
    assert not logged(tmp_path, "validation", "error")


def test_rematerialised_blocks_keep_no_hidden_activations():
    def kept_shapes(model):
        backward = jax.eval_shape(lambda x: jax.vjp(model, x)[1], jnp.ones((5, toy.WIDTH)))
        return {leaf.shape for leaf in jax.tree.leaves(backward)}

    model = toy.Network()
    assert (5, 32) in kept_shapes(model)
    rematerialise(model)
    assert (5, 32) not in kept_shapes(model)


def test_rematerialising_reaches_a_resnets_blocks_but_not_their_layers():
    config = ResNetConfig(depths=(1, 1, 1, 1))
    graph, state = nnx.split(
        nnx.eval_shape(lambda: ResNet(config, dtype=jnp.float32, rngs=nnx.Rngs(0)))
    )

    def features(state):
        model = nnx.merge(graph, state)
        rematerialise(model)
        return model(jnp.ones((1, 32, 32, 3)), jnp.full((1, 2), 32))

    assert str(jax.make_jaxpr(features)(state)).count("prevent_cse") == 4


def test_frozen_variables_stay_frozen_and_the_rest_is_exported(unbroken):
    part = read_folder(unbroken / "model").parts["toy"]
    np.testing.assert_array_equal(part.tensors["frozen"], toy.FROZEN)
    model = toy.Network()
    for i, block in enumerate(model.blocks):
        block.widen[...] = part.tensors[f"blocks.{i}.widen"].astype("f4")
        block.narrow[...] = part.tensors[f"blocks.{i}.narrow"].astype("f4")
    model.bias[...] = part.tensors["bias"].astype("f4")
    np.testing.assert_allclose(flat(nnx.state(model, nnx.Param)), saved_weights(unbroken), 0, 1e-3)
    errors = [np.abs(model(b["x"]) - b["y"]).mean() for b in toy.Toy().validation(unbroken)]
    assert part.training["validation"]["error"] == pytest.approx(
        np.average(errors, weights=(16, 3)), abs=2e-3
    )


def test_tensorboard_reads_back(unbroken):
    (path,) = (unbroken / "tensorboard").glob("events.*")
    file, values = io.BytesIO(path.read_bytes()), []
    while header := file.read(12):  # A length and its checksum, then the event and its own.
        event = Event.FromString(file.read(struct.unpack("<QI", header)[0] + 4)[:-4])
        values += [(event.step, value) for value in event.summary.value]
    for split, name in (("train", "loss"), ("validation", "error")):
        scalars = [(step, v.simple_value) for step, v in values if v.tag == f"{split}/{name}"]
        np.testing.assert_allclose(scalars, logged(unbroken, split, name), 1e-6)
    pictures = {step: v.image for step, v in values if v.tag == "validation/ramp"}
    assert list(pictures) == [4, 8, 9]
    shown = Image.open(io.BytesIO(pictures[9].encoded_image_string))
    np.testing.assert_array_equal(shown, toy.PICTURE)


def test_precision_and_profiler(tmp_path, monkeypatch, unbroken):
    monkeypatch.setenv("MP3D_DTYPE", "float32")
    train_here(tmp_path, toy.Toy(held_out=()), steps=3, precision="bfloat16", profile_steps=(2, 2))
    assert logged(tmp_path, "train", "bits")[0] == (1, 16)
    assert logged(unbroken, "train", "bits")[0] == (1, 32)
    assert os.environ["MP3D_DTYPE"] == "float32"
    assert list((tmp_path / "tensorboard").rglob("*.xplane.pb"))
    assert not list((unbroken / "tensorboard").rglob("*.xplane.pb"))


def test_sigkill_between_saves_and_within_one(tmp_path, unbroken):
    statuses, _ = train_apart(tmp_path, environments=[{"TOY_KILL_IN_SAVE": "6"}])
    assert statuses == [-signal.SIGKILL]
    assert saved_steps(tmp_path) == [3]
    assert list((tmp_path / "checkpoints").glob("6.*"))
    statuses, _ = train_apart(tmp_path, environments=[{"TOY_FAULT": "SIGKILL at 8"}])
    assert statuses == [-signal.SIGKILL]
    with (tmp_path / "metrics.jsonl").open("a") as file:
        file.write('{"step": ')
    (tmp_path / "seen-0").unlink()
    assert_same_run(train_here(tmp_path), unbroken, tolerance=0)
    assert int((tmp_path / "seen-0").read_text().split()[0]) in (3 * 16, 6 * 16)
    assert not list((tmp_path / "checkpoints").glob("*.*"))


def test_sigterm_saves(tmp_path, monkeypatch, unbroken):
    handler = signal.getsignal(signal.SIGTERM)
    monkeypatch.setenv("TOY_FAULT", "SIGTERM at 4")
    with pytest.raises(Preempted, match="Saved step 5 "):
        train_here(tmp_path, save_every=100)
    assert saved_steps(tmp_path) == [5]
    assert signal.getsignal(signal.SIGTERM) == handler
    assert_same_run(train_here(tmp_path), unbroken, tolerance=0)


@pytest.mark.parametrize(("fault", "step"), [("loss", 7), ("gradient", 9)])
def test_nothing_non_finite_is_saved(tmp_path, monkeypatch, unbroken, fault, step):
    monkeypatch.setenv("TOY_FAULT", f"{fault} at {step}")
    with pytest.raises(Mp3dError, match=f"The {fault} is not finite at step {step}"):
        train_here(tmp_path, log_every=100, evaluate_every=100)
    assert saved_steps(tmp_path) == [3, 6]
    np.testing.assert_array_equal(saved_weights(tmp_path, 6), saved_weights(unbroken, 6))
    assert not (tmp_path / "model").exists()


def test_the_host_waits_for_the_step_before():
    good = {name: jnp.ones(()) for name in ("loss", "gradient_norm", "weight_norm", "stop")}
    monitor = Monitor(1)
    monitor.add(1, good | {"weight_norm": jnp.array(jnp.inf)})
    with pytest.raises(Mp3dError, match="update is not finite at step 1"):
        monitor.add(2, good)


def test_other_settings_are_refused_in_one_line(unbroken):
    with pytest.raises(Mp3dError, match=r"\(task.held_out.1 was 3, run.seed was 0\)") as refusal:
        train_here(unbroken, toy.Toy(held_out=(16, 4)), seed=1, log_every=2)
    assert "\n" not in str(refusal.value)


@dataclasses.dataclass(frozen=True)
class Short(toy.Toy):
    sizes: tuple[int, ...] = ()

    def batches(self, data, run):
        return (toy.examples(range(size)) for size in self.sizes)


class Unheard(toy.Toy):
    def extra_losses(self, model, outputs, batch):
        return {"mine": 1.0}


@pytest.mark.parametrize(
    ("task", "run", "message"),
    [
        (Unheard(), {}, "never calls extra_losses"),
        (Short(), {}, "ran out at step 1"),
        (Short(sizes=(15,)), {}, "the 16 rows of run.local_rows"),
        (toy.Toy(), {"micro_batches": 3}, "a multiple of 3"),
        (toy.Toy(), {"save_every": 0}, "--run.save-every is 0"),
        (toy.Toy(), {"profile_steps": (5, 2)}, "out of order"),
    ],
)
def test_bad_input(tmp_path, task, run, message):
    with pytest.raises(Mp3dError, match=message):
        train_here(tmp_path, task, **run)


def test_a_damaged_checkpoint_is_named(tmp_path):
    (tmp_path / "checkpoints" / "3" / "run").mkdir(parents=True)
    with pytest.raises(Mp3dError, match="3 is damaged"):
        train_here(tmp_path)
