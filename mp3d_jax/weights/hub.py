"""Pretrained trunks, from the Hugging Face hub or a local folder."""

import dataclasses
import hashlib
import os
from pathlib import Path

import huggingface_hub
import numpy as np
import safetensors.numpy

from mp3d_jax.errors import Mp3dError

_FILE = "model.safetensors"


@dataclasses.dataclass(frozen=True)
class Trunk:
    """A hub repository, and the hash of the weights that our own were trained with."""

    repository: str
    sha256: str


DETR_RESNET_50 = Trunk(
    "facebook/detr-resnet-50", "830f5e2eeaada8c8c8281779dcc8ab12833972eb8514ed0a35be6c1d4420ad81"
)
DINOV2_SMALL = Trunk(
    "facebook/dinov2-small", "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1"
)


def read_trunk(trunk: Trunk) -> dict[str, np.ndarray]:
    """The trunk's tensors, from `$MP3D_TRUNKS/<repository>/` if that is set, else the hub."""
    folder = os.environ.get("MP3D_TRUNKS")
    path = Path(folder, trunk.repository, _FILE) if folder else _download(trunk.repository)
    try:
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise Mp3dError(
            f"{path}: {error.strerror}. Copy {_FILE} of {trunk.repository} there, "
            "or unset MP3D_TRUNKS to download it."
        ) from error
    if digest != trunk.sha256:
        raise Mp3dError(
            f"{path.resolve()} is damaged or half downloaded, or is not the {trunk.repository} "
            "that this model was trained with (its hash differs). Delete it, and download it again."
        )
    return safetensors.numpy.load_file(path)


def _download(repository: str) -> Path:
    # A cached file needs no request: start-up is quicker, and works offline.
    cached = huggingface_hub.try_to_load_from_cache(repository, _FILE)
    if isinstance(cached, str):
        return Path(cached)
    try:
        # Without a connection this fails at once, where the download retries for half a minute.
        huggingface_hub.get_hf_file_metadata(huggingface_hub.hf_hub_url(repository, _FILE))
        return Path(huggingface_hub.hf_hub_download(repository, _FILE))
    except Exception as error:  # The hub, its HTTP client and the disk share no error type.
        raise Mp3dError(
            f"Could not download {repository} from huggingface.co ({type(error).__name__}). "
            f"Connect to the internet once, or put its {_FILE} in DIR/{repository}/ and set "
            "MP3D_TRUNKS=DIR."
        ) from error
