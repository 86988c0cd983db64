"""The numba decorator for numerical kernels."""

import numba

# fastmath assumes finite values: a kernel that tests for NaN needs its own numba.njit flags.
compile_kernel = numba.njit(cache=True, fastmath=True, error_model="numpy", nogil=True)
