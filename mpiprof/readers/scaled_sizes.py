"""Undo the scaling that nsys and Score-P apply to the size of a collective."""

import numpy as np

from mpiprof.columnar.table import Array

_ELEMENT_BYTES = 4  # nearly all buffers are a multiple of this


def unscaled(stored: Array, ranks: Array) -> tuple[Array, Array]:
    """Undo the scaling of an N-to-N collective's size, and say where the result is only a lower bound.

    The size is multiplied by the number of ranks, or by one less if the call is in place, and nothing says which:
    80 bytes on 4 ranks are stored as 320 or as 240. So try which factor divides the size into whole elements.
    """
    fits_in_place = (stored % np.maximum(_ELEMENT_BYTES * (ranks - 1), 1) == 0) & (stored > 0)
    fits_two_buffers = stored % (_ELEMENT_BYTES * ranks) == 0
    is_in_place = (stored % ranks != 0) | (fits_in_place & ~fits_two_buffers)
    factor = np.where(is_in_place, ranks - 1, ranks)
    return stored // np.maximum(factor, 1), fits_in_place & ~is_in_place
