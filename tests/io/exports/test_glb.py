from dataclasses import replace

import numpy as np
import pytest
import trimesh

from mp3d_jax.geometry.skeletons import COCO, H36M, LSP, MP3D, PANOPTIC
from mp3d_jax.io.exports import export_scene
from mp3d_jax.io.results.meshes import write_glb
from tests.io.exports.readers import Player, khronos_complaints
from tests.io.exports.scenes import clip, dancer, frame_of, scene_of

TIMES_S = 7 + np.array([0, 0.03, 0.1, 0.13, 0.4, 0.45])


def tilting():
    frames = (
        frame_of({0: dancer(0)}, i, i / 30, pitch_deg=float(i), still=False) for i in range(40)
    )
    return scene_of(*frames)


@pytest.mark.parametrize("skeleton", [MP3D, COCO, H36M, LSP, PANOPTIC])
def test_every_joint_is_exact_at_uneven_times_even_on_bones_that_vary(tmp_path, skeleton):
    scene, _ = clip(TIMES_S, skeleton=skeleton)
    rng = np.random.default_rng(0)
    for frame in scene.frames:
        frame.people[1].joints_camera[:] += rng.normal(0, 0.04, (len(skeleton), 3))
    npz, glb = export_scene(scene, tmp_path, ["npz", "glb"], people=[3])
    player = Player(glb)
    assert player.file.scenes[0].extras["start_s"] == 7
    for time_s, true_m in zip(TIMES_S - 7, np.load(npz)["joints_world"], strict=True):
        np.testing.assert_allclose(player.joints(3, skeleton.joints, time_s), true_m, atol=1e-4)
        sticks_m = player.vertices("person_3_sticks", time_s)
        assert np.linalg.norm(true_m[:, None] - sticks_m, axis=-1).min(axis=1).max() < 0.03


@pytest.mark.parametrize("absent", [[0, 3], [1, 2, 5], [0, 1, 2, 3, 4], []])
def test_someone_is_hidden_in_exactly_the_frames_without_them(tmp_path, absent):
    player = Player(*export_scene(clip(TIMES_S, absent=absent)[0], tmp_path, ["glb"]))
    sizes_m = [np.ptp(player.vertices("person_3_sticks", t), axis=0).max() for t in TIMES_S - 7]
    assert np.flatnonzero(np.equal(sizes_m, 0)).tolist() == absent


def test_the_camera_sees_the_joints_on_their_pixels_also_as_it_tilts(tmp_path):
    scene = tilting()
    player = Player(*export_scene(scene, tmp_path, ["glb"]))
    lens = player.file.cameras[0].perspective
    for frame in scene.frames[::13]:
        T = player.matrices(frame.time)[player.named("camera")]
        x, y, z = ((player.joints(0, MP3D.joints, frame.time) - T[:3, 3]) @ T[:3, :3]).T
        ndc = np.c_[x / lens.aspectRatio, -y] / (-z[:, None] * np.tan(lens.yfov / 2))
        np.testing.assert_allclose(
            (ndc + 1) * [640, 360] - 0.5, frame.people[0].joints_image, atol=0.05
        )


def test_the_skinned_mesh_has_the_bodys_vertices(tmp_path, with_bodies):
    npz, glb = export_scene(with_bodies, tmp_path, ["npz", "glb"])
    player, T = Player(glb), np.load(npz)["world_from_camera"][0]
    for frame in with_bodies.frames:
        for person in frame.people:
            found_m = player.vertices(f"person_{person.id}_body_mesh", frame.time)
            true_m = person.body.vertices @ T[:3, :3].T + T[:3, 3]
            np.testing.assert_allclose(found_m, true_m, atol=1e-4)
    assert not player.vertices("person_3_body_mesh", 2 / 25).any()
    meshes = trimesh.load(glb, process=False).geometry
    assert len(meshes) == 4
    assert all(mesh.volume > 0 for mesh in meshes.values())  # Not inside out.


def test_khronos_finds_no_error_and_gives_no_warning(tmp_path, with_bodies):
    unknown = frame_of({0: dancer(0) * np.nan, 1: dancer(0) * 0 - 4}, source="null.jpg", floor=None)
    scenes = [
        with_bodies,
        tilting(),
        clip(TIMES_S, absent=[0, 3], skeleton=COCO)[0],
        scene_of(frame_of({0: dancer(1)}, source="a.jpg"), frame_of({}), unknown),
        scene_of(replace(unknown, camera=replace(unknown.camera, fy=np.nan), people=())),
    ]
    paths = [p for i, s in enumerate(scenes) for p in export_scene(s, tmp_path / str(i), ["glb"])]
    write_glb(with_bodies.frames[0], tmp_path / "still.glb")
    assert khronos_complaints([*paths, tmp_path / "still.glb"]) == ""

    paths[0].write_bytes(paths[0].read_bytes().replace(b'"STEP"', b'"STOP"'))
    assert "STOP" in khronos_complaints(paths[:1])
