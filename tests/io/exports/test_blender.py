import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from mp3d_jax.io.exports import export_scene
from tests.io.exports.readers import RIG_NAMES
from tests.io.exports.scenes import at


@pytest.mark.skipif(not shutil.which("blender"), reason="needs Blender: apt-get install blender")
def test_blender_shows_the_joints_and_the_bodies_where_they_were_written(tmp_path, with_bodies):
    npz, *files = export_scene(with_bodies, tmp_path, ["npz", "glb", "bvh"])
    script = ["--python-exit-code", "1", "--python", Path(__file__).with_name("in_blender.py")]
    command = ["blender", "--background", *script, "--", tmp_path / "shown", "25", "5", *files]
    subprocess.run(command, check=True)
    shown, saved = json.loads((tmp_path / "shown.json").read_text()), np.load(npz)
    people = [person for frame in with_bodies.frames for person in frame.people]
    for person, frame, true_m in zip(people, saved["frame"], saved["joints_world"], strict=True):
        things, name, T = shown[frame], f"person_{person.id}", saved["world_from_camera"][frame]
        for armature in (things[name], things[f"clip.poses.{name}"]):
            found_m = [armature[bone] for bone in RIG_NAMES.values()]
            np.testing.assert_allclose(found_m, true_m[at(*RIG_NAMES)], atol=5e-4)
        body_m = person.body.vertices @ T[:3, :3].T + T[:3, 3]
        extent_m = [body_m.min(axis=0), body_m.max(axis=0)]
        np.testing.assert_allclose(things[f"{name}_body_mesh"], extent_m, atol=5e-4)
    assert np.ptp(shown[2]["person_3_sticks"], axis=0).max() < 1e-6
