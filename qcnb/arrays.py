"""Type aliases for NumPy arrays."""

import numpy as np
from numpy.typing import NDArray

type FloatArray = NDArray[np.floating]
type ComplexArray = NDArray[np.complexfloating]
type IntArray = NDArray[np.integer]
type BoolArray = NDArray[np.bool_]
type IndexArray = NDArray[np.intp]
