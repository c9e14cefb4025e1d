"""Between Arrow's integers and NumPy's, by their buffers: Arrow's own ways import pandas, which takes half a second."""

from typing import Any

import numpy as np
import pyarrow as pa

from mpiprof.trace.compiled import is_long
from mpiprof.trace.table import Array


def from_arrow(values: Any, null: int) -> Array:
    """As 64 bits with a sign."""
    if len(values) == 0:
        return np.zeros(0, np.int64)
    (valid, data), size, end = values.buffers(), values.type.bit_width // 8, values.offset + len(values)
    kind = "u" if pa.types.is_unsigned_integer(values.type) and size < 8 else "i"
    numbers = np.frombuffer(data, f"{kind}{size}", end)[values.offset :].astype(np.int64, copy=False)
    if values.null_count == 0:
        return numbers
    known = np.unpackbits(np.frombuffer(valid, np.uint8), count=end, bitorder="little")[values.offset :]
    return np.where(known.view(bool), numbers, null)


def labels(values: Array) -> Array:
    """Numbers from 0 that are equal where the 64-bit values are. By a hash table, and so in no order."""
    if not is_long(len(values) // 8):
        return np.unique(values, return_inverse=True)[1]
    column = pa.Array.from_buffers(pa.int64(), len(values), [None, pa.py_buffer(values)])
    return from_arrow(column.dictionary_encode().indices, -1)
