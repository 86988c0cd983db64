"""Decoding with GDCM in a child process, because GDCM aborts on some damaged streams.

A process is started on first use and then reused; each concurrent thread has its own. This file
is also the child's script. `subprocess` is used because a daemonic worker, such as Dask's, cannot
start a `multiprocessing` child.
"""

import atexit
import os
import pickle
import subprocess
import sys
import threading
from contextlib import suppress
from typing import Any

from numpy.typing import NDArray

TIMEOUT_SECONDS = 120
_idle_processes: list[subprocess.Popen[bytes]] = []


def decode_pixel_data(pixel_data: bytes, syntax: str, options: dict[str, Any]) -> NDArray:
    """Return the stored values of `pixel_data`, which has the transfer syntax UID `syntax`.

    `options` are those of `pydicom.pixels.as_pixel_options`. Raise `RuntimeError` if decoding
    fails, aborts the child process or exceeds `TIMEOUT_SECONDS`.
    """
    process = _acquire_process()
    assert process.stdin and process.stdout
    timer = threading.Timer(TIMEOUT_SECONDS, process.kill)
    timer.start()
    try:
        pickle.dump((pixel_data, syntax, options), process.stdin)
        process.stdin.flush()
        result = pickle.load(process.stdout)
    except OSError, EOFError, pickle.UnpicklingError:
        result = RuntimeError("the decoder stopped on its compressed pixel data")
    except BaseException:
        _stop_process(process)
        raise
    finally:
        timer.cancel()
    if isinstance(result, Exception):
        _stop_process(process)  # a damaged stream may have corrupted its memory
        raise result
    _idle_processes.append(process)
    return result


def _acquire_process() -> subprocess.Popen[bytes]:
    with suppress(IndexError):
        while (process := _idle_processes.pop()).poll() is not None:
            _stop_process(process)
        return process
    return subprocess.Popen(
        [sys.executable, "-P", __file__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,  # Ctrl+C must not look like a damaged file
    )


def _stop_process(process: subprocess.Popen[bytes]) -> None:
    with suppress(OSError), process:  # closes the pipes and waits
        process.kill()


@atexit.register
def _stop_idle_processes() -> None:
    while _idle_processes:
        _stop_process(_idle_processes.pop())


def _serve_requests() -> None:
    """Answer each pickled request on standard input, until the parent closes it or exits."""
    responses = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # GDCM prints diagnostics to standard output
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core dump would hold the image
    from pydicom.pixels import get_decoder

    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        pixel_data, syntax, options = pickle.load(sys.stdin.buffer)
        result: NDArray | Exception
        try:
            result, _ = get_decoder(syntax).as_array(pixel_data, **options)
        except MemoryError as error:
            result = error
        except Exception as error:
            # pydicom reports a plugin's failure as a RuntimeError that does not give its cause.
            is_damaged = isinstance(error, RuntimeError) and "exceptions were raised" in str(error)
            result = RuntimeError(
                "its compressed pixel data is damaged" if is_damaged else str(error)
            )
        pickle.dump(result, responses)
        responses.flush()


if __name__ == "__main__":
    _serve_requests()
elif sys.platform != "win32":
    os.register_at_fork(after_in_child=_idle_processes.clear)  # pipes cannot be shared
