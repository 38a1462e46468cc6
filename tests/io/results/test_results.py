import numpy as np
import pytest
from PIL import Image

from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.skeletons import MP3D
from mp3d_jax.io.files import replacing
from mp3d_jax.io.media.reading import read_media
from mp3d_jax.io.results.folder import prepare_folder, save_scene
from mp3d_jax.io.results.pictures import save_pictures
from mp3d_jax.scene import Scene


def written(folder):
    return sorted(path.name for path in (folder / "pictures").iterdir())


def test_backgrounds_come_from_memory_the_file_or_nowhere(tmp_path, make_frame, quarters):
    Image.fromarray(quarters).save(tmp_path / "file.png")
    Image.fromarray(quarters[:40]).save(tmp_path / "other.png")
    frames = [make_frame(tmp_path / name) for name in ("file.png", "other.png", "gone.png")]
    Scene(MP3D.joints, (*frames, make_frame("array", pixels=quarters))).save(tmp_path)
    for stem, has_photo in {"file": True, "array": True, "other": False, "gone": False}.items():
        with Image.open(tmp_path / "pictures" / f"{stem}.poses.jpg") as picture:
            assert np.allclose(picture.getpixel((20, 20)), quarters[0, 0], atol=8) == has_photo
    assert len(list(read_media([tmp_path]))) == 2


def test_names_collide_with_nothing(tmp_path, make_frame):
    old = tmp_path / "pictures" / "b.poses.jpg"
    old.parent.mkdir()
    old.write_bytes(b"an input")
    sources = ["x/a.jpg", "y/A.png", "b.jpg", old, "..\\..\\c.jpg", "caf\udce9.jpg"]
    save_scene(Scene(MP3D.joints, tuple(map(make_frame, sources))), tmp_path)
    stems = ["A-2", "a", "b-2", "b", "b.poses", "c", "caf_"]
    assert written(tmp_path) == [f"{stem}.poses.jpg" for stem in stems]
    assert old.read_bytes() == b"an input"
    with pytest.raises(Mp3dError, match="is an input"):
        prepare_folder(tmp_path, [old.parent / ".." / "poses.json"])


def test_a_video_keeps_its_frames_and_timing(tmp_path, make_frame, write_video):
    av = pytest.importorskip("av")
    greys, ticks = [40, 90, 140, 190], [0, 1, 2, 10]
    path = write_video(
        tmp_path / "a.mov", [np.full((64, 96, 3), g, np.uint8) for g in greys], ticks
    )
    frames = tuple(make_frame(path, i, tick / 25, people=i % 2) for i, tick in enumerate(ticks))
    calls = []
    save_pictures(Scene(MP3D.joints, frames), tmp_path, progress=lambda: calls.append(1))
    assert (written(tmp_path), len(calls)) == (["a.poses.mp4"], 4)

    output = tmp_path / "pictures" / "a.poses.mp4"
    with av.open(str(output)) as file:
        codec = file.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt) == ("h264", "yuv420p")
        shown = list(file.decode(video=0))
    assert [frame.time for frame in shown] == pytest.approx([0, 0.04, 0.08, 0.4])
    assert [f.to_image().getpixel((20, 20))[0] for f in shown] == pytest.approx(greys, abs=5)
    assert output.read_bytes().index(b"moov") < output.read_bytes().index(b"mdat")


def test_pictures_can_be_left_out(tmp_path, make_frame):
    Scene(MP3D.joints, (make_frame("a"),)).save(tmp_path, pictures=False)
    assert [path.name for path in tmp_path.iterdir()] == ["poses.json"]


def test_an_unwritable_folder_is_one_line(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(Mp3dError, match="out: cannot be written"):
        Scene(MP3D.joints, ()).save(tmp_path / "file" / "out")


def test_an_interrupted_write_leaves_the_old_file(tmp_path):
    (tmp_path / "a").write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(tmp_path / "a") as partial:
        partial.write_text("ha")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
