"""A bounded cache of reduced images, so that the checks and registration decode each only once."""

import multiprocessing
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable

from numpy.typing import NDArray

MAX_CACHE_BYTES = 100_000_000
"""About 340 X-rays at the size that registration uses."""
_MAX_ENTRY_BYTES = 2_000_000

type DecodedImage = tuple[NDArray, NDArray]
"""The pixels, and the width and height of one."""

_entries: OrderedDict[Hashable, DecodedImage] = OrderedDict()
_lock, _byte_count = threading.Lock(), 0


def load_cached(key: Hashable, decode_image: Callable[[], DecodedImage]) -> DecodedImage:
    """Return ``decode_image()``, or a copy of its recent result for the same `key`."""
    global _byte_count
    with _lock:
        if entry := _entries.get(key):
            _entries.move_to_end(key)
    if entry is None:
        entry = decode_image()
        # A worker process sees each image once, so a cache would only multiply the memory.
        if entry[0].nbytes > _MAX_ENTRY_BYTES or multiprocessing.parent_process():
            return entry
        with _lock:
            if _entries.setdefault(key, entry) is entry:
                _byte_count += entry[0].nbytes
            while _byte_count > MAX_CACHE_BYTES:
                _byte_count -= _entries.popitem(last=False)[1][0].nbytes
    return entry[0].copy(), entry[1].copy()
