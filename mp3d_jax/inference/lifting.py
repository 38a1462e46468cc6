"""Pass 2: lift each person and place them, in turn, until poses and focal length agree.

Then each is given their own size.
"""

import collections
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from mp3d_jax.geometry.skeletons import Skeleton
from mp3d_jax.inference.batching import bucket, compiled, padded
from mp3d_jax.inference.camera_guess import CameraGuesser
from mp3d_jax.inference.decoded_poses import with_decoded
from mp3d_jax.inference.shots import Shot, ShotGroup
from mp3d_jax.inference.sizes import infer_sizes
from mp3d_jax.models.lifter import Lifted, Lifter
from mp3d_jax.placement import Placement, place
from mp3d_jax.placement.rounds import image_sd_px
from mp3d_jax.scene import Camera, Floor
from mp3d_jax.weights.folder import ModelFolder
from mp3d_jax.weights.parts import load_camera_network, load_lifter

_ROUNDS = 5
_LIFT_CHUNK = 64
_SLOTS_PER_SOLVE = 128
_GUESS_ERROR_KEPT = 0.8
"""The share of an assumed lens's error in ln f that outlasts the rounds, on held-out motion."""
_NEAREST_M = 0.05
_BOX_M = 1.5
"""What the longer side of a box is taken to span, for someone with no joint at all."""


@dataclasses.dataclass(frozen=True, eq=False)
class PlacedShot:
    """Everyone in a shot, frame after frame."""

    camera: Camera
    joints_image_px: Float[np.ndarray, "person joint 2"]
    joints_camera_m: Float[np.ndarray, "person joint 3"]
    confidence: Float[np.ndarray, "person joint"]
    depth_sd_m: Float[np.ndarray, " person"]
    height_m: Float[np.ndarray, " person"]
    floors: Sequence[Floor | None] = dataclasses.field(kw_only=True)
    """Of each frame."""


