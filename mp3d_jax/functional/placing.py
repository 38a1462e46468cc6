"""From 2D people to placed people, as a pure function: the lens, the poses, sizes and the floor."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from mp3d_jax.functional import stance
from mp3d_jax.functional.evidence import believed, with_decoded
from mp3d_jax.functional.sizing import NEAREST_M, Mount, Posed, sized, with_terms
from mp3d_jax.geometry.arrays import Values, ValuesOrNumbers, largest, namespace
from mp3d_jax.geometry.cameras import Camera, on_rays
from mp3d_jax.geometry.people import People
from mp3d_jax.geometry.rotations import unit
from mp3d_jax.geometry.skeletons import MP3D, Skeleton
from mp3d_jax.models.box_lifter import BoxLifter
from mp3d_jax.models.camera.from_joints import CameraGuess, CameraNetwork, Sighted
from mp3d_jax.models.lifter import Lifted, Lifter, weighted_up
from mp3d_jax.placement.api import PRIOR_LOG_FOCAL_SD, place
from mp3d_jax.placement.rounds import ROUNDS, joint_weights
from mp3d_jax.placement.standing import Groups
from mp3d_jax.placement.term import Terms, as_terms
from mp3d_jax.weights.folder import ModelFolder
from mp3d_jax.weights.parts import load_camera_network, load_lifter

_JOINTS_LOG_FOCAL_SD = 0.53
"""What the rounds are worth on held-out motion. The solver's own bar would be far too small: it
takes the poses as true, while the lifter makes them suit whatever lens it is given."""
_INDEPENDENT_PEOPLE = 4
"""The lifter repeats its errors, so a crowd says no more about the lens than this many people."""
_FEWEST_JOINTS = 4
"""Of someone whom the camera network reads."""
_BOX_M = 1.5
"""What the longer side of a box is taken to span, for someone with no joint at all."""


def load_placer(folder: ModelFolder) -> "Placer":
    network = load_camera_network(folder) if "camera" in folder.parts else None
    keypoints = folder.parts["keypoints"].config if "keypoints" in folder.parts else {}
    added = tuple(name for name in keypoints.get("joints", ()) if name not in MP3D.joints)
    return Placer(load_lifter(folder), network, added)


class Placer(nnx.Module):
    """Calling it places one image's people. `predict` runs the same steps, also on whole clips."""

    def __init__(
        self,
        lifter: Lifter | BoxLifter,
        camera_network: CameraNetwork | None = None,
        added: tuple[str, ...] = (),
    ) -> None:
        self.lifter, self.camera_network = lifter, camera_network
        joints = lifter.config.joints
        reads = joints if isinstance(lifter, Lifter) else lifter.config.inputs
        self.lifted = Skeleton(joints)
        """The joints that the lifter gives in 3D."""
        self.skeleton = Skeleton(tuple(dict.fromkeys(joints + added)))
        """The joints of the result: those, then any that the keypoint network adds to our 22."""
        self.inputs = Skeleton(tuple(dict.fromkeys(joints + added + reads)))
        """The joints that it takes: those, then any that the lifter only reads."""
        self.root = joints.index(lifter.config.root)

    def __call__(
        self,
        people: People,
        camera: Camera,
        *,
        heights: Float[ValuesOrNumbers, "*#person"] | None = None,
        terms: Terms = (),
        mount: Mount = Mount(),  # noqa: B008
    ) -> People:
        """Fills in `joints_camera`, `depth_sd`, `height`, `camera` and the unseen `joints_image`.

        Args:
            people: Of one image, with the joints of `inputs`. The result has those of `skeleton`.
            camera: The prior. A `log_focal_sd` of 0 fixes the lens, and None also saves its search.
            heights: In metres, and NaN where not known.
            terms: Further terms of the cost, whose person i is slot i.
            mount: The camera's height and tilt.
        """
        groups, search = Groups.of_photo(len(people)), camera.log_focal_sd is not None
        posed, camera = self.posed(people, camera, groups.person, 1.0, search, mount.tilt)
        camera = dataclasses.replace(camera, up=camera.up[None], up_sd=camera.up_sd[None])
        heights_m = jnp.full_like(posed.variance, np.nan if heights is None else heights)
        names = {"skeleton": self.lifted, "root": self.root}
        found = sized(posed, camera, groups, heights_m, mount, **names)
        if terms := as_terms(terms):
            found, _ = with_terms(found, posed.weights, groups.person, terms, True, **names)
        camera = found.camera
        camera = dataclasses.replace(camera, up=camera.up[0], up_sd=camera.up_sd[0])

        joints_m, count = found.joints_m, len(self.skeleton)
        people = self.with_projections(people, camera.project(joints_m))
        if count > len(self.lifted):  # On their rays, at the depth of the root.
            rays = camera.rays(people.joints_image[:, len(self.lifted) :])
            joints_m = jnp.hstack([joints_m, on_rays(rays, joints_m[:, self.root, None, 2:])])
        return people.replace(
            joints_camera=joints_m, depth_sd=found.depth_sd_m, height=found.height_m, camera=camera
        )

    def with_projections(
        self, people: People, lifted_px: Float[Values, "person joint 2"]
    ) -> People:
        """With the joints of `skeleton`. An unseen one that the lifter lacks is put at the root."""
        xp, count = namespace(lifted_px), len(self.skeleton)
        xy_px, confidence = people.joints_image[:, :count], people.confidence[:, :count]
        seen = (confidence > 0) & people.valid[:, None] & xp.isfinite(xy_px).all(-1)
        stand_in = np.where(np.arange(count) < len(self.lifted), np.arange(count), self.root)
        return people.replace(
            joints_image=xp.where(seen[..., None], xy_px, lifted_px[:, stand_in]),
            confidence=xp.where(seen, confidence, 0),
            joints_view=None,
        )

    def posed(
        self,
        people: People,
        camera: Camera,
        ids: Int[ValuesOrNumbers, " person"],
        frames: Float[ValuesOrNumbers, ""],
        search: Bool[ValuesOrNumbers, ""],
        tilt: Float[ValuesOrNumbers, ""],
    ) -> tuple[Posed, Camera]:
        """Everyone at the standard size, and the camera once their joints have had their say.

        `people` may come from several frames of one camera: `frames` is how many they would fill.
        Without `search`, the rounds that look for the lens are skipped.
        """
        xy_px = jnp.asarray(people.joints_image)
        camera = _complete(camera, xy_px.dtype)
        confidence = jnp.where(people.valid[:, None], people.confidence, 0)
        confidence = believed(xy_px, confidence, self.inputs).astype(xy_px.dtype)
        # From here on, pixels are those of a centred pinhole with square pixels.
        focal, sd = camera.focal_px[0], camera.log_focal_sd
        xy_px = focal * camera.rays(jnp.where(confidence[..., None] > 0, xy_px, camera.centre_px))
        corners_px = jnp.where(people.valid[:, None], people.box, 0).reshape(-1, 2, 2)
        box_px = focal * camera.rays(corners_px.astype(xy_px.dtype)).reshape(-1, 4)
        people = people.replace(box=box_px, joints_image=xy_px, confidence=confidence)

        telling = ((confidence > 0).sum(-1) > 2).sum()  # Two joints fit any lens.
        search &= isinstance(self.lifter, Lifter)
        worth = (search & (telling > 0)) / _JOINTS_LOG_FOCAL_SD**2
        # The solver overrates the joints, which matters where other evidence has narrowed the lens.
        say = jnp.minimum(sd / PRIOR_LOG_FOCAL_SD, 1) * (telling > 0)
        say /= jnp.sqrt(jnp.maximum(jnp.maximum(frames, telling / _INDEPENDENT_PEOPLE), 1))
        change, guess = jnp.zeros_like(sd), None
        if self.camera_network is not None:
            # From a detector's joints the network's lens is much too long, and worse than no guess.
            asked = ((confidence == 0) | (confidence == 1)).all() & (sd > 0)
            side_px = camera.size_px.max()
            guess, read = self._guess(people, side_px, ids, jnp.where(asked, 0, focal))
            # The network has the usual prior built in, which must not count twice.
            asked, theirs = asked & read, (sd / guess.log_focal_sd) ** 2
            total = jnp.where(asked, jnp.maximum(1 - (sd / PRIOR_LOG_FOCAL_SD) ** 2, 0) + theirs, 1)
            change = asked * theirs / total * (guess.log_focal - jnp.log(focal / side_px))
            sd, worth = sd * jax.lax.rsqrt(total), jnp.where(asked, 0, worth)

        def gravity(posed: Posed) -> tuple[Array, Array]:
            """Bodies say where up is only if most are upright by the scene's own gravity."""
            up, shown = stance.tilted(camera.up, tilt)[0], (posed.confidence > 0).sum(-1)
            erect = stance.upright(posed.joints_m, up, self.lifted) * (shown >= _FEWEST_JOINTS)
            trust = jnp.clip(3 * (erect * shown).sum() / jnp.maximum(shown.sum(), 1) - 1, 0, 1)
            if guess is None:
                bodies = stance.up_of_bodies(posed.joints_m, erect / frames, self.lifted)
            else:
                bodies = unit(guess.up), guess.up_sd
            return stance.fused_up(camera.up, camera.up_sd, bodies[0], bodies[1], trust)

        def up_for_lifter(posed: Posed) -> Array:
            up, sd = gravity(posed)
            sd = jnp.where(jnp.isnan(tilt), sd, jnp.minimum(sd, stance.ROLL_SD / 2))
            return weighted_up(stance.tilted(up, tilt)[0], sd)

        prior, lens_sd = focal * jnp.exp(change), (sd * say, 2 * sd)
        posed, moved = self._rounds(people, camera.size_px, prior, *lens_sd, search, up_for_lifter)
        up, up_sd = gravity(posed)
        if (looks := people.age_log_odds) is not None:
            posed = posed._replace(age_log_odds=jnp.where(people.valid[:, None], looks, 0))
        return posed, dataclasses.replace(
            camera,
            focal_px=camera.focal_px * jnp.exp(change + moved),
            log_focal_sd=sd * jax.lax.rsqrt(1 + worth * sd**2),
            up=up,
            up_sd=up_sd,
        )

    def _guess(
        self, people: People, side_px: Array, ids: ArrayLike, focal_px: Array
    ) -> tuple[CameraGuess, Array]:
        """The camera network's answer, and whether it had anyone to read."""
        assert self.camera_network is not None
        config = self.camera_network.config
        people, ids = people.renamed(self.inputs, Skeleton(config.joints)), jnp.asarray(ids)
        telling = (people.confidence > 0).sum(-1) >= _FEWEST_JOINTS
        xy, focal = people.joints_image / side_px, jnp.full(len(ids), focal_px / side_px)
        rows = Sighted(xy, people.confidence * telling[:, None], 0 * ids, ids, focal)
        first: slice | Array = slice(None)
        if len(ids) > config.slots:
            first = jnp.argsort(~telling, stable=True)[: config.slots]
        guess = self.camera_network.symmetric(jax.tree.map(lambda x: x[first][None], rows))
        return jax.tree.map(lambda x: x[0, 0], guess), telling.any()

    def _rounds(
        self,
        people: People,
        size_px: Array,
        prior: Array,
        sd: Array,
        reach: Array,
        search: ArrayLike,
        up_from: Callable[[Posed], Array],
    ) -> tuple[Posed, Array]:
        """Lift and place in turn, as `lift_and_place` does. Also how far ln f has moved.

        The last round keeps the lens. Only it takes MubyNet's poses, too rough to tell the lens.
        Each reads gravity from the poses of the one before, so a known lens takes two.
        """
        own = slice(len(self.lifted))
        xy_px, confidence = people.joints_image[:, own], people.confidence[:, own]

        def one_round(state: tuple[Posed, Array], last: Array) -> tuple[Posed, Array]:
            focal = prior * jnp.exp(state[1])
            lifted = self._lift(people, focal, up_from(state[0]))
            pose_m = lifted.joints_root_m
            if people.joints_view is not None:
                own_m = with_decoded(pose_m, people.joints_view[:, own], xy_px / focal, confidence)
                pose_m = jnp.where(last, own_m - own_m[:, self.root, None], pose_m)
            weights = joint_weights(lifted._replace(joints_root_m=pose_m), xy_px, confidence)
            fit = place(
                *(xy_px, pose_m, size_px, weights),
                principal_point=(0.0, 0.0),
                prior_log_focal=jnp.log(jnp.where(last, focal, prior)),
                prior_log_focal_sd=jnp.where(last, 0, sd),
                skeleton=self.lifted,
            )
            # One person whom the lifter does not understand can drag the lens anywhere.
            moved = jnp.clip(jnp.log(fit.focal / prior), -reach, reach)

            low, high = jnp.split(people.box / focal, 2, axis=-1)
            angle = largest(high - low, keepdims=True)
            boxed = ~confidence.any(-1, keepdims=True) & (angle > 0)
            in_box_m = on_rays((low + high) / 2, _BOX_M / jnp.maximum(angle, 1e-3))
            joints_m = pose_m + jnp.where(boxed, in_box_m, fit.translation)[:, None]
            depth_m = jnp.maximum(joints_m[..., 2:], NEAREST_M)
            # The image knows better than the lifter which ray a seen joint is on.
            rays = jnp.where(confidence[..., None] > 0, xy_px / focal, joints_m[..., :2] / depth_m)
            fit_sd = fit.depth_sd / jnp.maximum(fit.translation[:, 2], NEAREST_M)
            variance = fit_sd**2 + lifted.log_size_sd**2
            posed = Posed(on_rays(rays, depth_m), confidence, weights, variance)
            return posed, jnp.where(last | (sd == 0), state[1], moved)

        def step(state: tuple[Posed, Array], left: Array) -> tuple[tuple[Posed, Array], None]:
            needed = search | (left < fewest)
            return jax.lax.cond(needed, one_round, lambda *_: state, state, left == 0), None

        fewest = 2 if isinstance(self.lifter, Lifter) and self.lifter.config.reads_gravity else 1
        unseen = 0 * confidence
        blank = Posed(on_rays(xy_px, 0 * xy_px[..., :1]), unseen, unseen, unseen[:, 0])
        return jax.lax.scan(step, (blank, 0 * prior), jnp.arange(ROUNDS)[::-1])[0]

    def _lift(self, people: People, focal_px: Array, up: Array) -> Lifted:
        if isinstance(self.lifter, Lifter):
            own = slice(len(self.lifted))
            rays = people.joints_image[:, own] / focal_px
            confidence = people.confidence[:, own]
            return self.lifter.symmetric(rays, confidence, people.posture_log_odds, up)
        reads = self.inputs.indices(*self.lifter.config.inputs)
        return self.lifter(people.joints_image[:, reads], people.confidence[:, reads], people.box)


def _complete(camera: Camera, dtype: np.dtype) -> Camera:
    """With arrays for all that is not known."""
    usual = {"log_focal_sd": 0.0, "up": np.array(stance.USUAL_UP), "up_sd": stance.USUAL_UP_SD}
    missing = {name: value for name, value in usual.items() if getattr(camera, name) is None}
    camera = jax.tree.map(lambda x: jnp.asarray(x, dtype), dataclasses.replace(camera, **missing))
    return dataclasses.replace(camera, up_sd=jnp.maximum(camera.up_sd, 1e-4))
