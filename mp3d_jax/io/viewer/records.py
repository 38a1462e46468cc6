"""A scene as the JSON records that the page holds. Each frame's are read only when it is shown."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from mp3d_jax import measure
from mp3d_jax.geometry import cameras
from mp3d_jax.geometry.cameras import fov_from_focal
from mp3d_jax.geometry.skeletons import Skeleton
from mp3d_jax.io.media.backgrounds import backgrounds
from mp3d_jax.io.results.shots import shots_of
from mp3d_jax.io.viewer.labels import short_names
from mp3d_jax.io.viewer.packing import image_side_px, packed, packed_image, quantised
from mp3d_jax.scene import Body, Camera, Frame, Person, Scene
from mp3d_jax.viz.meshes import garments
from mp3d_jax.viz.skeletons import INFERRED_OPACITY, colour_of, pale
from mp3d_jax.viz.stage import Stage, fit_stage

Record = dict[str, Any]
_LENS_GRID = 17
_rays = jax.jit(cameras.Camera.rays)


def records(scene: Scene) -> Iterator[tuple[str, Record]]:
    """Kinds and records: the skeleton, body models, then each shot with its images and frames."""
    skeleton = Skeleton(scene.joints)
    yield "skeleton", {"joints": scene.joints, "bones": skeleton.bones, "faint": INFERRED_OPACITY}
    yield "result", {"partial": scene.partial}
    bodies = {id(p.body.model): p.body for f in scene.frames for p in f.people if p.body}
    for body in bodies.values():
        yield "model", _model(body)

    names, models = short_names(frame.source for frame in scene.frames), list(bodies)
    for shot in shots_of(scene.frames):
        stage, side_px = fit_stage(shot, skeleton), image_side_px(len(shot), len(scene.frames))
        yield "shot", _shot(shot, stage) | {"name": names[shot[0].source]}
        for frame, pixels in zip(shot, backgrounds(shot, side_px), strict=True):
            yield "image", {} if pixels is None else {"webp": packed_image(pixels, side_px)}
            record = _frame(frame, scene.joints, stage.under(frame), models)
            yield "frame", record | {"name": names[frame.source]}


def _shot(shot: Sequence[Frame], stage: Stage) -> Record:
    times_s = [_number(frame.time) for frame in shot]
    return {
        "lastIndex": int(shot[-1].index),
        "inVideo": int(shot[0].shot),
        "times": None if None in times_s else times_s,
        "mostPeople": max(len(frame.people) for frame in shot),
        "low": packed(stage.low_m[:2]),
        "high": packed(stage.high_m[:2]),
    }


def _camera(camera: Camera) -> Record:
    """`grid` holds the rays through a grid on the image, fine enough to undo distortion."""
    size = np.array([camera.width, camera.height])
    steps = np.linspace(0, 1, _LENS_GRID if camera.distortion else 2)
    grid_px = np.stack(np.meshgrid(steps, steps), axis=-1).reshape(-1, 2) * size - 0.5
    lens = cameras.Camera(
        np.array([camera.fx, camera.fy], float),
        np.array([camera.cx, camera.cy], float),
        np.array(camera.distortion, float) if camera.distortion else None,
    )
    focal_px = float(camera.fx if camera.width >= camera.height else camera.fy)
    return {
        "width": int(camera.width),
        "height": int(camera.height),
        "focal": _number(focal_px),
        "focalSd": _number(camera.focal_sd),
        "focalSource": camera.focal_source,
        "fov": _number(fov_from_focal(focal_px, *size.tolist())),
        "tilt": camera.up and _number(np.degrees(np.arcsin(np.clip(-camera.up[2], -1, 1)))),
        "tiltSd": camera.up_sd and _number(math.degrees(camera.up_sd)),
        "grid": packed(_rays(lens, grid_px)),
    }


def _frame(frame: Frame, joints: Sequence[str], stage: Stage, models: list[int]) -> Record:
    """The page's world has the stage's axes, with its origin on the floor under the camera."""
    T_world_cam = np.eye(4)
    T_world_cam[:3, :3], T_world_cam[2, 3] = stage.R_stage_cam, -stage.low_m[2]
    return {
        "index": int(frame.index),
        "camera": _camera(frame.camera),
        "floorFound": frame.floor is not None,
        "toWorld": packed(T_world_cam.T),
        "people": [_person(person, joints, models) for person in frame.people],
        "pairs": packed(measure.distances(frame)[:, *np.tril_indices(len(frame.people), -1)].T),
    }


def _person(person: Person, joints: Sequence[str], models: list[int]) -> Record:
    colour, distance = colour_of(person), measure.distance_from_camera(person)
    record: Record = {
        "id": str(person.id),
        "colours": [f"#{bytes(shade).hex()}" for shade in (colour, pale(colour))],
        "score": _number(person.score),
        "centre": packed(measure.centre(person)),
        "distance": _number(distance.metres),
        "distanceSd": _number(distance.sd),
        "height": _number(person.height),
        "heightSource": person.height_source,
        "flexion": {
            name: [_number(np.rint(angle.degrees)), angle.seen]
            for name, angle in measure.flexion(person, joints).items()
        },
        "pixels": packed(person.joints_image),
        "joints": packed(person.joints_camera),
        "seen": packed(np.asarray(person.confidence) > 0, "u1"),
    }
    if body := person.body:
        record["body"] = {
            "model": models.index(id(body.model)),
            "pose": packed(body.pose),
            "shape": packed(body.shape),
            "placing": packed([*body.translation, body.scale]),
        }
    return record


def _model(body: Body) -> Record:
    """What `assets/skinning.js` needs of a `BodyModel`."""
    model: Any = body.model
    weights, bones = np.asarray(model.weights), len(model.bones)
    vertex, bone = np.nonzero(weights)
    return {
        "name": model.name,
        "parents": [int(parent) for parent in model.rig.parents],
        "pivots": packed(model.rig.points_m[:bones]),
        "pivotDirections": quantised(model.rig.shape_directions[:, :bones]),
        "template": packed(model.template_m),
        "shapeDirections": quantised(model.shape_directions),
        "poseDirections": quantised([] if model.pose_directions is None else model.pose_directions),
        "weightVertices": packed(vertex, "<u2"),
        "weightBones": packed(bone, "u1"),
        "weights": packed(weights[vertex, bone]),
        "faces": packed(body.faces, "<u2"),
        "garments": packed(garments(body)),
    }


def _number(value: Any) -> float | None:
    return round(float(value), 6) if value is not None and math.isfinite(value) else None
