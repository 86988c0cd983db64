"""The page's periodic message to its kernel, and the banner for a lost connection."""

from collections.abc import Callable

import anywidget
import traitlets

from qcnb.app.widgets.scripts import read_script


class Heartbeat(anywidget.AnyWidget):
    """Poll the kernel from the page, and disable the dashboard while it does not answer.

    Parameters
    ----------
    on_load : callable
        Called when the page has loaded, with the `page_state` that the same browser tab had
        before a reload, or with an empty dict.
    on_poll : callable
        Called about once a second while the page is open.
    """

    _esm = read_script(__file__)
    page_state = traitlets.Dict(help="Stored in the browser tab's sessionStorage.").tag(sync=True)

    def __init__(self, on_load: Callable[[dict], object], on_poll: Callable[[], object]) -> None:
        super().__init__()
        self._on_load, self._on_poll = on_load, on_poll
        self.on_msg(self._handle_message)

    def _handle_message(self, _: object, message: dict, buffers: list) -> None:
        try:
            if "page_state" in message:
                self._on_load(message["page_state"])
            else:
                self._on_poll()
        finally:
            self.send({})
