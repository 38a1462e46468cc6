import numpy as np
import pytest
from PIL import Image

from mp3d_jax.datasets.builders import open_photos
from mp3d_jax.datasets.examples import decode
from mp3d_jax.errors import Mp3dError
from mp3d_jax.inference import batching, finder
from mp3d_jax.training.model_labels import ModelLabelled


@pytest.mark.slow
def test_the_labels_lie_on_the_upright_photo(estimator, trunks, sample, tmp_path, monkeypatch):
    monkeypatch.setattr(finder, "compiled", batching.compiled)
    (tmp_path / "photos" / "inner").mkdir(parents=True)
    photo, sideways = Image.open(sample), Image.Exif()
    sideways[0x0112] = 6
    photo.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "photos/inner/a.jpg", exif=sideways)
    Image.new("RGB", photo.size).save(tmp_path / "photos/nobody.png")
    reader = ModelLabelled("photos", min_box_px=28, min_score=0.25)
    [labelled] = open_photos(reader, tmp_path)
    assert (labelled.name, decode(labelled).size) == ("inner/a.jpg", photo.size)

    [people] = estimator.first_pass([np.asarray(photo)], 0.25)
    assert reader.skeleton(tmp_path) == estimator.first_pass.skeleton
    # The second person is a silhouette, whose left and right are a guess.
    np.testing.assert_allclose(labelled.joints_px.mean(1), people.joints_image.mean(1), atol=5)
    assert np.median(np.abs(labelled.joints_px[0] - people.joints_image[0])) < 3
    assert labelled.labelled.sum(axis=-1).min() >= 14


def test_a_wrong_teacher_or_folder_is_named(tmp_path):
    with pytest.raises(Mp3dError, match="photos: is missing"):
        open_photos(ModelLabelled("photos"), tmp_path)
    with pytest.raises(Mp3dError, match="has no crop network"):
        ModelLabelled("photos", "mubynet").skeleton(tmp_path)
