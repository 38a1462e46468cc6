"""A shot as animated binary glTF: the camera, and each person's skeleton and any body."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from scipy.spatial.transform import Rotation

from mp3d_jax.geometry.rotations import unit
from mp3d_jax.geometry.skeletons import COCO, LIMBS
from mp3d_jax.io.exports.gltf import Gltf
from mp3d_jax.io.exports.posing import motion_of, steady_quaternions
from mp3d_jax.io.exports.rig import BONES, norm
from mp3d_jax.io.exports.shots import Shot, Track
from mp3d_jax.io.exports.world import AXES, ORIGIN

_FACE = set(COCO.joints) - set(LIMBS.joints)
_CONSTANT = 2e-5
"""In metres, or a quaternion's units. What varies by less needs no animation."""
_POINTER = "KHR_animation_pointer"
_RADIUS_PER_THIGH = 0.07
# An octahedron: a ring of four about its first axis, and then the two poles.
_CORNERS = np.array([[0, 1, 0], [0, 0, 1], [0, -1, 0], [0, 0, -1], [-1, 0, 0], [1, 0, 0]], float)
_FACES = np.array(
    [face for a, b in itertools.pairwise([0, 1, 2, 3, 0]) for face in ([a, b, 5], [b, a, 4])]
)
_WIDEST_AT = 0.2


def write_glb(shot: Shot, path: Path) -> None:
    film = _Film(shot)
    film.add_camera()
    for track in shot.tracks:
        if (whole := shot.rigged(track)).people:
            film.add_skeleton(whole)
        if (dressed := track.where([p.body is not None for p in track.people])).people:
            film.add_body(dressed)
    if film.channels:
        film.gltf.add("animations", name="motion", channels=film.channels, samplers=film.samplers)
    facts = {"source": shot.frames[0].source, "start_s": float(shot.times_s[0]), "axes": AXES}
    film.gltf.save(path, extras=facts | {"units": "m", "origin": ORIGIN})


