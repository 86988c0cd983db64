import io
import warnings
from dataclasses import replace

import numpy as np
import pydicom
import pytest
from PIL import Image
from pydicom.encaps import encapsulate, get_frame

from qcnb import InputError, read_image
from qcnb.io import gdcm_process, open_image

RAMP = (np.arange(48 * 64).reshape(48, 64) * 4095 // (48 * 64 - 1)).astype(np.uint16)
BYTES = (RAMP // 16).astype(np.uint8)
SYNTAXES = [
    "JPEGLosslessProcess14_1",
    "JPEGLSLossless",
    "JPEG2000Lossless",
    "RLELossless",
    "JPEGExtendedProcess2_4",
]


def make_lookup_table(entries, bit_depth):
    table = pydicom.Dataset()
    table.add_new("LUTDescriptor", "US", [len(entries), 0, bit_depth])
    table.add_new("LUTData", "OW", entries.tobytes())
    return [table]


def compress_file(path, syntax):
    import gdcm

    reader, converter = gdcm.ImageReader(), gdcm.ImageChangeTransferSyntax()
    reader.SetFileName(str(path))
    assert reader.Read()
    converter.SetTransferSyntax(gdcm.TransferSyntax(getattr(gdcm.TransferSyntax, syntax)))
    if "Extended" in syntax:
        codec = gdcm.JPEGCodec()
        codec.SetLossless(False)
        codec.SetQuality(100)
        converter.SetUserCodec(codec)
    converter.SetInput(reader.GetImage())
    assert converter.Change()
    writer, output = gdcm.ImageWriter(), path.with_stem(syntax)
    writer.SetFileName(str(output))
    writer.SetFile(reader.GetFile())
    writer.SetImage(converter.GetOutput())
    assert writer.Write()
    assert pydicom.dcmread(output).file_meta.TransferSyntaxUID.is_compressed
    return output


def replace_stream(path, stream, syntax=None):
    dataset = pydicom.dcmread(path)
    dataset.file_meta.TransferSyntaxUID = syntax or dataset.file_meta.TransferSyntaxUID
    dataset.PixelData = encapsulate([stream])
    dataset["PixelData"].VR = "OB"
    dataset.save_as(path.with_stem("replaced"))
    return path.with_stem("replaced")


@pytest.mark.parametrize("shape", ["INVERSE", None])
def test_monochrome1_is_inverted_once_after_the_window(tmp_path, write_dicom, shape):
    path = write_dicom(
        tmp_path / "IM0001",
        RAMP,
        PhotometricInterpretation="MONOCHROME1",
        PresentationLUTShape=shape,
        RescaleSlope=2,
        RescaleIntercept=-100,
        WindowCenter=[2000.5, 9],
        WindowWidth=[2001, 9],
    )
    expected = 1 - np.clip((2.0 * RAMP - 100 - 1000) / 2000, 0, 1)
    pixels = read_image(path)
    np.testing.assert_allclose((pixels - pixels.min()) / np.ptp(pixels), expected, atol=1e-5)


def test_dicom_lookup_table_signed_values_color_and_empty_window(tmp_path, write_dicom):
    table = pydicom.Dataset()
    table.add_new("LUTDescriptor", "US", [4096, 0, 16])
    table.add_new("LUTData", "OW", (np.arange(4096) // 2).astype("<u2").tobytes())
    signed = (RAMP.astype(int) * 16 - 32768).astype(np.int16)
    for stored, elements, expected in [
        (RAMP, {"VOILUTSequence": [table]}, RAMP // 2),
        (signed, {"WindowWidth": 0, "WindowCenter": 0, "RescaleSlope": None}, signed),
        (np.dstack([BYTES] * 3), {"PhotometricInterpretation": "RGB"}, BYTES),
    ]:
        path = write_dicom(tmp_path / "a.dcm", stored, **elements)
        np.testing.assert_allclose(read_image(path), expected, atol=1e-3)


@pytest.mark.parametrize(
    ("elements", "expected"),
    [
        ({"PixelSpacing": [0.2, 0.1], "ImagerPixelSpacing": [1, 1]}, (0.1, 2, "PixelSpacing")),
        ({"PixelSpacing": [0, 0], "ImagerPixelSpacing": [1, 1]}, (1, 1, "ImagerPixelSpacing")),
        ({"PixelSpacing": None, "PixelAspectRatio": [3, 2]}, (np.nan, 1.5, "")),
        ({}, (np.nan, 1, "")),
    ],
)
def test_dicom_spacing_is_row_then_column(tmp_path, write_dicom, elements, expected):
    image = open_image(write_dicom(tmp_path / "a.dcm", RAMP, **elements))
    np.testing.assert_equal((image.mm_per_pixel, image.aspect, image.scale_source), expected)
    np.testing.assert_equal(image.load()[1], (1, image.aspect))


def test_digest_depends_on_display_elements_and_not_on_identity(tmp_path, write_dicom):
    first, renamed, windowed = (
        open_image(write_dicom(tmp_path / "a.dcm", RAMP, **elements))
        for elements in ({}, {"PatientName": "X"}, {"WindowCenter": 9, "WindowWidth": 9})
    )
    assert first.digest == renamed.digest
    assert len({first.digest, windowed.digest, replace(first, mirrored=True).digest}) == 3


def test_several_frames_are_refused(tmp_path, write_dicom):
    with pytest.raises(InputError, match="2 frames"):
        open_image(write_dicom(tmp_path / "a.dcm", np.stack([RAMP, RAMP])))


@pytest.mark.parametrize("name", ["RG1_J2KI.dcm", "RG3_J2KI.dcm"])
def test_real_monochrome1_images(real_data, name):
    path = real_data / "dicom" / name
    stored, displayed = pydicom.dcmread(path).pixel_array, read_image(path)
    assert np.corrcoef(stored[::9, ::9].ravel(), displayed[::9, ::9].ravel())[0, 1] < -0.99
    assert np.isnan(open_image(path).mm_per_pixel)


@pytest.mark.parametrize("syntax", SYNTAXES)
def test_compressed_pixel_data_is_decoded(tmp_path, write_dicom, syntax):
    path = compress_file(write_dicom(tmp_path / "a.dcm", RAMP, BitsStored=12), syntax)
    np.testing.assert_allclose(read_image(path), RAMP, atol=4 if "Extended" in syntax else 0)


def test_stream_that_aborts_gdcm_costs_one_file_and_the_process_is_reused(tmp_path, write_dicom):
    path = compress_file(write_dicom(tmp_path / "a.dcm", RAMP, BitsStored=12), SYNTAXES[0])
    stream = get_frame(pydicom.dcmread(path).PixelData, 0)
    with pytest.raises(InputError, match=r"replaced\.dcm.*the decoder stopped"):
        read_image(replace_stream(path, stream.replace(b"\xff\xc4", b"\x01\x02\xff\xc4", 1)))
    np.testing.assert_array_equal(read_image(path), RAMP)
    processes = list(gdcm_process._idle_processes)
    read_image(path)
    assert gdcm_process._idle_processes == processes != []


@pytest.mark.parametrize(
    ("old", "new"), [(b"JFIF\0\x01", b"JFIF\0\x02"), (b"\xff\xdb", b"\x01\x02\xff\xdb")]
)
def test_baseline_jpeg_with_harmless_defects_is_read(tmp_path, write_dicom, old, new):
    stream = io.BytesIO()
    Image.fromarray(BYTES).save(stream, "JPEG", quality=98)
    path = replace_stream(
        write_dicom(tmp_path / "a.dcm", BYTES),
        stream.getvalue().replace(old, new, 1),
        pydicom.uid.JPEGBaseline8Bit,
    )
    np.testing.assert_allclose(read_image(path), BYTES, atol=3)


def test_jpeg_2000_stream_with_a_wrong_width_is_refused(tmp_path, write_dicom):
    path = compress_file(write_dicom(tmp_path / "a.dcm", RAMP, BitsStored=12), "JPEG2000Lossless")
    stream = bytearray(get_frame(pydicom.dcmread(path).PixelData, 0))
    stream[11] //= 2  # the low byte of Xsiz
    with pytest.raises(InputError, match=r"replaced\.dcm"):
        read_image(replace_stream(path, bytes(stream)))


def test_unsupported_compression_is_named(tmp_path, write_dicom):
    path = replace_stream(write_dicom(tmp_path / "a.dcm", BYTES), b"00", pydicom.uid.HTJ2KLossless)
    with pytest.raises(InputError, match="High-Throughput JPEG 2000"):
        read_image(path)


@pytest.mark.parametrize(
    ("keyword", "dtype", "bit_depth"),
    [("VOILUTSequence", "u1", 8), ("VOILUTSequence", "<u2", 8), ("ModalityLUTSequence", "<u2", 12)],
)
def test_lookup_tables_of_8_and_12_bits(tmp_path, write_dicom, keyword, dtype, bit_depth):
    table = make_lookup_table((np.arange(4096) // 16).astype(dtype), bit_depth)
    path = write_dicom(tmp_path / "a.dcm", RAMP, **{keyword: table})
    np.testing.assert_array_equal(read_image(path), BYTES)


@pytest.mark.parametrize(
    "elements",
    [
        {"VOILUTSequence": make_lookup_table(np.arange(256, dtype="<u2"), 16)},
        {"WindowCenter": 10, "WindowWidth": 20},
        {"WindowCenter": 3000, "WindowWidth": 6000, "VOILUTFunction": ""},
    ],
)
def test_unusable_voi_elements_are_ignored(tmp_path, write_dicom, elements):
    pixels = read_image(write_dicom(tmp_path / "a.dcm", RAMP + 1000, **elements))
    assert np.corrcoef(pixels.ravel(), RAMP.ravel())[0, 1] == pytest.approx(1)


def test_decimal_commas(tmp_path, write_dicom):
    path = write_dicom(
        tmp_path / "a.dcm", RAMP, PixelSpacing=[0.143, 0.143], WindowCenter=999.5, WindowWidth=800
    )
    expected = read_image(path)
    path.write_bytes(path.read_bytes().replace(b"0.143", b"0,143").replace(b"999.5", b"999,5"))
    assert open_image(path).mm_per_pixel == 0.143
    np.testing.assert_array_equal(read_image(path), expected)


@pytest.mark.parametrize(
    ("pixel_spacing", "factor", "expected"),
    [
        (None, 1.25, (0.08, "ImagerPixelSpacing / magnification")),
        ([0.1, 0.1], 1.25, (0.08, "ImagerPixelSpacing / magnification")),
        ([0.1, 0.1], None, (0.1, "ImagerPixelSpacing")),
        ([0.09, 0.09], 1.25, (0.09, "PixelSpacing")),
        (None, 0, (0.1, "ImagerPixelSpacing")),
    ],
)
def test_detector_spacing_is_divided_by_the_magnification(
    tmp_path, write_dicom, pixel_spacing, factor, expected
):
    path = write_dicom(
        tmp_path / "a.dcm",
        RAMP,
        PixelSpacing=pixel_spacing,
        ImagerPixelSpacing=[0.1, 0.1],
        EstimatedRadiographicMagnificationFactor=factor,
    )
    image = open_image(path)
    assert (image.mm_per_pixel, image.scale_source) == expected


def test_pydicom_warnings_are_not_shown(tmp_path, write_dicom):
    path = write_dicom(tmp_path / "a.dcm", RAMP, SpecificCharacterSet="ISO_IR 100")
    path.write_bytes(path.read_bytes().replace(b"ISO_IR 100", b"ISO-IR 100"))
    with pytest.warns(UserWarning, match="Character Set"):
        pydicom.dcmread(path)
    with warnings.catch_warnings(action="error"):
        np.testing.assert_array_equal(read_image(path), RAMP)
