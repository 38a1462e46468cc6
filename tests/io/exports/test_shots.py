"""Cuts, zooms, and joints that a user's model adds."""

import csv
import json
import struct
from dataclasses import replace

import numpy as np

from mp3d_jax.io.exports import FORMATS, export_scene
from mp3d_jax.io.exports.glb import write_glb
from mp3d_jax.io.exports.shots import Shot
from tests.io.exports.scenes import clip, scene_of, with_added_joint, zooming


def test_a_video_s_first_shot_keeps_its_names_and_later_ones_add_a_suffix(tmp_path):
    frames = clip(np.arange(3) / 25, absent=range(3))[0].frames
    scene = scene_of(
        *(replace(f, source=f"{d}/clip.mp4", shot=f.index // 2) for d in "ab" for f in frames)
    )
    table, *paths = export_scene(scene, tmp_path, ["npz", "glb", "trc"])
    stems = [f"{name}.poses{shot}" for name in ("clip", "clip-2") for shot in ("", ".shot_1")]
    assert [p.name for p in paths] == [s + end for s in stems for end in (".glb", ".person_0.trc")]
    with export_scene(scene, tmp_path, ["csv"])[0].open(encoding="utf-8-sig") as file:
        in_csv = [int(row["shot"]) for row in csv.DictReader(file)]
    assert in_csv == np.load(table)["shot"].tolist() == [0, 0, 1, 2, 2, 3]


def test_the_camera_of_a_shot_that_zooms_is_animated(tmp_path):
    scene = zooming(clip(np.arange(3) / 25)[0])
    (table,) = export_scene(scene, tmp_path, ["npz"])
    assert np.load(table)["intrinsics"][:, 0].tolist() == [900, 1000, 1100]
    shot = Shot(scene.joints, scene.frames, np.load(table)["world_from_camera"])
    write_glb(shot, glb := tmp_path / "zoom.glb")
    data = glb.read_bytes()
    document = json.loads(data[20 : 20 + struct.unpack_from("<I", data, 12)[0]])
    (motion,) = document["animations"]
    (zoom,) = (channel for channel in motion["channels"] if channel["target"]["path"] == "pointer")
    yfov = document["accessors"][motion["samplers"][zoom["sampler"]]["output"]]
    np.testing.assert_allclose(np.tan(np.r_[yfov["min"], yfov["max"]] / 2), [360 / 1100, 0.4], 1e-6)
    assert document["extensionsUsed"] == [*zoom["target"]["extensions"]]


def test_a_joint_that_the_lifter_lacks_changes_nothing_else(tmp_path):
    scene = scene_of(*(replace(f, floor=None) for f in clip(np.arange(3) / 25)[0].frames))
    plain = export_scene(scene, tmp_path / "plain", FORMATS)
    added = export_scene(with_added_joint(scene), tmp_path / "added", FORMATS)
    for before, after in zip(plain, added, strict=True):
        if before.suffix == ".npz":
            old, new = (np.load(path)["joints_world"] for path in (before, after))
            np.testing.assert_allclose(new[:, :-1], old, atol=1e-12)
            assert np.isnan(new[:, -1]).all()
        elif before.suffix == ".csv":
            x, y, z, u, v, _ = after.read_text().splitlines()[1].split(",")[-6:]
            assert x == y == z == "" and u and v
        elif before.suffix == ".trc":
            assert (
                after.read_text().splitlines()[-1] == before.read_text().splitlines()[-1] + "\t" * 3
            )
        else:
            assert after.read_bytes() == before.read_bytes()
