"""Upload and download buttons that use the kernel's own connection.

Files are sent in chunks, so no limit on message size applies and the server serves no file.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import anywidget
import traitlets

from qcnb.app.session import create_temporary_directory
from qcnb.app.uploads import check_disk_space, resolve_upload_path
from qcnb.app.widgets.layout import Notice
from qcnb.app.widgets.scripts import read_script

CHUNK_SIZE = 4 * 2**20


class _TransferButton(anywidget.AnyWidget):
    _esm = read_script(__file__)
    label = traitlets.Unicode().tag(sync=True)
    # Not `tooltip`: ipywidgets fails to render that on a widget without a `description`.
    title = traitlets.Unicode().tag(sync=True)
    disabled = traitlets.Bool().tag(sync=True)

    def __init__(self, notice: Notice, **traits: Any) -> None:
        super().__init__(**traits)
        self._notice = notice
        self.on_msg(self._handle_request)

    def _handle_request(self, _: object, request: dict, buffers: list) -> None:
        # The page sends its next request only after a reply, and stops after a failed one.
        reply, reply_buffers = {"failed": True}, list[bytes]()
        with self._notice.report_errors():
            reply, reply_buffers = self._create_reply(request, buffers)
        self.send({**reply, "id": request["id"]}, reply_buffers)

    def _create_reply(self, request: dict, buffers: list) -> tuple[dict, list]:
        raise NotImplementedError


class Upload(_TransferButton):
    """A button that stores the chosen files in a new temporary directory.

    `on_upload` receives that directory. `mode` is "file", "files" or "directory".
    """

    mode = traitlets.Unicode().tag(sync=True)
    chunk_size = traitlets.Int(CHUNK_SIZE).tag(sync=True)

    def __init__(
        self,
        label: str,
        on_upload: Callable[[Path], object],
        *,
        tooltip: str,
        notice: Notice,
        mode: str = "file",
    ) -> None:
        super().__init__(notice, label=label, title=tooltip, mode=mode)
        self._on_upload = on_upload

    def _create_reply(self, request: dict, buffers: list) -> tuple[dict, list]:
        if "size" in request:
            self._notice.clear_message()
            self._directory = create_temporary_directory()
            check_disk_space(self._directory, request["size"])
        elif "name" in request:
            path = resolve_upload_path(self._directory, request["name"])
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("ab") as file:
                file.writelines(buffers)
        else:
            self._on_upload(self._directory)
        return {}, []


class Download(_TransferButton):
    """A button that sends the browser the file whose path `get_file` returns."""

    def __init__(
        self, label: str, get_file: Callable[[], Path], *, tooltip: str, notice: Notice
    ) -> None:
        super().__init__(notice, label=label, title=tooltip)
        self._get_file = get_file

    def _create_reply(self, request: dict, buffers: list) -> tuple[dict, list]:
        if request["offset"] == 0:
            self._path = self._get_file()
        with self._path.open("rb") as file:
            file.seek(request["offset"])
            reply = {"name": self._path.name, "size": self._path.stat().st_size}
            return reply, [file.read(CHUNK_SIZE)]