class Lifting:
    def __init__(self, model: ModelFolder) -> None:
        lifter = load_lifter(model)
        joints = lifter.config.joints
        inputs = joints if isinstance(lifter, Lifter) else lifter.config.inputs
        self.skeleton = Skeleton(joints)
        """The joints of the result."""
        self.sighted = Skeleton(tuple(dict.fromkeys(joints + inputs)))
        """The joints of a `Shot`: those, and then any that the lifter only reads."""
        self._inputs, self._outputs = self.sighted.indices(*inputs), slice(len(joints))
        self._root = joints.index(lifter.config.root)
        self._reads_rays = isinstance(lifter, Lifter)
        self._lift_chunk = compiled(lifter, "symmetric" if self._reads_rays else "__call__")
        self.guess_cameras = None
        if "camera" in model.parts:
            self.guess_cameras = CameraGuesser(load_camera_network(model), self.sighted)

    def __call__(self, shots: Sequence[Shot]) -> list[PlacedShot]:
        """Shots that pad to the same number of people are solved together."""
        alike = collections.defaultdict(list)
        for i, shot in enumerate(shots):
            smallest = 8 if len(shot.frames) == 1 else 4 * _SLOTS_PER_SOLVE
            alike[bucket(sum(map(len, shot.frames)), smallest)].append(i)
        placed: dict[int, PlacedShot] = {}
        for people, members in alike.items():
            together = max(_SLOTS_PER_SOLVE // people, 1)
            for start in range(0, len(members), together):
                chosen = members[start : start + together]
                group = ShotGroup([shots[i] for i in chosen], self.sighted, (together, people))
                placed |= zip(chosen, self._solve(group), strict=True)
        return [placed[i] for i in range(len(shots))]

    def _solve(self, group: ShotGroup) -> list[PlacedShot]:
        focal = group.guess_px
        for _ in range(_ROUNDS if self._reads_rays and group.free.any() else 1):
            lifted = self._lift(group, focal)
            fit = self._place(group, lifted, group.guess_px, group.free * group.guess_log_sd)
            focal = np.where(group.free, fit.focal, group.guess_px)
        # One person whom the lifter does not understand can drag the lens anywhere.
        reach = np.exp(2 * group.guess_log_sd)
        plausible = np.clip(focal, group.guess_px / reach, group.guess_px * reach)
        # MubyNet's poses come in only now: they are too rough to tell the lens.
        if decoded := group.people.joints_view is not None:
            lifted = self._decoded(group, lifted, plausible)
        if decoded or np.any(plausible != focal):
            focal = plausible
            fit = self._place(group, lifted, focal, np.zeros_like(focal))
        root_m = np.asarray(fit.translation, float)[group.slots]
        joints_px, joints_m = self._joints(group, np.asarray(lifted.joints_root_m), root_m, focal)

        # The fit's own error bar on the lens would be far too small: it takes the poses as true,
        # while the lifter has made them suit the focal length that it was given.
        narrowed = group.free & group.assumed  # The camera network has seen these joints already.
        log_focal_sd = group.guess_log_sd * np.where(narrowed, _GUESS_ERROR_KEPT, 1)
        fit_sd = np.asarray(fit.depth_sd)[group.slots] / np.maximum(root_m[:, 2], _NEAREST_M)
        variance = fit_sd**2 + np.asarray(lifted.log_size_sd, float) ** 2
        weight, lens_sd = group.weight[:, self._outputs], log_focal_sd[: len(group.shots)]
        sized = infer_sizes(group.shots, self.skeleton, joints_m, weight, variance, lens_sd)
        joints_m = joints_m * sized.scale[:, None, None]
        depth_sd_m = joints_m[:, self._root, 2] * sized.log_depth_sd
        confidence = group.people.confidence[:, self._outputs]
        people = joints_px, joints_m, confidence, depth_sd_m, sized.height_m

        placed = []
        for i, shot in enumerate(group.shots):
            camera = shot.camera
            if group.free[i]:
                f, sd = float(focal[i]), float(focal[i] * log_focal_sd[i])
                camera = dataclasses.replace(
                    camera, fx=f, fy=f, focal_sd=sd, focal_source="estimated"
                )
            own = (x[group.owner == i] for x in people)
            placed.append(PlacedShot(camera, *own, floors=sized.floors[i]))
        return placed

    def _lift(self, group: ShotGroup, focal_px: Float[np.ndarray, " shot"]) -> Lifted:
        xy_px, weight = group.people.joints_image[:, self._inputs], group.weight[:, self._inputs]
        if self._reads_rays:
            inputs = [group.centred(xy_px) / focal_px[group.owner, None, None], weight]
        else:
            inputs = [xy_px, weight, group.people.box]
        return _in_chunks(self._lift_chunk, *inputs)

    def _decoded(
        self, group: ShotGroup, lifted: Lifted, focal_px: Float[np.ndarray, " shot"]
    ) -> Lifted:
        rays = group.centred(group.people.joints_image) / focal_px[group.owner, None, None]
        assert group.people.joints_view is not None
        poses_m = np.asarray(lifted.joints_root_m), group.people.joints_view[:, self._outputs]
        pose_m = _in_chunks(with_decoded, *poses_m, rays, group.weight)
        return lifted._replace(joints_root_m=pose_m - pose_m[:, self._root, None])

    def _place(
        self,
        group: ShotGroup,
        lifted: Lifted,
        prior_px: Float[np.ndarray, " shot"],
        prior_log_sd: Float[np.ndarray, " shot"],
    ) -> Placement:
        weight = group.weight[:, self._outputs]
        xy_px = np.where(
            weight[..., None], group.centred(group.people.joints_image[:, self._outputs]), 0
        )
        pose_m, sd_m = np.asarray(lifted.joints_root_m), np.asarray(lifted.lateral_sd_m)
        sd_px = image_sd_px(sd_m, pose_m, xy_px, weight)
        fit = place(
            group.padded(xy_px),
            group.padded(pose_m),
            group.size_px,
            group.padded((weight > 0) / sd_px),
            principal_point=(0.0, 0.0),
            prior_log_focal=np.log(prior_px),
            # The lifter repeats its errors, so all frames together count as one against the prior.
            prior_log_focal_sd=prior_log_sd / np.sqrt(np.maximum(group.peopled_frames, 1)),
            skeleton=self.skeleton,
        )
        return jax.device_get(fit)

    def _joints(
        self,
        group: ShotGroup,
        pose_m: Float[np.ndarray, "person joint 3"],
        root_m: Float[np.ndarray, "person 3"],
        focal_px: Float[np.ndarray, " shot"],
    ) -> tuple[Float[np.ndarray, "person joint 2"], Float[np.ndarray, "person joint 3"]]:
        """Every joint in the image and in the camera's frame."""
        focal = focal_px[group.owner, None, None]
        xy_px = group.people.joints_image[:, self._outputs]
        given = group.people.confidence[:, self._outputs, None] > 0
        believed = group.weight[:, self._outputs, None] > 0

        corners = group.centred(group.people.box.reshape(-1, 2, 2)) / focal
        angle = np.ptp(corners, axis=1).max(axis=-1, keepdims=True)
        in_box_m = (
            np.c_[corners.mean(axis=1), np.ones_like(angle)] * _BOX_M / np.maximum(angle, 1e-6)
        )
        root_m = np.where(~believed.any(axis=1) & (angle > 0), in_box_m, root_m)

        joints_m = pose_m + root_m[:, None]
        depth_m = np.maximum(joints_m[..., 2:], _NEAREST_M)
        # The image knows better than the lifter which ray a seen joint is on.
        rays = np.where(believed, group.centred(xy_px) / focal, joints_m[..., :2] / depth_m)
        joints_px = np.where(given, xy_px, group.uncentred(rays * focal))
        return joints_px, np.concatenate([rays * depth_m, depth_m], axis=-1)


def _in_chunks(program: Callable[..., Any], *inputs: np.ndarray) -> Any:
    people = len(inputs[0])
    chunks = [
        program(*(padded(x[i : i + _LIFT_CHUNK].astype("f4"), _LIFT_CHUNK) for x in inputs))
        for i in range(0, max(people, 1), _LIFT_CHUNK)
    ]
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:people], *chunks)
