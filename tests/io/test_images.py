import base64
import io
import json
import pickle
import struct
import warnings
import zlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageFile, ImageOps

from qcnb import InputError, read_image
from qcnb.io import open_image, stretch_contrast

RAMP = (np.arange(48 * 64).reshape(48, 64) * 4095 // (48 * 64 - 1)).astype(np.uint16)
BYTES = (RAMP // 16).astype(np.uint8)


def save_image(path, pixels, **options):
    Image.fromarray(pixels).save(path, **options)
    return path


def make_exif(orientation):
    tags = Image.Exif()
    tags[274] = orientation
    return tags


@pytest.mark.parametrize("name", ["a.png", "a.TIF", "a.bmp"])
@pytest.mark.parametrize("mode", ["L", "RGB", "P"])
def test_eight_bits_in_any_mode(tmp_path, name, mode):
    Image.fromarray(BYTES).convert(mode).save(tmp_path / name)
    np.testing.assert_array_equal(read_image(tmp_path / name), BYTES)


@pytest.mark.parametrize(("name", "dtype"), [("a.png", "<u2"), ("a.tif", ">u2"), ("a.tif", "f4")])
def test_high_bit_depth_images_keep_their_levels(tmp_path, name, dtype):
    np.testing.assert_array_equal(read_image(save_image(tmp_path / name, RAMP.astype(dtype))), RAMP)


def test_16_bit_white_is_zero_tiff_is_inverted(tmp_path):
    data = save_image(tmp_path / "a.tif", 4095 - RAMP).read_bytes()
    black, white = (struct.pack("<HHIH", 262, 3, 1, value) for value in (1, 0))
    (tmp_path / "a.tif").write_bytes(data.replace(black, white))
    np.testing.assert_array_equal(read_image(tmp_path / "a.tif"), RAMP)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation_is_applied_once(tmp_path, name, orientation):
    path = save_image(tmp_path / name, BYTES, exif=make_exif(orientation))
    with Image.open(io.BytesIO(path.read_bytes())) as image:
        displayed = np.asarray(ImageOps.exif_transpose(image))
    assert open_image(path).shape == displayed.shape == ((64, 48) if orientation > 4 else (48, 64))
    np.testing.assert_array_equal(read_image(path), displayed)


@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
@pytest.mark.parametrize("orientation", [1, 3, 6])
@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("step", [3, 8, 20])
def test_point_coordinates_match_in_a_reduced_image(tmp_path, name, orientation, mirrored, step):
    y, x = np.mgrid[:403, :321]
    blob = (250 * np.exp(-((x - 130) ** 2 + (y - 250) ** 2) / 800)).astype(np.uint8)
    image = open_image(save_image(tmp_path / name, blob, exif=make_exif(orientation), quality=98))
    image = pickle.loads(pickle.dumps(replace(image, mirrored=mirrored)))
    x, y = {1: (130, 250), 3: (190, 152), 6: (152, 130)}[orientation]
    pixels, size = image.load(step)
    center = [np.average(grid, weights=pixels) for grid in np.indices(pixels.shape)[::-1]]
    assert step / 2 < size.min() <= size.max() <= step
    expected = (image.shape[1] - 1 - x if mirrored else x, y)
    np.testing.assert_allclose((np.array(center) + 0.5) * size - 0.5, expected, atol=0.3)


def test_opening_decodes_nothing(tmp_path, monkeypatch):
    paths = [save_image(tmp_path / f"a.{suffix}", BYTES) for suffix in ("png", "jpg", "tif", "bmp")]
    monkeypatch.setattr(ImageFile.ImageFile, "load", lambda self: pytest.fail("decoded"))
    assert {open_image(path).shape for path in paths} == {BYTES.shape}


def test_uploaded_bytes_and_embedded_images(tmp_path):
    data = save_image(tmp_path / "a.png", BYTES).read_bytes()
    (tmp_path / "a.json").write_text(json.dumps({"imageData": base64.b64encode(data).decode()}))
    np.testing.assert_array_equal(open_image("upload.png", data=data).load()[0], BYTES)
    np.testing.assert_array_equal(read_image(tmp_path / "a.json"), BYTES)


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif", "a.bmp", "a.dcm"])
@pytest.mark.parametrize("fraction", [0, 0.02, 0.9])
def test_truncated_file_is_refused_without_decoding(tmp_path, write_dicom, name, fraction):
    path = (write_dicom if name == "a.dcm" else save_image)(tmp_path / name, BYTES)
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
    with pytest.raises(InputError, match=name):
        open_image(path)


@pytest.mark.parametrize("side", [9_000, 10_000, 60_000])
def test_too_many_pixels_are_refused(tmp_path, side):
    data = bytearray(save_image(tmp_path / "a.png", BYTES).read_bytes())
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    with pytest.raises(InputError, match="limit of 80 million pixels"):
        open_image("a.png", data=bytes(data))


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_apply_orientation_maps_stored_pixels_to_displayed_pixels(tmp_path, name, orientation):
    stored = np.zeros((5, 8), np.uint8)
    stored[1, 2] = 255
    image = open_image(save_image(tmp_path / name, stored, exif=make_exif(orientation)))
    x, y = image.apply_orientation((2, 1)).astype(int)
    assert (image.orientation, image.load()[0][y, x]) == (orientation, 255)


def test_coordinate_conversions(tmp_path):
    image = replace(open_image(save_image(tmp_path / "a.png", BYTES)), aspect=2)
    assert image.flip_y((3, 0)).tolist() == [3, 47]
    assert image.mirror_x([(3, 0)]).tolist() == [[60, 0]]
    corners = [[-0.5, -0.5], [63.5, 47.5]]
    assert image.to_square_pixels(corners).tolist() == [[-0.5, -0.5], [63.5, 95.5]]
    assert image.from_square_pixels(image.to_square_pixels(corners)).tolist() == corners


@pytest.mark.parametrize("name", ["a.png", "a.dcm"])
def test_file_replaced_after_opening_is_refused(tmp_path, write_dicom, name):
    write = write_dicom if name == "a.dcm" else save_image
    image = open_image(write(tmp_path / name, BYTES))
    write(tmp_path / name, 255 - BYTES)
    with pytest.raises(InputError, match="has changed"):
        image.load()


def test_reading_in_threads_leaves_the_warning_filters_unchanged(tmp_path, write_dicom):
    paths = [save_image(tmp_path / "a.png", RAMP), write_dicom(tmp_path / "a.dcm", RAMP)]
    read_image(paths[1])
    expected = list(warnings.filters)
    with ThreadPoolExecutor(8) as executor:
        list(executor.map(read_image, paths * 100))
    assert warnings.filters == expected


def test_memory_error_is_not_reported_as_a_damaged_file(tmp_path, monkeypatch):
    def raise_memory_error(*_):
        raise MemoryError

    path = save_image(tmp_path / "a.png", BYTES)
    monkeypatch.setattr(Image.Image, "reduce", raise_memory_error)
    with pytest.raises(MemoryError):
        read_image(path)


def test_stretch_contrast_handles_samples_nan_and_constant_images():
    pixels = np.array([0, 5, 10, np.nan])
    np.testing.assert_equal(stretch_contrast(pixels, 0, 100, sample=pixels[:2]), [0, 1, 1, np.nan])
    assert stretch_contrast(np.full(3, 7)).tolist() == [0, 0, 0]
    assert stretch_contrast(np.arange(1000) == 0).sum() == 1
