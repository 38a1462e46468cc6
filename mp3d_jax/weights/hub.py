"""Pretrained backbones, from the Hugging Face hub or a local folder."""

import dataclasses
import hashlib
import os
from pathlib import Path

import numpy as np
import safetensors.numpy

from mp3d_jax.errors import Mp3dError

WEIGHTS_FILE = "model.safetensors"


@dataclasses.dataclass(frozen=True)
class Trunk:
    """A backbone's hub repository, and the hash of the weights that our own were trained with."""

    repository: str
    """Or the absolute path of a folder with the same files."""
    sha256: str
    revision: str = dataclasses.field(default="", repr=False, compare=False)
    """The hub's commit. Without one, it is the commit known below to have this hash, or main."""


DETR_RESNET_50 = Trunk(
    "facebook/detr-resnet-50", "830f5e2eeaada8c8c8281779dcc8ab12833972eb8514ed0a35be6c1d4420ad81"
)
DINOV2_SMALL = Trunk(
    "facebook/dinov2-small", "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1"
)
DINOV2_BASE = Trunk(
    "facebook/dinov2-base", "d73036b56966966d07975d696bde331762f37297e2f095de8cea0040c3aa0841"
)
_RESNET_18 = Trunk(
    "timm/resnet18.a1_in1k", "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612"
)
_RESNET_50 = Trunk(
    "timm/resnet50.a1_in1k", "773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb"
)
_COMMITS = {
    DETR_RESNET_50: "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b",
    DINOV2_SMALL: "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    DINOV2_BASE: "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
    _RESNET_18: "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    _RESNET_50: "767268603ca0cb0bfe326fa87277f19c419566ef",
}


def pin(name: str) -> Trunk:
    """A repository or a local folder, fixed to the weights that it has now."""
    for known in _COMMITS:
        if known.repository == name:
            return known
    repository = str(Path(name).resolve()) if Path(name, WEIGHTS_FILE).is_file() else name
    path = find_file(Trunk(repository, ""), WEIGHTS_FILE)
    # The hub's cache keeps each commit's files in snapshots/COMMIT/.
    revision = path.parent.name if path.parent.parent.name == "snapshots" else ""
    return Trunk(repository, _sha256(path), revision)


def read_trunk(trunk: Trunk) -> dict[str, np.ndarray]:
    """The backbone's tensors, if their hash is right."""
    path = find_file(trunk, WEIGHTS_FILE)
    if (digest := _sha256(path)) != trunk.sha256:
        # The hub's cache names a file by the hash that it should have.
        if digest == path.resolve().name:
            raise Mp3dError(
                f"{trunk.repository} is whole, but its hash is not {trunk.sha256[:12]}…, which "
                "this model or config asks for. To train on another backbone, give --task.backbone."
            )
        raise Mp3dError(
            f"{path.resolve()} is damaged or half downloaded, or is not the {trunk.repository} "
            "that this model was trained with (its hash differs). Delete it, and download it again."
        )
    try:
        return safetensors.numpy.load_file(path)
    except (TypeError, safetensors.SafetensorError) as error:
        raise Mp3dError(f"{path} cannot be read ({error}). Copy or download it again.") from error


def find_file(trunk: Trunk, name: str) -> Path:
    """One of its files: in `$MP3D_TRUNKS/<repository>/` if that is set, else from the hub."""
    folder = os.environ.get("MP3D_TRUNKS", "")
    if not (folder or Path(trunk.repository).is_absolute()):
        return _download(trunk, name)
    if not (path := Path(folder, trunk.repository, name)).is_file():
        raise Mp3dError(
            f"{path}: No such file. Copy {name} of {trunk.repository} there"
            + (", or unset MP3D_TRUNKS to download it." if folder else ".")
        )
    return path


def _sha256(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise Mp3dError(f"{path}: {error.strerror}. Check its permissions.") from error


def _download(trunk: Trunk, name: str) -> Path:
    import huggingface_hub  # Here, since offline machines may lack it.

    repository = trunk.repository
    revision = trunk.revision or _COMMITS.get(trunk)
    try:
        # A cached file needs no request: start-up is quicker, and works offline.
        cached = huggingface_hub.try_to_load_from_cache(repository, name, revision=revision)
        if isinstance(cached, str):
            return Path(cached)
        # Without a connection this fails at once, where the download retries for half a minute.
        url = huggingface_hub.hf_hub_url(repository, name, revision=revision)
        huggingface_hub.get_hf_file_metadata(url)
        return Path(huggingface_hub.hf_hub_download(repository, name, revision=revision))
    except Exception as error:  # The hub, its HTTP client and the disk share no error type.
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status in (401, 403, 404) or isinstance(error, huggingface_hub.errors.HFValidationError):
            problem = f"huggingface.co does not offer a {name} of {repository}. Check the name"
        else:
            problem = (
                f"Could not download {repository} from huggingface.co ({type(error).__name__}). "
                "Connect to the internet once"
            )
        raise Mp3dError(
            f"{problem}, or put its {name} in DIR/{repository}/ and set MP3D_TRUNKS=DIR."
        ) from error
