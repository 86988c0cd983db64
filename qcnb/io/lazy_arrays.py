"""Lazily read xarray variables. This is the only module that uses xarray's internal API."""

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from xarray.backends import BackendArray
from xarray.backends.locks import SerializableLock
from xarray.core import indexing

from qcnb.errors import InputError


def is_lazy(variable: xr.Variable) -> bool:
    """Return whether `variable` has yet to be read from disk or computed."""
    return not variable._in_memory


def create_file_lock() -> SerializableLock:
    """Return a lock for one open file.

    With its default lock, xarray shares one handle for each path, and reads a replaced file.
    """
    return SerializableLock()


def join_parts(parts: list[xr.Variable], read_error_message: str) -> xr.Variable:
    """Wrap one stored variable, or a real and an imaginary part, as one lazy variable.

    A failed read raises `InputError` with `read_error_message`.
    """
    array = indexing.LazilyIndexedArray(_LazyComplexArray(parts, read_error_message))
    return xr.Variable(parts[0].dims, array, parts[0].attrs)


class _LazyComplexArray(BackendArray):
    """Reads only the indexed elements of its parts."""

    def __init__(self, parts: list[xr.Variable], read_error_message: str) -> None:
        self.parts, self.read_error_message, self.shape = parts, read_error_message, parts[0].shape
        self.dtype = parts[0].dtype if len(parts) == 1 else np.result_type(parts[0].dtype, 1j)

    def __getitem__(self, key: indexing.ExplicitIndexer) -> NDArray:
        support = indexing.IndexingSupport.OUTER_1VECTOR
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._read_values)

    def _read_values(self, key: tuple) -> NDArray:
        try:
            values = [part[key].values for part in self.parts]
        except (OSError, RuntimeError) as error:
            raise InputError(self.read_error_message) from error
        if len(values) == 1:
            return values[0]
        joined = np.empty(values[0].shape, self.dtype)
        joined.real, joined.imag = values
        return joined
