"""Storing uploaded files and unpacking zip archives."""

import shutil
import unicodedata
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path, PurePosixPath

from qcnb.errors import InputError

_ZIP_UTF8_FLAG = 0x800


def check_disk_space(directory: Path, byte_count: int) -> None:
    """Raise `InputError` if `byte_count` exceeds half of the free space in `directory`."""
    limit = shutil.disk_usage(directory).free // 2
    if byte_count > limit:
        raise InputError(
            f"These files need {byte_count / 1e9:.1f} GB, but the limit, half the free space, is "
            f"{limit / 1e9:.1f} GB. Type their path instead: that copies nothing."
        )


def resolve_upload_path(directory: Path, name: str) -> Path:
    """Return the path in `directory` for the relative `name`, with either kind of slash."""
    name = unicodedata.normalize("NFC", name).replace("\\", "/")
    path = directory.joinpath(*(part for part in PurePosixPath(name).parts if part.strip("./")))
    if path == directory or not path.resolve().is_relative_to(directory.resolve()):
        raise InputError(f'"{name}" is not a usable file name. Rename the file.')
    return path


def extract_archives(directory: Path) -> None:
    """Replace each zip file directly inside `directory` by its contents."""
    for path in [path for path in directory.iterdir() if path.suffix.lower() == ".zip"]:
        try:
            with zipfile.ZipFile(path) as archive:
                check_disk_space(directory, sum(member.file_size for member in archive.infolist()))
                for member in archive.infolist():
                    _extract_member(archive, member, directory)
        except zipfile.BadZipFile, zlib.error, EOFError, RuntimeError:
            raise InputError(
                f"{path} is damaged or has a password. Unpack it, and upload the directory."
            ) from None
        path.unlink()


def _extract_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo, directory: Path) -> None:
    name = member.filename
    if not member.flag_bits & _ZIP_UTF8_FLAG:
        # macOS writes UTF-8 names without the flag, and zipfile then decodes them as CP437.
        with suppress(UnicodeError):
            name = name.encode("cp437").decode("utf-8")
    if not name.endswith(("/", "\\")):
        path = resolve_upload_path(directory, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        with archive.open(member) as source, path.open("wb") as destination:
            shutil.copyfileobj(source, destination)
