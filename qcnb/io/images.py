"""Image files: the header is read when a file is opened, and the pixels on demand."""

import base64
import hashlib
import io
import json
import math
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import ExifTags, Image

from qcnb.errors import InputError
from qcnb.io.output import PathLike
from qcnb.io.pixel_cache import load_cached
from qcnb.io.tables import decode_text, read_bytes

if TYPE_CHECKING:
    from pydicom import Dataset

MAX_PIXELS = 80_000_000
MAX_IMAGE_MB = 512
_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP", "GIF", "JPEG2000", "PPM")
_ORIENTATION_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# The warnings of pydicom can quote a patient's name.
_DECODER_WARNING_FILTER = ("ignore", None, Warning, re.compile(r"(PIL|pydicom)\b"), 0)


@dataclass(frozen=True)
class ImageFile:
    """An image in a file, as `open_image` returns it. It implements `qcnb.cohort.ImageSource`.

    Coordinates are (x, y) with y down, and (0, 0) is the center of the top-left pixel.

    Parameters
    ----------
    path : Path
        The absolute path of the file.
    shape : tuple of int
        The numbers of rows and columns, after `orientation` is applied.
    content_hash : str
        A SHA-256 hash of the image data. It ignores the identity fields of a DICOM file.
    mm_per_pixel : float
        The width of a pixel at the subject, or NaN if the file does not give it.
    aspect : float
        The height of a pixel divided by its width.
    scale_source : str
        The DICOM elements that gave `mm_per_pixel`, or "".
    magnification : float
        The factor by which the file's detector spacing was divided to give `mm_per_pixel`.
    orientation : int
        The EXIF or TIFF orientation, from 1 (displayed as stored) to 8. `load` applies it.
    mirrored : bool
        Whether `load` flips the image left to right.
    data : bytes, optional
        The file's bytes, for an upload that is not on disk.
    """

    path: Path
    shape: tuple[int, int]
    content_hash: str
    mm_per_pixel: float = field(default=math.nan, compare=False)  # NaN != NaN
    aspect: float = 1.0
    scale_source: str = ""
    magnification: float = 1.0
    orientation: int = 1
    mirrored: bool = False
    data: bytes | None = field(default=None, repr=False)

    @property
    def digest(self) -> str:
        """A key that changes whenever `load` would return other pixels."""
        return f"{self.content_hash}{'-mirrored' if self.mirrored else ''}-{self.aspect:g}"

    @property
    def square_size(self) -> NDArray[np.float64]:
        """The width and height of the image in square pixels."""
        return np.array([self.shape[1], self.shape[0] * self.aspect])

    def flip_y(self, points: ArrayLike) -> NDArray[np.float64]:
        """Convert (..., 2) `points` in the file's pixels between y up and y down."""
        return np.multiply(points, (1.0, -1.0)) + np.array([0, self.shape[0] - 1])

    def mirror_x(self, points: ArrayLike) -> NDArray[np.float64]:
        """Return the positions of (..., 2) `points` after a left-right flip of the image."""
        return np.multiply(points, (-1.0, 1.0)) + np.array([self.shape[1] - 1, 0])

    def to_square_pixels(self, points: ArrayLike) -> NDArray[np.float64]:
        """Convert (..., 2) `points` from the file's pixels to square pixels of the same width."""
        return np.multiply(points, (1.0, self.aspect)) + np.array([0, (self.aspect - 1) / 2])

    def from_square_pixels(self, points: ArrayLike) -> NDArray[np.float64]:
        """Convert (..., 2) `points` from square pixels to the file's pixels."""
        return np.subtract(points, (0.0, (self.aspect - 1) / 2)) / np.array([1, self.aspect])

    def apply_orientation(self, points: ArrayLike) -> NDArray[np.float64]:
        """Convert (..., 2) `points` from the stored pixel array to the displayed image."""
        oriented = np.array(points, float)
        if self.orientation > 4:
            oriented = oriented[..., ::-1]
        if self.orientation in (2, 3, 6, 7):
            oriented = self.mirror_x(oriented)
        if self.orientation in (3, 4, 7, 8):
            oriented = self.flip_y(oriented)
        return oriented

    def load(self, step: float = 1.0) -> tuple[NDArray[np.floating], NDArray[np.float64]]:
        """Decode the image, at a reduced size if `step` allows it.

        Parameters
        ----------
        step : float
            The largest acceptable size of a returned pixel, in widths of the file's pixels.

        Returns
        -------
        pixels : ndarray of float32, shape (rows, columns)
            Gray values, with bone bright.
        pixel_size : ndarray of float, shape (2,)
            The width and height of a returned pixel, in widths of the file's pixels.

        Raises
        ------
        InputError
            If the file cannot be decoded, or has changed since it was opened.
        """
        # A JPEG decoder reduces by powers of two. All formats do the same, so that they agree.
        factor = 2 ** int(math.log2(max(step / max(self.aspect, 1), 1)))
        file_version = None
        with suppress(OSError):  # `_decode_pixels` reports a missing file.
            status = self.path.stat()
            file_version = status.st_size, status.st_mtime_ns
        return load_cached((self.digest, file_version, factor), lambda: self._decode_pixels(factor))

    def _decode_pixels(self, factor: int) -> tuple[NDArray[np.floating], NDArray[np.float64]]:
        with _translate_decoder_errors(self.path):
            source, content_hash = _read_source(self.path, self.data)
            if content_hash != self.content_hash:
                raise InputError(
                    f"{self.path} has changed since it was checked. Run the command again, or "
                    "read the cohort again."
                )
            image, pixel_size = _decode_image(source, factor, self.mirrored)
            pixels = np.array(image, np.float32)
        if not np.isfinite(pixels).all():
            raise InputError(f"{self.path} has pixels that are NaN or infinite. Export it again.")
        return pixels, pixel_size * (1, self.aspect)


