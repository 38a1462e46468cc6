"""ResNet and ResNeXt weights under the names that torchvision and timm share."""

from pathlib import Path

import numpy as np
import safetensors.numpy

from mp3d_jax.errors import Mp3dError
from mp3d_jax.models.backbones.resnet import ResNet, ResNetConfig
from mp3d_jax.weights.hub import pin, read_trunk
from mp3d_jax.weights.importers.torch_file import read_state_dict
from mp3d_jax.weights.tables import CONV, Row, Tensors, fill, rename

BATCH_NORM = {"weight": "scale", "bias": "bias", "running_mean": "mean", "running_var": "variance"}


def import_imagenet(trunk: ResNet, config: ResNetConfig, source: str) -> None:
    """Fill `trunk` from a classifier: timm's on the hub, or a .safetensors or .pth file."""
    tensors = without_batch_counts(read_classifier(source))
    for name in ("fc.weight", "fc.bias"):
        tensors.pop(name, None)
    fill(trunk, fold_batch_norms(rename(tensors, resnet_rows(config), what=source)), what=source)


def resnet_rows(config: ResNetConfig, source: str = "", destination: str = "") -> list[Row]:
    """The table for a trunk under these prefixes. `fold_batch_norms` must follow it."""
    layers = [("conv1", "bn1", "stem")]
    for stage, depth in enumerate(config.depths):
        for block in range(depth):
            theirs, ours = f"layer{stage + 1}.{block}", f"stages.{stage}.{block}"
            layers += [
                (f"{theirs}.conv{n + 1}", f"{theirs}.bn{n + 1}", f"{ours}.convs.{n}")
                for n in range(3 if config.bottleneck else 2)
            ]
            if block == 0 and (stage > 0 or config.bottleneck):
                layers += [(f"{theirs}.downsample.0", f"{theirs}.downsample.1", f"{ours}.shortcut")]
    rows = []
    for conv, norm, ours in layers:
        rows.append(Row(f"{source}{conv}.weight", f"{destination}{ours}.kernel", CONV))
        rows += [
            Row(f"{source}{norm}.{a}", f"{destination}{ours}.{b}") for a, b in BATCH_NORM.items()
        ]
    return rows


def without_batch_counts(tensors: Tensors) -> dict[str, np.ndarray]:
    """Drop PyTorch's step counters, which files hold for some BatchNorms and not for others."""
    return {name: tensors[name] for name in tensors if not name.endswith(".num_batches_tracked")}


def fold_batch_norms(renamed: Tensors, epsilon: float = 1e-5) -> dict[str, np.ndarray]:
    """Merge each BatchNorm's mean and variance into its scale and bias."""
    folded = dict(renamed)
    for layer in [name.removesuffix("variance") for name in renamed if name.endswith(".variance")]:
        scale = folded[f"{layer}scale"] / np.sqrt(folded.pop(f"{layer}variance") + epsilon)
        folded[f"{layer}bias"] = folded[f"{layer}bias"] - folded.pop(f"{layer}mean") * scale
        folded[f"{layer}scale"] = scale
    return folded


def read_classifier(source: str) -> Tensors:
    path = Path(source)
    if path.suffix not in (".safetensors", ".pth", ".pt", ".bin", ".tar"):
        return read_trunk(pin(source))
    try:
        if path.suffix == ".safetensors":
            return safetensors.numpy.load_file(path)
        return read_state_dict(path.read_bytes(), what=source)
    except (OSError, TypeError, safetensors.SafetensorError) as error:
        raise Mp3dError(f"{source} cannot be read ({error}). Check the path and file.") from error
