"""MubyNet's 2D stage: one look at the whole image gives everyone's 2D joints and 3D pose."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, ArrayLike, Float, Int

from mp3d_jax.geometry.arrays import largest
from mp3d_jax.geometry.images import Letterbox, Mipmap, Region, Size, letterbox
from mp3d_jax.geometry.people import People
from mp3d_jax.geometry.skeletons import Skeleton
from mp3d_jax.models.mubynet.network import Encoded, Grouped, MubyNet
from mp3d_jax.models.mubynet.peaks import Peaks

FEWEST_SLOTS = 12
_BOX_ROOM = 0.08
"""Around the joints, for the head, hands and feet."""


class BottomUp(nnx.Module):
    def __init__(self, network: MubyNet) -> None:
        self.network = network
        self.skeleton = Skeleton(network.encoder.config.tree.pose_joints)

    def letterbox(self, region: Region) -> tuple[Letterbox, Size]:
        return letterbox(region, self.network.encoder.config.canvas_px)

    def __call__(
        self,
        images: Mipmap,
        canvases: Float[Array, "batch height width 3"],
        views: Letterbox,
        slots: int,
        min_score: ArrayLike,
    ) -> People:
        # There are more peaks than people, since some are strays.
        room = min(max(2 * slots, FEWEST_SLOTS), self.network.grouper.config.most_peaks)
        people, needed = self.group(*self.encode(canvases, views), views, room)
        return people.replace(overflow=needed > room)

    def encode(
        self, canvases: Float[Array, "batch height width 3"], views: Letterbox
    ) -> tuple[Encoded, Peaks]:
        return self.network.encode(canvases, views.size_hw)

    def group(
        self, encoded: Encoded, peaks: Peaks, views: Letterbox, slots: int
    ) -> tuple[People, Int[Array, " batch"]]:
        """Also how many slots each image needs, for all its peaks and all its people."""
        found = self.network.grouper(encoded, Peaks(*(x[:, :, :slots] for x in peaks)))
        needed = jnp.maximum(peaks.valid.sum(axis=-1).max(axis=-1), found.total)
        return jax.vmap(self._in_image)(found, views), needed

    def _in_image(self, found: Grouped, view: Letterbox) -> People:
        seen, mapped = found.heat[..., None] > 0, Skeleton(self.network.encoder.config.tree.joints)
        xy_px = seen * view.clip(view.to_image(found.xy_px))
        high = largest(xy_px, 1)
        low = -largest(-jnp.where(seen, xy_px, high[:, None]), 1)
        room = _BOX_ROOM * largest(high - low, keepdims=True)
        return People(
            jnp.concatenate([view.clip(low - room), view.clip(high + room)], axis=-1),
            found.scores,
            self.skeleton.take_from(mapped, xy_px, axis=1),
            self.skeleton.take_from(mapped, found.heat, axis=1),
            found.scores > 0,
            joints_view=found.poses_m,
        )