class _Film:
    def __init__(self, shot: Shot) -> None:
        self.gltf, self._shot = Gltf(), shot
        self.channels: list[dict] = []
        self.samplers: list[dict] = []
        self._times_s = shot.times_s - shot.times_s[0]

    def add_camera(self) -> None:
        camera, T = self._shot.frames[0].camera, self._shot.T_world_camera
        lens = {name: float(getattr(camera, name)) for name in ("fx", "fy", "cx", "cy")}
        if not (
            np.isfinite([*lens.values()]).all() and min(camera.fx, camera.fy, camera.height) > 0
        ):
            return
        perspective = {
            "yfov": 2 * math.atan(camera.height / 2 / camera.fy),
            "aspectRatio": camera.width / camera.fx * camera.fy / camera.height,
            "znear": 0.05,
        }
        lens |= {"width": int(camera.width), "height": int(camera.height)}
        index = self.gltf.add("cameras", type="perspective", perspective=perspective, extras=lens)
        # A glTF camera has y up and looks along −z.
        turned = Rotation.from_matrix(T[:, :3, :3] * [1, -1, -1])
        node = self.gltf.node("camera", camera=index)
        self._move(node, np.arange(len(T)), translation=T[:, :3, 3], rotation=turned)
        fy = np.array([frame.camera.fy for frame in self._shot.frames])
        if np.isfinite(fy).all() and np.ptp(fy) > 0:  # Plain glTF cannot animate a zoom.
            pointer = {_POINTER: {"pointer": f"/cameras/{index}/perspective/yfov"}}
            yfov = 2 * np.arctan2(camera.height / 2, fy)
            self._animate({"path": "pointer", "extensions": pointer}, self._times_s, yfov, "LINEAR")
            self.gltf.extensions.append(_POINTER)

    def add_skeleton(self, track: Track) -> None:
        """The rig, with a leaf for each other joint. Bones stretch, so every joint is exact."""
        given = self._shot.points_m(track)
        motion = motion_of(given, self._times_s[track.frames])
        places = {name: motion.points_m[bone.start] for name, bone in BONES.items()}
        parents = {name: bone.parent for name, bone in BONES.items()}
        # The first bone that turns about a joint stands for it.
        stands_for = {bone.start: name for name, bone in reversed(BONES.items())}
        for joint, place_m in ({"head_top": motion.points_m["head_top"]} | given).items():
            if joint not in stands_for or not np.array_equal(place_m, places[stands_for[joint]]):
                stands_for[joint], places[joint] = joint, place_m
                parents[joint] = "Head" if joint in {*_FACE, "head_top"} else "Spine1"
        labels = {name: {"extras": {"joint": j}} for j, name in stands_for.items() if j in given}

        name, nodes, rest_m = f"person_{track.id}", dict[str, int](), {}
        top = self._shown_in(name, track.frames)
        for bone, parent in parents.items():
            nodes[bone] = self.gltf.node(
                bone, nodes[parent] if parent else top, **labels.get(bone, {})
            )
            offset_m, rest_m[bone] = places[bone], np.zeros(3)
            if parent:
                offset_m = motion.R_world[parent].apply(offset_m - places[parent], inverse=True)
                rest_m[bone] = rest_m[parent] + np.median(offset_m, axis=0)
            turn = {"rotation": motion.local(bone)} if bone in BONES else {}
            self._move(nodes[bone], track.frames, translation=offset_m, **turn)

        order = [*nodes]
        bones = [
            (order.index(parent), order.index(bone))
            for bone, parent in parents.items()
            if parent and parent != "Hips" and (bone in BONES or bone == "head_top")
        ]
        pivots_m = np.array([*rest_m.values()])
        radius_m = _RADIUS_PER_THIGH * norm(motion.tips_m["LeftUpLeg"]).item()
        figure = _stick_figure(pivots_m, bones, radius_m)
        self._skin(f"{name}_sticks", track, [*nodes.values()], pivots_m, *figure)

    def add_body(self, track: Track) -> None:
        """A person keeps one shape through a shot, so one mesh at rest serves every frame."""
        bodies = [person.body for person in track.people if person.body]
        model = bodies[0].model
        poses = np.array([body.pose for body in bodies], float)
        scales = np.array([[body.scale] * 3 for body in bodies])
        pivots_m = np.asarray(model.rig.rest(bodies[0].shape), float)[: len(model.bones)]
        T = self._shot.T_world_camera[track.frames]
        R_world_camera = Rotation.from_matrix(T[:, :3, :3])
        roots_m = scales * pivots_m[0] + [body.translation for body in bodies]

        name, nodes = f"person_{track.id}_body", list[int]()
        top = self._shown_in(name, track.frames)
        for i, (bone, parent) in enumerate(zip(model.bones, model.rig.parents, strict=True)):
            nodes.append(self.gltf.node(bone, nodes[parent] if i else top))
            turn = Rotation.from_rotvec(poses[:, i])
            if i:
                offset_m = (pivots_m[i] - pivots_m[parent])[None]
                self._move(nodes[i], track.frames, translation=offset_m, rotation=turn)
            else:
                place_m, turn = R_world_camera.apply(roots_m) + T[:, :3, 3], R_world_camera * turn
                self._move(nodes[i], track.frames, translation=place_m, rotation=turn, scale=scales)
        at_rest = dataclasses.replace(
            bodies[0], pose=np.zeros_like(bodies[0].pose), scale=1.0, translation=np.zeros(3)
        )
        surface = at_rest.vertices, at_rest.faces, np.asarray(model.weights)
        self._skin(f"{name}_mesh", track, nodes, pivots_m, *surface)

    def _shown_in(self, name: str, frames: Int[np.ndarray, " row"]) -> int:
        """A node that shrinks to nothing in the other frames, as glTF cannot hide one."""
        node, last = self.gltf.node(name), len(self._times_s) - 1
        starts, ends = np.setdiff1d(frames, frames + 1), np.setdiff1d(frames + 1, frames)
        changes = np.sort(np.r_[starts[starts > 0], ends[ends <= last]])
        if len(changes):
            # Halfway between frames, where no player's rounding of time matters.
            times_s = np.r_[0, (self._times_s[changes - 1] + self._times_s[changes]) / 2]
            shown = np.isin(np.r_[0, changes, last], frames)
            scales = np.outer(shown, np.ones(3))
            target = {"node": node, "path": "scale"}
            self._animate(target, np.r_[times_s, self._times_s[last]], scales, "STEP")
        return node

    def _move(self, node: int, frames: Int[np.ndarray, " row"], **paths: Any) -> None:
        """The first value is also the node's own, for a photo or a viewer that plays nothing."""
        for path, values in paths.items():
            values = steady_quaternions(values) if path == "rotation" else values
            self.gltf.lists["nodes"][node][path] = values[0].tolist()
            if np.ptp(values, axis=0).max() > _CONSTANT:
                self._animate({"node": node, "path": path}, self._times_s[frames], values, "LINEAR")

    def _animate(
        self,
        target: dict[str, Any],
        times_s: Float[np.ndarray, " key"],
        values: Float[np.ndarray, "key ..."],
        interpolation: str,
    ) -> None:
        self.channels.append({"sampler": len(self.samplers), "target": target})
        keys = {"input": self.gltf.array(times_s), "output": self.gltf.array(values)}
        self.samplers.append(keys | {"interpolation": interpolation})

    def _skin(
        self,
        name: str,
        track: Track,
        nodes: Sequence[int],
        pivots_m: Float[np.ndarray, "node 3"],
        vertices: Float[np.ndarray, "vertex 3"],
        faces: Int[np.ndarray, "face 3"],
        weights: Float[np.ndarray, "vertex node"],
    ) -> None:
        # The largest weights come first, for viewers that read only one set of four.
        sets = math.ceil(np.count_nonzero(weights, axis=1).max() / 4)
        joints = np.argsort(-weights, axis=1)[:, : 4 * sets]
        shares = np.take_along_axis(weights, joints, axis=1).astype(float)
        shares /= shares.sum(axis=1, keepdims=True)
        attributes = {
            f"{kind}_{i}": four
            for kind, values in (("JOINTS", joints * (shares > 0)), ("WEIGHTS", shares))
            for i, four in enumerate(np.hsplit(values, sets))
        }
        unbind = np.tile(np.eye(4), (len(nodes), 1, 1))
        unbind[:, 3, :3] = -pivots_m  # Column-major.
        skin = self.gltf.add("skins", joints=nodes, inverseBindMatrices=self.gltf.array(unbind))
        mesh = self.gltf.mesh(name, track.people[0], vertices, faces, **attributes)
        self.gltf.node(name, mesh=mesh, skin=skin)


