"""From 2D people to placed people, as a pure function: the lens, the poses, sizes and the floor."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, ArrayLike, Float, Int

from mp3d_jax.functional.evidence import believed, with_decoded
from mp3d_jax.geometry.cameras import Camera
from mp3d_jax.geometry.people import People
from mp3d_jax.geometry.rotations import unit
from mp3d_jax.geometry.skeletons import Skeleton
from mp3d_jax.models.box_lifter import BoxLifter
from mp3d_jax.models.camera.from_joints import CameraNetwork, Sighted
from mp3d_jax.models.lifter import Lifted, Lifter
from mp3d_jax.placement.api import PRIOR_LOG_FOCAL_SD
from mp3d_jax.placement.rounds import PlacedPoses, image_sd_px, lift_and_place
from mp3d_jax.placement.term import Terms
from mp3d_jax.weights.folder import ModelFolder
from mp3d_jax.weights.parts import load_camera_network, load_lifter

_LENS_ROUNDS = 4
_JOINTS_LOG_FOCAL_SD = 0.53
"""What the rounds are worth on held-out motion. The solver's own bar would be far too small: it
takes the poses as true, while the lifter makes them suit whatever lens it is given."""
_INDEPENDENT_PEOPLE = 4
"""The lifter repeats its errors, so a crowd says no more about the lens than this many people."""
_FEWEST_JOINTS = 4
"""Of someone whom the camera network reads."""
_NEAREST_M = 0.05
_BOX_M = 1.5
"""What the longer side of a box is taken to span, for someone with no joint at all."""


class Posed(NamedTuple):
    """People at the standard size. The joints are the lifter's."""

    joints_m: Float[Array, "person joint 3"]
    """In the camera's frame. Those that are believed lie on their rays."""
    weight: Float[Array, "person joint"]
    """The confidence of each joint that is believed, else 0."""
    sd_px: Float[Array, "person joint"]
    variance: Float[Array, " person"]
    """Of the logarithm of their distance, from the lifter and the fit."""


def load_placer(folder: ModelFolder) -> "Placer":
    network = load_camera_network(folder) if "camera" in folder.parts else None
    keypoints = folder.parts["keypoints"].config if "keypoints" in folder.parts else {}
    return Placer(load_lifter(folder), network, tuple(keypoints.get("joints", ())))