def open_image(path: PathLike, *, data: bytes | None = None) -> ImageFile:
    """Read the header of an image file, without decoding its pixels.

    Parameters
    ----------
    path : path-like
        A DICOM, PNG, JPEG, TIFF or BMP file, or a LabelMe file with an embedded image.
    data : bytes, optional
        The file's bytes, if they are not on disk. `path` then only names the file in messages.

    Returns
    -------
    ImageFile
        The image's shape, scale and hash. Its `load` method decodes the pixels.

    Raises
    ------
    InputError
        If the file is missing, truncated, not an image or larger than the limits.
    """
    path = Path(path)
    with _translate_decoder_errors(path):
        source, content_hash = _read_source(path, data)
        if not isinstance(source, bytes):
            from qcnb.io import dicom

            shape = source.Rows, source.Columns
            _check_pixel_count(shape)
            spacing = dicom.get_pixel_spacing(source)._asdict()
            return ImageFile(path.absolute(), shape, content_hash, **spacing, data=data)
        image = Image.open(io.BytesIO(source), formats=_FORMATS)
        orientation = _get_orientation(image)
        shape = image.size if _get_pending_orientation(image) > 4 else image.size[::-1]
        _check_pixel_count(shape)
        _check_not_truncated(image, source)
        return ImageFile(path.absolute(), shape, content_hash, orientation=orientation, data=data)


def read_image(path: PathLike) -> NDArray[np.floating]:
    """Read an image as a viewer displays it.

    Parameters
    ----------
    path : path-like
        A DICOM, PNG, JPEG, TIFF or BMP file, or a LabelMe file with an embedded image.

    Returns
    -------
    ndarray of float32, shape (rows, columns)
        Gray values with bone bright, at full size and bit depth.

    Raises
    ------
    InputError
        If the file is missing, damaged, not an image or larger than the limits.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     Image.new("L", (3, 2), 7).save(f"{directory}/image.png")
    ...     read_image(f"{directory}/image.png")
    array([[7., 7., 7.],
           [7., 7., 7.]], dtype=float32)
    """
    return open_image(path).load()[0]


@contextmanager
def _translate_decoder_errors(path: Path) -> Iterator[None]:
    """Ignore the decoders' warnings, and convert their exceptions to `InputError`."""
    # `warnings.catch_warnings` is not thread-safe. Here each thread adds and removes one entry.
    filters = cast(list, warnings.filters)
    filters.insert(0, _DECODER_WARNING_FILTER)
    try:
        yield
    except MemoryError:
        raise
    except Image.DecompressionBombError:
        limit = f"{MAX_PIXELS // 10**6} million pixels"
        raise InputError(f"{path} has more than the limit of {limit}. Reduce it.") from None
    except Image.UnidentifiedImageError:
        raise InputError(f"{path} is not a DICOM, PNG, JPEG, TIFF or BMP image.") from None
    except Exception as error:  # decoders raise many types, from KeyError to SyntaxError
        if isinstance(error, InputError) and str(error).startswith(str(path)):
            raise
        cause = " ".join(str(error).split()).rstrip(".")
        raise InputError(f"{path} cannot be read as an image: {cause}. Export it again.") from error
    finally:
        with suppress(ValueError):  # another thread called `warnings.resetwarnings`
            filters.remove(_DECODER_WARNING_FILTER)


