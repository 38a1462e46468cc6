import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.skeletons import COCO, Skeleton
from mp3d_jax.io.exports import FORMATS, export_scene
from tests.io.exports.readers import read_bvh, read_trc
from tests.io.exports.scenes import clip, dancer, frame_of, scene_of

pytestmark = pytest.mark.filterwarnings("error")
TABLES = ["poses.npz", "poses.csv", "poses.coco.json"]


def names(scene, folder, formats=FORMATS, **options):
    paths = export_scene(scene, folder, formats, **options)
    assert sorted(paths) == sorted(folder.iterdir())
    return [path.name for path in paths]


def test_a_shots_files_share_a_name_also_where_sources_do(tmp_path):
    scene = scene_of(
        frame_of({0: dancer(0)}, source="a/x y.jpg"), frame_of({1: dancer(0)}, source="b/x y.png")
    )
    first = [f"x y.poses.{end}" for end in ("glb", "person_0.bvh", "person_0.trc")]
    second = [f"x y-2.poses.{end}" for end in ("glb", "person_1.bvh", "person_1.trc")]
    assert names(scene, tmp_path, [*FORMATS, "bvh"]) == TABLES + first + second


def test_nobody_gives_no_personal_files(tmp_path):
    scene = scene_of(*(frame_of({}, i, i / 30, floor=None) for i in range(3)))
    assert names(scene, tmp_path / "a") == [*TABLES, "clip.poses.glb"]
    assert np.load(tmp_path / "a" / "poses.npz")["joints_world"].shape == (0, 22, 3)
    assert names(scene_of(), tmp_path / "b") == TABLES


def test_null_numbers_make_gaps_and_nothing_worse(tmp_path):
    scene, _ = clip(np.arange(3) / 30, floor=None)
    scene.frames[1].people[0].joints_camera[0] = np.inf
    for frame in scene.frames:
        person = frame.people[1]
        for values in (person.joints_camera, person.joints_image, person.box, person.confidence):
            values[:] = np.nan
    assert "clip.poses.person_3.bvh" not in names(scene, tmp_path)
    assert np.isfinite(read_bvh(tmp_path / "clip.poses.person_0.bvh")[0]["neck"]).all()
    blank = np.isnan(read_trc(tmp_path / "clip.poses.person_0.trc")[1]).any(axis=-1)
    assert np.argwhere(blank).tolist() == [[1, 0]]


def test_picking_someone_does_not_move_them(tmp_path):
    scene, _ = clip(np.arange(3) / 30, floor=None)
    everyone, [picked] = (
        export_scene(scene, tmp_path / str(p), ["trc"], people=p) for p in (None, [3])
    )
    assert picked.read_bytes() == everyone[1].read_bytes()


def test_what_cannot_be_done_gets_one_line_before_anything_is_written(tmp_path):
    scene, _ = clip([0.0, 0.1])
    twins = scene_of(replace(scene.frames[0], people=scene.frames[0].people[:1] * 2))
    legless, _ = clip([0.0], skeleton=Skeleton(COCO.joints[:-2]))
    source = scene_of(frame_of({}, source=str(tmp_path / "poses.csv")))
    for case, formats, options, words in [
        (scene, FORMATS, {"people": [0, 2]}, r"Nobody has the id 2\. Choose from 0, 3\.$"),
        (scene_of(), FORMATS, {"people": [0]}, "Nobody was found at all"),
        (scene, FORMATS, {"keep": [str(tmp_path / "x" / ".." / "POSES.coco.json")]}, "an input"),
        (source, FORMATS, {}, "an input"),
        (twins, FORMATS, {}, "two people with the id 0"),
        (legless, FORMATS, {}, "no left_ankle, right_ankle"),
    ]:
        with pytest.raises(Mp3dError, match=words):
            export_scene(case, tmp_path, formats, **options)
    assert not list(tmp_path.iterdir())
    assert len(names(legless, tmp_path, ["npz", "csv", "coco", "trc"])) == 5


def test_an_interrupted_export_keeps_the_earlier_file(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    scene, _ = clip([0.0, 0.1])
    [path] = export_scene(scene, tmp_path, ["trc"], people=[0])
    before = path.read_bytes()
    monkeypatch.setattr("mp3d_jax.io.exports.trc.cells", interrupt)
    with pytest.raises(KeyboardInterrupt):
        export_scene(scene, tmp_path, ["trc"], people=[0])
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], before)


def test_memory_grows_no_faster_than_the_clip(tmp_path):
    poses_m = [dancer(0), dancer(1)]

    def peak(count):
        scene = scene_of(*(frame_of({0: poses_m[i % 2]}, i, i / 30) for i in range(count)))
        tracemalloc.start()
        export_scene(scene, tmp_path, FORMATS)
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    assert peak(200) < 5 * peak(50)
