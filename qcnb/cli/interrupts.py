"""Handling of Ctrl+C in finalizers and in compiled code."""

import signal
import sys
import threading

_SIGNAL_DELAY_SECONDS = 0.02


def reraise_ignored_interrupt(unraisable: "sys.UnraisableHookArgs") -> None:
    """Raise SIGINT again if Python ignored a `KeyboardInterrupt`; a `sys.unraisablehook`."""
    if issubclass(unraisable.exc_type, KeyboardInterrupt):
        # Without the delay, the exception would be raised inside this hook and ignored again.
        threading.Timer(_SIGNAL_DELAY_SECONDS, signal.raise_signal, [signal.SIGINT]).start()
    else:
        sys.__unraisablehook__(unraisable)


def is_interrupt(error: BaseException | None) -> bool:
    """Return whether Ctrl+C caused `error`. numba wraps a `KeyboardInterrupt` in `SystemError`."""
    while isinstance(error, SystemError):
        error = error.__cause__
    return isinstance(error, KeyboardInterrupt)
