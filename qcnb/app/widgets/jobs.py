"""Background jobs with a progress bar, which keep the controls responsive."""

import asyncio
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager
from typing import Any

import ipywidgets as widgets
from IPython import get_ipython

from qcnb.app.widgets.layout import Notice, make_button, make_label, set_visible
from qcnb.progress import Progress

_PAUSE_SECONDS = 0.6
_JOB_SWITCH_INTERVAL = 0.0002
_resume_time = 0.0
_switch_interval_lock = threading.Lock()
_saved_switch_intervals: list[float] = []


def pause_background_jobs() -> None:
    """Pause all jobs for `_PAUSE_SECONDS`: they compete with slider callbacks for the GIL."""
    global _resume_time
    _resume_time = time.monotonic() + _PAUSE_SECONDS


@contextmanager
def shorten_switch_interval() -> Iterator[None]:
    """Shorten the GIL's switch interval until the last thread has left this block.

    A callback waits one interval for the GIL after each of its many NumPy calls.
    """
    with _switch_interval_lock:
        _saved_switch_intervals.append(sys.getswitchinterval())
        sys.setswitchinterval(_JOB_SWITCH_INTERVAL)
    try:
        yield
    finally:
        with _switch_interval_lock:
            sys.setswitchinterval(_saved_switch_intervals.pop())


class Job(widgets.HBox):
    """A progress bar that runs one task at a time, and is hidden while idle.

    Parameters
    ----------
    notice : Notice
        Shows the task's error.
    cancellable : bool
        Whether to show a Cancel button.
    on_cancel : callable, optional
        Called when that button is pressed.
    """

    background = hasattr(get_ipython(), "kernel")
    """If false, as outside a kernel, tasks run synchronously. Exporting a notebook needs that."""

    def __init__(
        self,
        notice: Notice,
        *,
        cancellable: bool = True,
        on_cancel: Callable[[], object] | None = None,
    ) -> None:
        self.is_running = False
        self._notice, self._on_cancel, self._cancel_event = notice, on_cancel, threading.Event()
        self._label, self._bar = make_label(), widgets.FloatProgress(max=1)
        children = [self._label, self._bar]
        if cancellable:
            children.append(make_button("Cancel", self._handle_cancel, tooltip="Stop this task"))
        super().__init__(children, _dom_classes=["qcnb-job"], layout={"display": "none"})

    def start(
        self,
        label: str,
        task: Callable[[Progress], Any],
        on_result: Callable[[Any], object],
        on_error: Callable[[Exception], object] | None = None,
    ) -> None:
        """Cancel the current task, then call ``on_result(task(progress))``.

        Only `task` runs in another thread, so it must not change widgets. If it raises, the
        exception is shown and passed to `on_error`.
        """
        self._cancel_event.set()
        cancel_event = self._cancel_event = threading.Event()
        self._label.value, self._bar.value, self.is_running = label, 0, True
        set_visible(self)
        future: Future = Future()

        def report_progress(done_count: int, total_count: int) -> None:
            while self.background and time.monotonic() < _resume_time:
                time.sleep(0.05)
            if cancel_event.is_set():
                raise CancelledError
            self._bar.value = round(done_count / max(total_count, 1), 2)

        def run_task() -> None:
            try:
                with shorten_switch_interval():
                    report_progress(0, 1)
                    result = task(report_progress)
            except Exception as error:
                future.set_exception(error)
            else:
                future.set_result(result)

        def deliver_result() -> None:
            if cancel_event.is_set():
                return
            self.cancel()
            if isinstance(error := future.exception(), CancelledError):
                return
            with self._notice.report_errors():
                on_result(future.result())
            if isinstance(error, Exception) and on_error:
                with self._notice.report_errors():
                    on_error(error)

        if self.background:
            loop = asyncio.get_running_loop()
            future.add_done_callback(lambda _: loop.call_soon_threadsafe(deliver_result))
            threading.Thread(target=run_task, daemon=True).start()
        else:
            run_task()
            deliver_result()

    def cancel(self) -> None:
        """Stop the task at its next progress report, and discard its result."""
        self._cancel_event.set()
        self.is_running = False
        set_visible(self, False)

    def close(self) -> None:
        """Cancel the task, and close the widget."""
        self._cancel_event.set()
        super().close()

    def _handle_cancel(self, _: object) -> None:
        self.cancel()
        self._notice.show_message("Cancelled.")
        if self._on_cancel:
            with self._notice.report_errors():
                self._on_cancel()
