"""VGG weights under the names that torchvision and timm share."""

from mp3d_jax.models.backbones.vgg import Vgg
from mp3d_jax.weights.importers.resnet import read_classifier
from mp3d_jax.weights.tables import CONV, Row, fill, rename


def import_vgg(trunk: Vgg, source: str) -> None:
    """From a classifier without BatchNorm: timm's on the hub, or a .safetensors or .pth file."""
    blocks = [block for block, (count, _) in enumerate(trunk.config.blocks) for _ in range(count)]
    rows = []
    for i, block in enumerate(blocks):
        theirs = f"features.{2 * i + block}"  # Their numbers count each ReLU and pooling too.
        rows += [
            Row(f"{theirs}.weight", f"convs.{i}.kernel", CONV),
            Row(f"{theirs}.bias", f"convs.{i}.bias"),
        ]
    used = {row.source for row in rows}
    tensors = {name: x for name, x in read_classifier(source).items() if name in used}
    fill(trunk, rename(tensors, rows, what=source), what=source)
