"""Large arrays, which the system pages in anew at every call."""

import sys

import numpy as np
from numba import types

from pmde._jit import allocating

_LINUX = sys.platform == "linux"
_madvise = types.ExternalFunction("madvise", types.intc(types.intp, types.intp, types.intc))


@allocating
def paged(array: np.ndarray) -> np.ndarray:
    """An array that is yet to be written, in huge pages if it is large: they are far cheaper."""
    if _LINUX and array.nbytes > 2**23:
        _madvise((np.int64(array.ctypes.data) + 4095) & -4096, array.nbytes - 4096, 14)
    return array
