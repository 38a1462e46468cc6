"""What the real tasks load when there are several processes, and their command line."""

import concurrent.futures
import dataclasses
import io
import threading
from pathlib import Path

import grain
import jax
import numpy as np
import pytest
from PIL import Image
from tensorflow_datasets.core.utils import gcs_utils

from mp3d_jax.datasets.batches import split
from mp3d_jax.datasets.builders import open_motions
from mp3d_jax.datasets.examples import Motion, Photo
from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.skeletons import COCO, MP3D
from mp3d_jax.models.keypoints.crop_network import CropNetworkConfig
from mp3d_jax.training import command
from mp3d_jax.training.keypoint_task import KeypointTask, Source
from mp3d_jax.training.lifter_task import LifterTask
from mp3d_jax.training.pictures import draw_joints
from mp3d_jax.training.recipe import Run


@dataclasses.dataclass(frozen=True)
class Clips:
    def index_files(self, root):
        return []

    def skeleton(self, root):
        return MP3D

    def read(self, root):
        for i in range(2):
            joints = np.random.default_rng(i).normal(size=(500, len(MP3D), 3))
            yield Motion(f"clip {i}", str(i), joints.astype("f4"))


class Photos(Clips):
    def skeleton(self, root):
        return COCO

    def read(self, root):
        rng, file = np.random.default_rng(0), io.BytesIO()
        Image.fromarray(rng.integers(0, 256, (64, 64, 3), np.uint8)).save(file, "PNG")
        box, labelled = np.float32([[8, 8, 56, 56]]), np.ones((1, 17), bool)
        for i in range(3):
            joints = rng.uniform(10, 54, (1, 17, 2)).astype("f4")
            area, crowd = np.float32([900]), np.zeros(1, bool)
            yield Photo(str(i), file.getvalue(), box, joints, labelled, area, crowd)


KEYPOINTS = KeypointTask((Source(Photos()),), CropNetworkConfig(crop_size_px=(28, 42)))


@pytest.mark.parametrize("task", [KEYPOINTS, LifterTask(Clips(), ("0",))], ids=["2D", "lifter"])
def test_the_processes_rows_make_up_the_batch_of_one(tmp_path, monkeypatch, task):
    def batches(index, count):
        monkeypatch.setattr(jax, "process_index", lambda: index)
        monkeypatch.setattr(jax, "process_count", lambda: count)
        return list(task.batches(tmp_path, Run(steps=2, batch_size=6)))

    whole = batches(0, 1)
    joined = jax.tree.map(lambda *x: np.concatenate(x), *(batches(i, 3) for i in range(3)))
    np.testing.assert_equal(joined, whole)
    rows = [row.tobytes() for batch in whole for row in next(iter(batch.values()))]
    assert len(set(rows)) == 12


def test_no_held_out_photos_give_no_validation(tmp_path):
    assert KEYPOINTS.validation(tmp_path) == []


@pytest.mark.parametrize(("photos", "held_out"), [(1, 0), (6, 1), (25, 2), (20_000, 1000)])
def test_a_tenth_holds_out_one_photo_at_least_and_leaves_one(photos, held_out):
    training, validation = split(grain.MapDataset.range(photos), 0.1, "photos")
    assert (len(training), len(validation)) == (photos - held_out, held_out)


def test_preparing_neither_tries_nor_announces_a_download(tmp_path, monkeypatch, capsys, caplog):
    monkeypatch.setattr(gcs_utils, "exists", lambda path: pytest.fail(f"It looked for {path}."))
    assert len(open_motions(Clips(), tmp_path)) == 2
    said = "".join(capsys.readouterr())
    assert "Converting" in said
    assert "ownload" not in said
    assert not [record for record in caplog.records if record.levelname == "WARNING"]


def test_a_dataset_is_prepared_once_while_others_wait(tmp_path):
    reads, all_started = [], threading.Barrier(2)

    class Counted(Clips):
        def skeleton(self, root):
            all_started.wait(600)
            return MP3D

        def read(self, root):
            reads.append(root)
            return super().read(root)

    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        lengths = list(pool.map(lambda _: len(open_motions(Counted(), tmp_path)), range(2)))
    assert (lengths, len(reads)) == ([2, 2], 1)


def test_a_data_folder_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "prepared").touch()
    with pytest.raises(Mp3dError, match="cannot be written"):
        open_motions(Clips(), tmp_path)


def test_labels_and_answers_are_drawn_at_their_pixels():
    xy, shown = np.array([[5.0, 20.0], [25.0, 20.0]]), np.array([True, False])
    picture = draw_joints(np.zeros((30, 40, 3), np.uint8), xy, shown, xy, ~shown, [(0, 1)])
    assert (picture[20, 5].argmax(), picture[20, 25].argmax()) == (1, 0)
    assert not picture[20, 15].any()


def test_a_readers_paths_can_be_set_from_the_command_line():
    recipe = command.load_recipe(Path(__file__).parents[2] / "configs" / "keypoints.py")
    flags = "--workdir w --task.sources.0.reader.images mine --optimiser.drop-shares 0.5 0.75"
    parsed, _ = command.parse_flags(recipe, flags.split())
    first, *rest = recipe.task.sources
    assert parsed.task.sources[0].reader == dataclasses.replace(first.reader, images="mine")
    assert list(parsed.task.sources[1:]) == rest
    assert parsed.optimiser.drop_shares == (0.5, 0.75)
