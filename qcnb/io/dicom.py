"""The gray values and the pixel spacing of a DICOM file. No identity element is read.

Each `InputError` raised here is a clause that `qcnb.io.images` completes with the file's path.
"""

import hashlib
import io
import math
from typing import NamedTuple

import numpy as np
import pydicom
from numpy.typing import NDArray
from pydicom import Dataset, pixels, uid
from pydicom.pixels.utils import get_expected_length

from qcnb.errors import InputError
from qcnb.io import gdcm_process

DETECTOR_SPACING = "ImagerPixelSpacing"
"""The spacing at the detector, where a head is about 10% larger than in life."""
_SPACINGS = ("PixelSpacing", DETECTOR_SPACING, "NominalScannedPixelSpacing")  # by priority
_MAGNIFICATION = "EstimatedRadiographicMagnificationFactor"
_DECIMAL_ELEMENTS = (
    *_SPACINGS,
    _MAGNIFICATION,
    "RescaleSlope",
    "RescaleIntercept",
    "WindowCenter",
    "WindowWidth",
)
_COMPRESSED_SYNTAXES = (
    *uid.JPEGTransferSyntaxes,
    *uid.JPEGLSTransferSyntaxes,
    uid.JPEG2000,
    uid.JPEG2000Lossless,
    uid.RLELossless,
)
_LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)


class PixelSpacing(NamedTuple):
    """The fields of `ImageFile` that describe the size of a pixel."""

    mm_per_pixel: float = math.nan
    aspect: float = 1.0
    scale_source: str = ""
    magnification: float = 1.0


def parse_dataset(data: bytes) -> Dataset:
    """Parse the elements of a single-frame file, and leave the pixel data encoded."""
    dataset = pydicom.dcmread(io.BytesIO(data), force=True)
    if "TransferSyntaxUID" not in dataset.file_meta:
        is_implicit = dataset.original_encoding[0]
        dataset.file_meta.TransferSyntaxUID = (
            uid.ImplicitVRLittleEndian if is_implicit else uid.ExplicitVRLittleEndian
        )
    for keyword in _DECIMAL_ELEMENTS:  # some devices write their locale's decimal comma
        element = dataset.get_item(keyword)
        if isinstance(element, pydicom.dataelem.RawDataElement) and element.value:
            dataset[element.tag] = element._replace(value=element.value.replace(b",", b"."))
    if "PixelData" not in dataset:
        raise InputError("the file has no pixel data, or is truncated")
    if (frame_count := int(dataset.get("NumberOfFrames") or 1)) > 1:
        raise InputError(f"the file has {frame_count} frames, not one")
    syntax = dataset.file_meta.TransferSyntaxUID
    if not syntax.is_compressed and len(dataset.PixelData) < get_expected_length(dataset):
        raise InputError("the file is truncated")
    return dataset


def hash_image(dataset: Dataset) -> str:
    """Return the SHA-256 hash of the pixel data and of the elements that define its display."""
    elements = dataset.group_dataset(0x28).iterall()
    values = [(element.tag, element.value) for element in elements if element.VR != "SQ"]
    digest = hashlib.sha256(dataset.PixelData)
    digest.update(repr((values, dataset.get("PresentationLUTShape"))).encode())
    return digest.hexdigest()


def get_pixel_spacing(dataset: Dataset) -> PixelSpacing:
    """Return the size of a pixel at the subject, as far as the file gives it."""
    spacings = {name: pair for name in _SPACINGS if (pair := _get_positive_pair(dataset, name))}
    # A PixelSpacing equal to the detector's has not been calibrated (PS3.3, 10.7.1.1).
    if DETECTOR_SPACING in spacings and spacings.get("PixelSpacing") == spacings[DETECTOR_SPACING]:
        del spacings["PixelSpacing"]
    if not spacings:
        height, width = _get_positive_pair(dataset, "PixelAspectRatio") or (1.0, 1.0)
        return PixelSpacing(aspect=height / width)
    source, (height, width) = next(iter(spacings.items()))
    factor, _ = _get_positive_pair(dataset, _MAGNIFICATION) or (1.0, 1.0)
    if source == DETECTOR_SPACING and 1 < factor <= 2:
        return PixelSpacing(width / factor, height / width, f"{source} / magnification", factor)
    return PixelSpacing(width, height / width, source)


def _get_positive_pair(dataset: Dataset, keyword: str) -> tuple[float, float] | None:
    """Return an element's two values, or its one value twice; None unless they are positive."""
    try:
        first, second = np.broadcast_to(np.asarray(dataset.get(keyword) or 0, float), 2).tolist()
    except ValueError:
        return None
    return (first, second) if 0 < first < math.inf and 0 < second < math.inf else None