def _read_source(path: Path, data: bytes | None) -> tuple[bytes | Dataset, str]:
    """Return the encoded image, as bytes or as a DICOM data set, and its content hash."""
    data = read_bytes(path, MAX_IMAGE_MB) if data is None else data
    if path.suffix.lower() == ".json":
        if not (embedded := json.loads(decode_text(data, path)).get("imageData")):
            raise InputError(f"{path} has no embedded image. Give the image's own file.")
        data = base64.b64decode(embedded)
    # Old DICOM files have no preamble, and begin with an element of group 2 or 8.
    if data[128:132] == b"DICM" or data[:2] in (b"\x02\x00", b"\x08\x00"):
        from qcnb.io import dicom

        dataset = dicom.parse_dataset(data)
        return dataset, dicom.hash_image(dataset)
    return data, hashlib.sha256(data).hexdigest()


def _get_orientation(image: Image.Image) -> int:
    # The base class reads only the header. The PNG subclass would decode the pixels.
    orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
    return orientation if orientation in _ORIENTATION_TRANSPOSES else 1


def _get_pending_orientation(image: Image.Image) -> int:
    """Return the orientation that Pillow leaves to its caller: it applies a TIFF's itself."""
    return 1 if image.format == "TIFF" else _get_orientation(image)


def _check_pixel_count(shape: tuple[int, int]) -> None:
    if math.prod(shape) > MAX_PIXELS:
        raise Image.DecompressionBombError


def _check_not_truncated(image: Image.Image, data: bytes) -> None:
    """Raise if `data` ends before the image does, which some decoders would tolerate."""
    is_complete = True
    if image.format == "PNG":
        image.verify()
    elif image.format == "JPEG":  # an end-of-image marker follows the last start of scan
        is_complete = data.rfind(b"\xff\xd9") > data.rfind(b"\xff\xda")
    elif image.format == "BMP":
        is_complete = len(data) >= int.from_bytes(data[2:6], "little")
    elif tags := getattr(image, "tag_v2", None):
        offsets = tags.get(ExifTags.Base.StripOffsets, ())
        strips = zip(offsets, tags.get(ExifTags.Base.StripByteCounts, ()), strict=False)
        is_complete = all(offset + length <= len(data) for offset, length in strips)
    if not is_complete:
        raise InputError("the file is truncated")


def _decode_image(
    source: bytes | Dataset, factor: int, mirrored: bool
) -> tuple[Image.Image, NDArray[np.float64]]:
    """Return the oriented grayscale image reduced by `factor`, and the size of its pixels."""
    pixel_size = np.ones(2)
    transposes = [Image.Transpose.FLIP_LEFT_RIGHT] if mirrored else []
    if isinstance(source, bytes):
        image: Image.Image = Image.open(io.BytesIO(source), formats=_FORMATS)
        orientation, full_size = _get_pending_orientation(image), image.size
        if orientation > 1:
            transposes.insert(0, _ORIENTATION_TRANSPOSES[orientation])
        draft = image.draft("L", (max(full_size[0] // factor, 1), max(full_size[1] // factor, 1)))
        image = _convert_to_grayscale(image)
        if draft:
            box = draft[1]
            factor //= round(full_size[0] / box[2])
            if transposes:  # the last row and column are partial, and must not become the first
                image = image.resize(image.size, Image.Resampling.LANCZOS, box)
            pixel_size = np.divide(full_size, image.size if transposes else box[2:])
            pixel_size = pixel_size[::-1] if orientation > 4 else pixel_size
    else:
        from qcnb.io import dicom

        image = Image.fromarray(dicom.decode_gray_values(source))
    for transpose in transposes:
        image = image.transpose(transpose)
    # Means rounded to 8 bits would make a PNG differ from the same image stored as DICOM.
    return image.convert("F").reduce(factor), pixel_size * factor


def _convert_to_grayscale(image: Image.Image) -> Image.Image:
    if not image.mode.startswith(("I", "F")):
        return image if image.mode == "L" else image.convert("L")
    pixels = np.asarray(image, np.float32)
    # Pillow inverts a WhiteIsZero TIFF only if it has 8 bits or fewer.
    if getattr(image, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation) == 0:
        pixels = pixels.max() + pixels.min() - pixels
    return Image.fromarray(pixels)
