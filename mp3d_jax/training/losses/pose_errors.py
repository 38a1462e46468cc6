"""Root-aligned errors of the paper's lifter, for the tasks that train it."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.skeletons import Skeleton
from mp3d_jax.models.box_lifter import BoxLifterConfig


def require_labels(lifter: BoxLifterConfig, train: Skeleton, held_out: Skeleton) -> None:
    """A joint that is never trained would be exported all the same."""
    if missing := [name for name in lifter.joints if name not in train.joints]:
        raise Mp3dError(
            f"The 3D data has no {', '.join(missing)}. Set the lifter's joints to some of: "
            f"{' '.join(train.joints)}"
        )
    if lifter.root not in held_out.joints:
        raise Mp3dError(f"The held-out data has no {lifter.root}. Give the lifter another root.")


def pose_errors_m(
    joints_root_m: Float[Array, "batch joint 3"],
    lifter: BoxLifterConfig,
    truth_m: Float[Array | np.ndarray, "batch labelled 3"],
    labelled: Skeleton,
) -> Float[Array, " batch"]:
    """The mean distance of the joints that both have, the root among them, with roots aligned."""
    shared = [name for name in lifter.joints if name in labelled.joints]
    truth_m = truth_m[:, labelled.indices(*shared)] - truth_m[:, labelled.indices(lifter.root)]
    offsets_m = joints_root_m[:, Skeleton(lifter.joints).indices(*shared)] - truth_m
    # The root's offset is exactly 0, where a norm has no gradient.
    return jnp.sqrt(jnp.sum(offsets_m**2, axis=-1) + 1e-12).mean(axis=-1)
