"""An ordered, streaming map over threads, processes or a Dask cluster."""

import itertools
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import BrokenExecutor, CancelledError
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Any

import joblib

from qcnb.errors import InputError
from qcnb.progress import Progress

WORKER_TIMEOUT_SECONDS = 30.0
"""How long a Dask cluster may be without a worker: one that is restarting takes a few seconds."""
_CONNECT_TIMEOUT_SECONDS = 10
_POLL_INTERVAL_SECONDS = 1.0
_PENDING_TASKS_PER_THREAD = 4
_KILLED_WORKER_MESSAGE = (
    "A worker process was killed, usually because memory ran out. Run the command again with "
    "fewer workers (--jobs). A run that writes checkpoints resumes where it stopped."
)


def map_in_parallel[Item, Result](
    function: Callable[[Item], Result],
    items: Sequence[Item],
    *,
    jobs: int = -1,
    scheduler: str | None = None,
    prefer_threads: bool = False,
    progress: Progress | None = None,
) -> Generator[Result]:
    """Yield ``function(item)`` for each item, in order, as the results arrive.

    Closing the generator cancels the remaining tasks.

    Parameters
    ----------
    function : callable
        Must be picklable, unless it runs in threads. Bind shared arguments with `partial`.
    items : sequence
        The argument of each call.
    jobs : int
        The number of local workers; -1 for one per core. With 1, the calls run in this thread.
    scheduler : str, optional
        The address of a Dask scheduler to use in place of local workers.
    prefer_threads : bool
        Use threads, which start faster than processes.
    progress : callable, optional
        Called with the completed count and ``len(items)`` after each result has been consumed.

    Returns
    -------
    generator
        The results, in the order of `items`.

    Raises
    ------
    InputError
        If a worker is killed, or the scheduler is unreachable or has no worker.

    Examples
    --------
    >>> list(map_in_parallel(abs, [-1, 2, -3], jobs=2, prefer_threads=True))
    [1, 2, 3]
    """
    if jobs == 0:
        raise InputError("jobs is 0. Give the number of workers, or -1 for every core.")
    if not len(items):
        return
    if scheduler is None:
        results = _map_locally(function, items, jobs, prefer_threads)
    else:
        results = _map_on_cluster(function, items, scheduler)
    with closing(results):
        for completed_count, result in enumerate(results, start=1):
            yield result
            if progress is not None:
                progress(completed_count, len(items))


@contextmanager
def start_worker_processes(initialize: Callable[[], object], *, jobs: int = -1) -> Iterator[None]:
    """Start the processes that `map_in_parallel` will reuse, without waiting for them.

    Parameters
    ----------
    initialize : callable
        Submitted once for each process, to import slow modules while the caller does other work.
    jobs : int
        As it will be passed to `map_in_parallel`.

    Returns
    -------
    context manager
        Leaving it stops the processes.
    """
    if jobs == 0 or (process_count := joblib.effective_n_jobs(jobs)) == 1:
        yield
        return
    pool = joblib.Parallel(jobs, batch_size=1, return_as="generator")
    results = pool(joblib.delayed(initialize)() for _ in range(process_count))
    try:
        yield
    finally:
        _cancel_tasks(results)


def _cancel_tasks(results: Generator) -> None:
    # joblib warns about dropped tasks on close(), but aborts silently on an exception.
    with suppress(CancelledError):
        results.throw(CancelledError())


def _map_locally(function: Callable, items: Sequence, jobs: int, prefer_threads: bool) -> Generator:
    pool = joblib.Parallel(
        jobs if len(items) > 1 else 1,
        prefer="threads" if prefer_threads else None,
        return_as="generator",
    )
    try:
        results = pool(joblib.delayed(function)(item) for item in items)
        try:
            for result in results:  # noqa: UP028
                yield result
        finally:
            _cancel_tasks(results)
    except BrokenExecutor as error:
        raise InputError(_KILLED_WORKER_MESSAGE) from error


def _map_on_cluster(function: Callable, items: Sequence, address: str) -> Generator:
    # joblib's Dask backend blocks forever when a cluster loses its last worker.
    with _connect_to_scheduler(address) as client:
        remaining_items, futures = iter(items), deque[Any]()
        max_pending_count = _PENDING_TASKS_PER_THREAD
        for index in range(len(items)):
            if index % max_pending_count == 0:  # The cluster may have grown.
                thread_count = _count_cluster_threads(client, address)
                max_pending_count = _PENDING_TASKS_PER_THREAD * max(thread_count, 1)
            for item in itertools.islice(remaining_items, max(max_pending_count - len(futures), 0)):
                # In a partial, Dask does not search the arguments for futures or task keys.
                futures.append(client.submit(partial(function, item), pure=False, priority=-index))
            yield _wait_for_result(futures.popleft(), client, address)


def _connect_to_scheduler(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise InputError('A scheduler needs Dask: pip install "dask[distributed]".') from None
    try:
        return Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address}: {error}") from None


def _count_cluster_threads(client: Any, address: str) -> int:
    if client.status == "running":
        with suppress(OSError):
            return sum(client.nthreads().values())
    raise _make_disconnection_error(address)


def _wait_for_result(future: Any, client: Any, address: str) -> Any:
    from distributed import KilledWorker

    last_worker_time = time.monotonic()
    try:
        while True:
            with suppress(TimeoutError):
                return future.result(timeout=_POLL_INTERVAL_SECONDS)
            if future.status == "error":  # The task itself raised the TimeoutError.
                return future.result()
            if _count_cluster_threads(client, address):
                last_worker_time = time.monotonic()
            elif time.monotonic() - last_worker_time > WORKER_TIMEOUT_SECONDS:
                raise InputError(
                    f"The Dask cluster at {address} has had no worker for "
                    f"{WORKER_TIMEOUT_SECONDS:g} s. Start one (dask worker {address}) and run the "
                    "command again. A run that writes checkpoints resumes where it stopped."
                )
    except KilledWorker as error:
        raise InputError(_KILLED_WORKER_MESSAGE) from error
    except CancelledError as error:
        raise _make_disconnection_error(address) from error


def _make_disconnection_error(address: str) -> InputError:
    return InputError(
        f"The connection to the Dask scheduler at {address} was lost. Restart it and run the "
        "command again. A run that writes checkpoints resumes where it stopped."
    )
