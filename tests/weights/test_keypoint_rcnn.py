import dataclasses
import re

import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy
from flax import nnx

from mp3d_jax import cli
from mp3d_jax.errors import Mp3dError
from mp3d_jax.models.backbones.resnet import ResNet, ResNetConfig
from mp3d_jax.weights.folder import read_folder
from mp3d_jax.weights.hg_rcnn import load_hg_rcnn
from mp3d_jax.weights.importers.keypoint_rcnn import import_keypoint_rcnn
from mp3d_jax.weights.importers.resnet import import_imagenet
from mp3d_jax.weights.tables import named_tensors
from tests.fixtures import detr_inputs, rcnn_inputs
from tests.fixtures.torch_files import state_dict_file

CHECKPOINT = rcnn_inputs.checkpoint()


def imported(tensors, **options):
    return import_keypoint_rcnn(tensors, dtype=jnp.float32, **options)


def without(name):
    return {key: tensor for key, tensor in CHECKPOINT.items() if key != name}


def test_the_older_key_layout_gives_the_same_model():
    older = {
        re.sub(r"(_blocks\.\d)\.0", r"\1", name).replace("head.conv.0.0", "head.conv"): tensor
        for name, tensor in CHECKPOINT.items()
    }
    assert len(older.keys() - CHECKPOINT.keys()) == 18
    older["backbone.body.bn1.num_batches_tracked"] = np.array(7)
    np.testing.assert_equal(
        *(
            {k: np.asarray(x) for k, x in named_tensors(imported(t)).items()}
            for t in (older, CHECKPOINT)
        )
    )


def test_a_resnext_trunk_is_recognised():
    tensors = {k: x for k, x in CHECKPOINT.items() if not k.startswith("backbone.body")}
    tensors |= {f"backbone.body.{k}": x for k, x in detr_inputs.checkpoint("grouped").items()}
    for n in range(4):
        tensors[f"backbone.fpn.inner_blocks.{n}.0.weight"] = np.zeros((8, 256 << n, 1, 1), "f4")
    expected = ResNetConfig(depths=(2, 1, 1, 1), groups=4, group_width=4)
    assert imported(tensors).config.detector.trunk == expected


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        (without("rpn.head.cls_logits.bias"), "missing tensors rpn.head.cls_logits.bias"),
        (without("roi_heads.box_head.fc6.weight"), "missing the tensor .*fc6"),
        (CHECKPOINT | {"roi_heads.mask_head.0.weight": np.ones(1)}, "unused tensors .*mask_head"),
        (CHECKPOINT | {"rpn.head.cls_logits.bias": np.ones(9)}, r"is \(9,\), not \(3,\)"),
        (CHECKPOINT | {"rpn.head.cls_logits.weight": np.ones(9)}, "misshapen"),
        (CHECKPOINT | {"backbone.body.bn1.running_var": -np.ones(4)}, "not finite"),
    ],
)
def test_every_tensor_is_accounted_for(tensors, message):
    with pytest.raises(Mp3dError, match=message):
        imported(tensors)


def test_other_joints_must_be_named():
    with pytest.raises(Mp3dError, match=r"17 joints.*--joints"):
        imported(CHECKPOINT, joints=("a", "b"))


def test_the_command_writes_a_folder_with_the_shipped_lifter(tmp_path, capsys):
    file, out = tmp_path / "model.pth", tmp_path / "out"
    file.write_bytes(state_dict_file(CHECKPOINT))
    cli.main(["import", str(file), "--out", str(out), "--batch-norm-epsilon", "0.5"])
    folder = read_folder(out)
    assert folder.kind == "hg-rcnn"
    np.testing.assert_equal(*(f.parts["lifter"].tensors for f in (folder, read_folder("default"))))
    scale = load_hg_rcnn(folder, jnp.float32).detector.trunk.stem.scale[...]
    weight, variance = (CHECKPOINT[f"backbone.body.bn1.{x}"] for x in ("weight", "running_var"))
    np.testing.assert_allclose(scale, weight / np.sqrt(variance + 0.5), rtol=1e-3)
    with pytest.raises(Mp3dError, match="no faster_rcnn"):
        load_hg_rcnn(dataclasses.replace(folder, parts={}), jnp.float32)

    for source, target in ((out / "model.json", out), (out / "no.pth", out), (file, tmp_path)):
        capsys.readouterr()
        with pytest.raises(SystemExit, match="1"):
            cli.main(["import", str(source), "--out", str(target)])
        assert capsys.readouterr().err.count("\n") == 1


@pytest.mark.parametrize(
    ("name", "write"), [("a.safetensors", safetensors.numpy.save), ("a.pth", state_dict_file)]
)
def test_an_imagenet_classifier_fills_a_trunk(name, write, tmp_path):
    config = ResNetConfig(depths=(1, 1, 1, 1), bottleneck=False, stem_width=4)
    trunk = nnx.eval_shape(lambda: ResNet(config, dtype=jnp.float32, rngs=nnx.Rngs(0)))
    prefix, path = "backbone.body.", tmp_path / name
    tensors = {k.removeprefix(prefix): x for k, x in CHECKPOINT.items() if k.startswith(prefix)}
    with pytest.raises(Mp3dError, match="cannot be read"):
        import_imagenet(trunk, config, str(path))
    path.write_bytes(write(tensors | {"fc.weight": np.ones((3, 32), "f4")}))
    import_imagenet(trunk, config, str(path))
    expected = named_tensors(imported(CHECKPOINT).detector.trunk)
    for key, tensor in named_tensors(trunk).items():
        np.testing.assert_array_equal(tensor, expected[key])
    with pytest.raises(Mp3dError, match="missing tensors layer1"):
        import_imagenet(trunk, dataclasses.replace(config, depths=(2, 1, 1, 1)), str(path))
