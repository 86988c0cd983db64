"""Limiting BLAS to one thread, which is fastest on small matrices and is deterministic."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

_get_controller = cache(ThreadpoolController)
_lock, _active_limit, _reference_count = threading.Lock(), ExitStack(), 0


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread. The limit is process-wide, so it is reference-counted."""
    global _reference_count
    with _lock:
        if not _reference_count:
            _active_limit.enter_context(_get_controller().limit(limits=1, user_api="blas"))
        _reference_count += 1
    try:
        yield
    finally:
        with _lock:
            _reference_count -= 1
            if not _reference_count:
                _active_limit.close()