def _stick_figure(
    rest_m: Float[np.ndarray, "node 3"], bones: Sequence[tuple[int, int]], radius_m: float
) -> tuple[
    Float[np.ndarray, "vertex 3"], Int[np.ndarray, "face 3"], Float[np.ndarray, "vertex node"]
]:
    """Vertices, faces and weights of a bead on each joint and a spike along each bone.

    A spike's point follows its far node, so it can stretch.
    """
    near, far = np.transpose(bones)
    spans_m = rest_m[far] - rest_m[near]
    along = unit(spans_m)
    side = unit(np.cross(along, [0, 0, 1]))
    axes = np.stack([along, side, np.cross(along, side)], axis=1)
    spikes = np.minimum(radius_m, 0.2 * norm(spans_m))[..., None] * (_CORNERS * [0, 1, 1]) @ axes
    spikes += rest_m[near, None] + np.r_[[_WIDEST_AT] * 4, 0, 1][:, None] * spans_m[:, None]
    beads = rest_m[:, None] + 0.6 * radius_m * _CORNERS
    nodes = np.r_[np.c_[np.tile(near[:, None], 5), far].ravel(), np.arange(len(rest_m)).repeat(6)]
    faces = _FACES + len(_CORNERS) * np.arange(len(spikes) + len(beads))[:, None, None]
    return np.r_[spikes, beads].reshape(-1, 3), faces.reshape(-1, 3), np.eye(len(rest_m))[nodes]
