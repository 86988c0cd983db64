import io
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from PIL import ExifTags, Image

import qcnb
from qcnb.app import lessons
from qcnb.detection import ObjectNotFoundError
from qcnb.io.images import open_image
from qcnb.tracing import prepare_image

MAX_MEAN_ERROR = 5  # pixels of 0.4 mm; the simulated marking error alone is 2.5


@pytest.fixture
def image_path(demo):
    return demo.directory / "films/P004.png"


def get_xy(table):
    return table[["x", "y"]].to_numpy()


def measure_error(table, expected):
    return np.linalg.norm(get_xy(table) - expected, axis=1).mean()


def test_path_gray_array_and_rgb_array_give_the_true_points(demo, detected, image_path):
    table = qcnb.detect_landmarks(detected.detector, image_path)
    assert list(table.columns) == ["name", "x", "y", "uncertainty"]
    assert tuple(table["name"]) == demo.truth.landmarks
    assert measure_error(table, demo.truth["P004"].points) < MAX_MEAN_ERROR
    for pixels in qcnb.read_image(image_path), np.array(Image.open(image_path).convert("RGB")):
        actual = qcnb.detect_landmarks(detected.detector, pixels)
        np.testing.assert_allclose(get_xy(actual), get_xy(table), atol=0.1)


def test_large_jpeg_with_exif_orientation_gives_displayed_pixels(detected, image_path, tmp_path):
    image, exif = Image.open(image_path), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    large = image.resize((5 * image.width, 5 * image.height))
    large.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "a.jpg", exif=exif, quality=95)
    table = qcnb.detect_landmarks(detected.detector, tmp_path / "a.jpg")
    small = qcnb.detect_landmarks(detected.detector, image_path)
    assert measure_error(table, 5 * get_xy(small) + 2) < 5
    assert table["uncertainty"].mean() == pytest.approx(5 * small["uncertainty"].mean(), rel=0.25)


def test_non_square_pixels_give_points_in_the_files_pixels(detected, image_path, tmp_path):
    image = Image.open(image_path)
    image.resize((image.width, 2 * image.height)).save(tmp_path / "tall.png")
    tall = replace(open_image(tmp_path / "tall.png"), aspect=0.5)
    actual = (get_xy(qcnb.detect_landmarks(detected.detector, tall)) + 0.5) / (1, 2) - 0.5
    assert measure_error(qcnb.detect_landmarks(detected.detector, image_path), actual) < 1


def test_known_points_are_exact_with_and_without_prepared_features(detected, image_path):
    known = {"sella": (310.123456, 290.654321), "Me": (430.5, 560.25)}
    prepared = prepare_image(detected.detector, image_path)
    for image in image_path, prepared:
        table = qcnb.detect_landmarks(detected.detector, image, known=known).set_index("name")
        assert get_xy(table.loc[["S", "Me"]]).tolist() == [list(xy) for xy in known.values()]
        assert set(table.index[table["uncertainty"].isna()]) == {"S", "Me"}


@pytest.mark.parametrize(
    ("known", "message"),
    [({"Zz": (1, 2)}, 'has "Zz"'), ({"S": 3}, r"\(x, y\)"), ({"S": (5000, 3)}, "outside the")],
)
def test_invalid_known_point_is_named(detected, image_path, known, message):
    with pytest.raises(qcnb.InputError, match=message):
        qcnb.detect_landmarks(detected.detector, image_path, known=known)


def test_image_without_the_object_raises_with_its_path(demo, detected):
    with pytest.raises(ObjectNotFoundError, match=r"C005\.png"):
        qcnb.detect_landmarks(detected.detector, demo.directory / "films/C005.png")


def test_saved_detector_gives_the_same_points_in_a_new_process(detected, image_path):
    code = (
        "import qcnb, sys; detector = qcnb.open_detector(sys.argv[1]);"
        "print(qcnb.detect_landmarks(detector, sys.argv[2]).to_csv(index=False))"
    )
    arguments = [sys.executable, "-c", code, detected.directory / "detector.nc", image_path]
    text = subprocess.run(arguments, capture_output=True, text=True, check=True).stdout
    actual = pd.read_csv(io.StringIO(text))
    expected = qcnb.detect_landmarks(detected.detector, image_path)
    np.testing.assert_allclose(get_xy(actual), get_xy(expected), rtol=1e-14)


def test_detector_file_is_documented_and_holds_no_id_or_path(detected):
    path = detected.directory / "detector.nc"
    with xr.open_dataset(path) as stored:
        assert (stored.attrs["qcnb_file"], stored.attrs["format_version"]) == ("detector", 1)
        assert all({"long_name", "units"} <= set(one.attrs) for one in stored.data_vars.values())
        assert stored["traced_count"].values.tolist() == [5] * 12 + [4] * 6
    assert not any(text in path.read_bytes() for text in (b"C001", b"P002", b"films/", b".png"))


def test_other_data_set_is_refused_as_a_detector(image_path):
    with pytest.raises(qcnb.InputError, match="not a qcnb detector"):
        qcnb.detect_landmarks(xr.Dataset(), image_path)


def test_cascade_lesson_ends_at_the_detected_points(demo, detected):
    subject = demo.truth["P004"]
    box = lessons.explore_cascade(detected.detector, subject)
    box.controls["stage"].value = box.controls["stage"].max
    error = measure_error(qcnb.detect_landmarks(detected.detector, subject.film), subject.points)
    assert f"<b>{error * subject.mm_per_pixel:.1f} mm</b>" in box.caption.value
