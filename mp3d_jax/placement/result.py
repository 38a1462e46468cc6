"""What `place` and `place_clip` return."""

from typing import NamedTuple

from jaxtyping import Array, Bool, Float

from mp3d_jax.geometry.serialisation import exportable


@exportable
class Placement(NamedTuple):
    """For a clip, `translation`, `depth_sd` and `misfit` have a frame axis too."""

    focal: Float[Array, "*batch"]
    """In pixels, along x."""
    translation: Float[Array, "*batch person 3"]
    """Where the origin of `joints_root` is in the camera's frame, in metres."""
    log_focal_sd: Float[Array, "*batch"]
    """The standard deviation of ln f; 0 if the focal length was given."""
    depth_sd: Float[Array, "*batch person"]
    """In metres, from the joints' noise and the lens, and from `size` where that is free."""
    cost: Float[Array, "*batch"]
    """Half the sum of squared weighted residuals (or the chosen loss), with priors and terms."""
    converged: Bool[Array, "*batch"]
    noise: Float[Array, "*batch"]
    """The estimated noise per coordinate in pixels; 1 if weights were given."""
    aspect: Float[Array, "*batch"]
    """fy / fx."""
    principal_point: Float[Array, "*batch 2"]
    size: Float[Array, "*batch person"]
    """The factor on each person's `joints_root`; 1 unless a term frees it."""
    unknowns: dict[str, Array]
    """Those that the terms declared."""
    misfit: Float[Array, "*batch person"]
    """The reprojection error over the person's extent in the image: about 0.1 for a good pose."""