class Placer(nnx.Module):
    """Calling it places one image's people. A clip goes through the same steps, one by one."""

    def __init__(
        self,
        lifter: Lifter | BoxLifter,
        camera_network: CameraNetwork | None = None,
        keypoints: tuple[str, ...] = (),
    ) -> None:
        self.lifter, self.camera_network = lifter, camera_network
        joints = lifter.config.joints
        reads = joints if isinstance(lifter, Lifter) else lifter.config.inputs
        self.lifted = Skeleton(joints)
        """The joints that the lifter gives in 3D."""
        self.skeleton = Skeleton(tuple(dict.fromkeys(joints + keypoints)))
        """The joints of the result: those, then any others of the keypoint network."""
        self.inputs = Skeleton(tuple(dict.fromkeys(joints + keypoints + reads)))
        """The joints that it takes: those, then any that the lifter only reads."""
        self.root = joints.index(lifter.config.root)

    def __call__(
        self,
        people: People,
        camera: Camera,
        *,
        heights: Float[ArrayLike, "*#person"] | None = None,
        terms: Terms = (),
    ) -> People:
        """Fills in `joints_camera`, `depth_sd`, `height`, `camera` and the unseen `joints_image`.

        Args:
            people: Of one image, with the joints of `inputs`. The result has those of `skeleton`.
            camera: The prior. A `log_focal_sd` of 0 fixes the lens, and None also saves its search.
            heights: In metres, and NaN where not known.
            terms: Further terms of the cost, whose person i is slot i.
        """
        camera = self.lens(people, camera, jnp.arange(len(people)), 1.0)
        posed = self.posed(people, camera)
        joints_m = posed.joints_m
        sd = jnp.sqrt(posed.variance + 0.06**2 + camera.log_focal_sd**2)
        return self.with_joints(people, camera, joints_m).replace(
            depth_sd=joints_m[:, self.root, 2] * sd, height=jnp.full_like(sd, 1.72)
        )

    def lens(
        self, people: People, camera: Camera, ids: Int[Array, " person"], frames: ArrayLike
    ) -> Camera:
        """The lens after the joints have had their say, with the camera network's `up`.

        `people` may come from several frames of one camera: `frames` is how many they would fill.
        """
        searched = camera.log_focal_sd is not None and isinstance(self.lifter, Lifter)
        xy_px, weight = self._seen(people, camera)
        focal = jnp.asarray(camera.focal_px, xy_px.dtype)[0]
        sd = jnp.asarray(0.0 if camera.log_focal_sd is None else camera.log_focal_sd, focal.dtype)
        change, up, up_sd = jnp.zeros_like(sd), None, None
        telling = ((weight > 0).sum(-1) > 2).sum()  # Two joints fit any lens.
        worth = (telling > 0) / _JOINTS_LOG_FOCAL_SD**2

        if self.camera_network is not None:
            # From a detector's joints the network's lens is much too long, and worse than no guess.
            asked = ((weight == 0) | (weight == 1)).all() & (sd > 0)
            side_px = jnp.max(jnp.asarray(camera.size_px, focal.dtype))
            known = jnp.where(asked, 0, focal / side_px)
            guess, read = self._guess(xy_px / side_px, weight, ids, known)
            up, up_sd = unit(guess.up), jnp.where(read, guess.up_sd, jnp.pi)
            # The network has the usual prior built in, which must not count twice.
            ours = jnp.maximum(1 - (sd / PRIOR_LOG_FOCAL_SD) ** 2, 0)
            theirs = (sd / guess.log_focal_sd) ** 2
            total = jnp.where(asked & read, ours + theirs, 1)
            change = asked * read * theirs / total * (guess.log_focal - jnp.log(focal / side_px))
            sd, worth = sd * jax.lax.rsqrt(total), jnp.where(asked & read, 0, worth)

        if searched:
            count = jnp.maximum(jnp.maximum(frames, telling / _INDEPENDENT_PEOPLE), 1)
            prior, prior_sd = focal * jnp.exp(change), sd * (telling > 0) / jnp.sqrt(count)
            fit = self._rounds(people, camera, xy_px, weight, prior, prior_sd, _LENS_ROUNDS)
            # One person whom the lifter does not understand can drag the lens anywhere.
            moved = jnp.clip(jnp.log(fit.placement.focal / prior), -2 * sd, 2 * sd)
            change += jnp.where(sd > 0, moved, 0)
            sd *= jax.lax.rsqrt(1 + worth * sd**2)
        focal_px = camera.focal_px * jnp.exp(change)
        return dataclasses.replace(camera, focal_px=focal_px, log_focal_sd=sd, up=up, up_sd=up_sd)

    def posed(self, people: People, camera: Camera) -> Posed:
        """Each person on their own, under a known lens."""
        xy_px, weight = self._seen(people, camera)
        focal = jnp.asarray(camera.focal_px, xy_px.dtype)[0]
        _, fit, lifted = self._rounds(people, camera, xy_px, weight, focal, 0 * focal, 1, True)
        xy_px, weight = xy_px[:, : len(self.lifted)], weight[:, : len(self.lifted)]

        corners = camera.rays(_box(people).reshape(-1, 2, 2))
        angle = jnp.max(corners[:, 1] - corners[:, 0], axis=-1, keepdims=True)
        in_box_m = _on_rays(corners.mean(1), _BOX_M / jnp.maximum(angle, 1e-3))
        root_m = jnp.where(~weight.any(-1, keepdims=True) & (angle > 0), in_box_m, fit.translation)
        joints_m = lifted.joints_root_m + root_m[:, None]
        depth_m = jnp.maximum(joints_m[..., 2:], _NEAREST_M)
        # The image knows better than the lifter which ray a seen joint is on.
        rays = jnp.where(weight[..., None] > 0, xy_px / focal, joints_m[..., :2] / depth_m)
        fit_sd = fit.depth_sd / jnp.maximum(fit.translation[:, 2], _NEAREST_M)
        sd_px = image_sd_px(lifted.lateral_sd_m, lifted.joints_root_m, xy_px, weight)
        return Posed(_on_rays(rays, depth_m), weight, sd_px, fit_sd**2 + lifted.log_size_sd**2)

    def with_joints(
        self, people: People, camera: Camera, joints_m: Float[Array, "person joint 3"]
    ) -> People:
        """A joint that the lifter lacks is put on its ray, at the depth of the root."""
        count, lifted = len(self.skeleton), len(self.lifted)
        xy_px, confidence = people.joints_image[:, :count], people.confidence[:, :count]
        seen = (confidence > 0) & people.valid[:, None] & jnp.isfinite(xy_px).all(-1)
        xy_px = jnp.where(seen[..., None], xy_px, camera.centre_px)
        if count > lifted:
            root_m = joints_m[:, self.root, None]
            added_m = _on_rays(camera.rays(xy_px[:, lifted:]), root_m[..., 2:])
            joints_m = jnp.hstack([joints_m, jnp.where(seen[:, lifted:, None], added_m, root_m)])
        return people.replace(
            joints_image=jnp.where(seen[..., None], xy_px, camera.project(joints_m)),
            confidence=jnp.where(seen, confidence, 0),
            joints_view=None,
            joints_camera=joints_m,
            camera=camera,
        )

    def _seen(self, people: People, camera: Camera) -> tuple[Array, Array]:
        """The joints as a centred pinhole with square pixels would have them, and their weights."""
        xy_px = jnp.asarray(people.joints_image)
        weight = believed(
            xy_px, jnp.where(people.valid[:, None], people.confidence, 0), self.inputs
        )
        return _ideal(jnp.where(weight[..., None] > 0, xy_px, camera.centre_px), camera), weight

    def _guess(self, xy: Array, weight: Array, ids: Array, focal: Array) -> tuple:
        """The camera network's answer, and whether it had anyone to read."""
        assert self.camera_network is not None
        config = self.camera_network.config
        xy, weight = (
            Skeleton(config.joints).take_from(self.inputs, x, axis=1) for x in (xy, weight)
        )
        telling = (weight > 0).sum(-1) >= _FEWEST_JOINTS
        rows = Sighted(xy, weight * telling[:, None], 0 * ids, ids, jnp.full(len(ids), focal))
        first = slice(None)
        if len(ids) > config.slots:
            first = jnp.argsort(~telling, stable=True)[: config.slots]
        guess = self.camera_network.symmetric(jax.tree.map(lambda x: x[first][None], rows))
        return jax.tree.map(lambda x: x[0, 0], guess), telling.any()

    def _rounds(
        self,
        people: People,
        camera: Camera,
        xy_px: Array,
        weight: Array,
        focal: Array,
        log_focal_sd: Array,
        rounds: int,
        decoded: bool = False,
    ) -> PlacedPoses:
        """MubyNet's poses are too rough to tell the lens, so they count only if `decoded`."""
        own = slice(len(self.lifted))

        def lift(rays: Array, confidence: Array) -> Lifted:
            if isinstance(self.lifter, Lifter):
                lifted = self.lifter.symmetric(rays, confidence)
            else:
                reads = self.inputs.indices(*self.lifter.config.inputs)
                box = _ideal(_box(people).reshape(-1, 2, 2), camera).reshape(-1, 4)
                lifted = self.lifter(xy_px[:, reads], weight[:, reads], box)
            if not decoded or people.joints_view is None:
                return lifted
            pose_m = with_decoded(
                lifted.joints_root_m, people.joints_view[:, own], rays, confidence
            )
            return lifted._replace(joints_root_m=pose_m - pose_m[:, self.root, None])

        return lift_and_place(
            lift,
            xy_px[:, own],
            weight[:, own],
            jnp.asarray(camera.size_px, focal.dtype),
            rounds=rounds,
            principal_point=jnp.zeros(2, focal.dtype),
            prior_log_focal=jnp.log(focal),
            prior_log_focal_sd=log_focal_sd,
            skeleton=self.lifted,
        )


def _box(people: People) -> Float[Array, "person 4"]:
    return jnp.where(people.valid[:, None], people.box, 0)


def _ideal(xy_px: Float[Array, "person point 2"], camera: Camera) -> Array:
    return camera.rays(xy_px) * jnp.asarray(camera.focal_px)[0]


def _on_rays(rays: Float[Array, "*batch 2"], depth_m: Float[Array, "*#batch 1"]) -> Array:
    return jnp.concatenate([rays, jnp.ones_like(rays[..., :1])], axis=-1) * depth_m
