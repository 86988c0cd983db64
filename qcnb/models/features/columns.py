"""Complex features as pairs of real columns, because scikit-learn rejects complex input."""

import numpy as np

from qcnb.arrays import ComplexArray, FloatArray
from qcnb.errors import InputError


def to_real_columns(values: ComplexArray) -> FloatArray:
    """Return each complex column as its real and its imaginary part, interleaved."""
    return np.ascontiguousarray(values).view(values.real.dtype)


def to_complex_columns(X: FloatArray) -> ComplexArray:
    """Invert `to_real_columns`."""
    if X.shape[1] == 0 or X.shape[1] % 2:
        raise InputError(
            f"X has {X.shape[1]} feature(s) besides any distances, but needs pairs of columns: "
            "a real and an imaginary part, or x and y. Check n_distances."
        )
    return X[:, 0::2] + 1j * X[:, 1::2]


def split_distances(X: np.ndarray, n_distances: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the leading columns of `X`, and its last `n_distances`."""
    boundary = X.shape[-1] - n_distances
    return X[..., :boundary], X[..., boundary:]
