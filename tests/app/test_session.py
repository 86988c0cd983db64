import tempfile
import zipfile

import pytest

from qcnb import InputError
from qcnb.app.messages import adapt_message
from qcnb.app.session import create_server_session, create_temporary_directory
from qcnb.app.uploads import check_disk_space, extract_archives, resolve_upload_path


def test_server_deletes_its_own_and_abandoned_sessions_but_no_live_one(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    abandoned = tmp_path / "qcnb-session-killed"
    abandoned.mkdir()
    for name in ("server.lock", "workspaces.jsonl", "patient.png"):
        (abandoned / name).touch()
    with create_server_session():
        upload_directory = create_temporary_directory()
        assert not abandoned.exists()
        with create_server_session():
            assert upload_directory.exists()
    assert not list(tmp_path.iterdir())


def test_messages_name_controls_and_uploaded_files():
    path = create_temporary_directory() / "upload" / "a--unit.csv"
    message = f"{path}: say --unit mm (unit= in Python), or --column subject=MRN."
    assert adapt_message(message) == "a--unit.csv: say “Unit” mm, or “Column roles” subject=MRN."


def test_zip_with_macos_accents_and_backslashes_is_extracted(tmp_path):
    decomposed = "Zoe\u0308.png".encode()
    placeholder = b"x" * len(decomposed)
    path = tmp_path / "cohort.zip"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("images\\", "")
        archive.writestr(f"images\\{placeholder.decode()}", "pixels")
    # zipfile would set the UTF-8 flag for this name, and macOS does not.
    path.write_bytes(path.read_bytes().replace(placeholder, decomposed))
    extract_archives(tmp_path)
    assert [p.relative_to(tmp_path).as_posix() for p in sorted(tmp_path.rglob("*"))] == [
        *("images", "images/Zo\u00eb.png")
    ]


def test_uploads_stay_inside_their_directory_and_the_disk(tmp_path):
    for name in ("../../image.png", "..\\image.png", "/image.png"):
        assert resolve_upload_path(tmp_path, name) == tmp_path / "image.png"
    with pytest.raises(InputError, match="half the free space"):
        check_disk_space(tmp_path, 10**18)