def decode_gray_values(dataset: Dataset) -> NDArray[np.float32]:
    """Decode the pixel data, and apply the modality transform, the VOI transform and polarity."""
    stored = _decode_stored_values(dataset)
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        stored = pixels.apply_color_lut(stored, dataset)
    if stored.ndim == 3:
        return stored[..., :3] @ _LUMA_WEIGHTS
    if stored.dtype.itemsize > 2:
        return _apply_display_transforms(stored, dataset)
    # Transforming each level once is many times faster than transforming each pixel.
    minimum, maximum = int(stored.min()), int(stored.max())
    levels = _apply_display_transforms(np.arange(minimum, maximum + 1), dataset)
    return levels[np.subtract(stored, minimum, dtype=np.int32)]


def _decode_stored_values(dataset: Dataset) -> NDArray:
    """Decode uncompressed data and 8-bit JPEG in this process, and the rest in a GDCM process."""
    syntax = dataset.file_meta.TransferSyntaxUID
    if not syntax.is_compressed:
        return pixels.pixel_array(dataset)
    if syntax not in _COMPRESSED_SYNTAXES:
        raise InputError(f'its compression, "{syntax.name}", is not supported')
    if syntax in (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit):
        if dataset.BitsAllocated <= 8:
            return pixels.pixel_array(dataset, decoding_plugin="pillow")
        # GDCM reads the bit depth from the stream, but pydicom does not pass it the 12-bit syntax.
        syntax = uid.JPEGBaseline8Bit
    options = pixels.as_pixel_options(dataset)
    return gdcm_process.decode_pixel_data(dataset.PixelData, str(syntax), options)


def _apply_display_transforms(stored: NDArray, dataset: Dataset) -> NDArray[np.float32]:
    slope, intercept = dataset.get("RescaleSlope"), dataset.get("RescaleIntercept")
    if dataset.get("ModalityLUTSequence"):
        values = _apply_lookup_table(stored, dataset.ModalityLUTSequence[0], dataset)
    elif slope and intercept is not None:
        values = stored * float(slope) + float(intercept)
    else:
        values = stored
    values = _apply_voi_transform(values, dataset).astype(np.float32)
    is_inverse = dataset.get("PresentationLUTShape") == "INVERSE"
    if is_inverse or dataset.PhotometricInterpretation == "MONOCHROME1":
        return values.max() + values.min() - values
    return values


def _apply_voi_transform(values: NDArray, dataset: Dataset) -> NDArray:
    """Apply the VOI LUT, else the window. Skip either if it maps all `values` to one."""
    if dataset.get("VOILUTSequence"):
        mapped = _apply_lookup_table(values, dataset.VOILUTSequence[0], dataset)
        if np.ptp(mapped):
            return mapped
    if np.ravel(dataset.get("WindowWidth") or 0)[0] > 1 and dataset.get("WindowCenter") is not None:
        for keyword in ("VOILUTFunction", "ModalityLUTSequence", "RescaleSlope"):
            if not dataset.get(keyword):  # pydicom refuses these elements if they are empty
                dataset.pop(keyword, None)
        windowed = pixels.apply_windowing(values, dataset)
        if np.ptp(windowed):
            return windowed
    return values


def _apply_lookup_table(values: NDArray, table: Dataset, dataset: Dataset) -> NDArray:
    """Look up `values` in a modality or VOI LUT of any bit depth.

    pydicom 3.0 wraps the index of an 8-bit table, and refuses packed and 12-bit tables.
    """
    entry_count, first_value, _ = table.LUTDescriptor
    entry_count = entry_count % 2**16 or 2**16
    if isinstance(table.LUTData, bytes):
        is_big_endian = dataset.file_meta.TransferSyntaxUID == uid.ExplicitVRBigEndian
        entries = np.frombuffer(table.LUTData, ">u2" if is_big_endian else "<u2").astype("<u2")
    else:
        entries = np.array(table.LUTData, "<u2", ndmin=1)
    if len(entries) == (entry_count + 1) // 2 < entry_count:  # two 8-bit entries in each word
        entries = entries.view(np.uint8)
    if len(entries) < entry_count:
        raise InputError(f"its lookup table has {len(entries)} of {entry_count} entries")
    return entries[np.clip(np.rint(values) - first_value, 0, entry_count - 1).astype(np.intp)]
