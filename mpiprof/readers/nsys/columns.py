"""The rows of an export's table, as NumPy arrays by the names of their columns."""

from collections.abc import Iterable, Sequence

import numpy as np

from mpiprof.columnar.table import Array, is_constant, repeated, take_rows

Columns = dict[str, Array]


def only_columns(columns: Columns, names: Iterable[str]) -> Columns:
    """Leave out the other columns, so that selecting or joining rows does not copy them."""
    return {name: columns[name] for name in names}


def rows_where(columns: Columns, selected: Array) -> Columns:
    """Return the rows that a mask or an array of row numbers selects."""
    return take_rows(columns, selected)


def concat_rows(*parts: Columns) -> Columns:
    """Return the rows of all parts, with the columns of the first."""
    filled = [part for part in parts if len(next(iter(part.values())))] or [parts[0]]
    return {name: concat_column([part[name] for part in filled]) for name in parts[0]}


def concat_column(pieces: Sequence[Array]) -> Array:
    """Join arrays like np.concatenate, but without a copy if there is only one, or if all hold one constant."""
    if len(pieces) == 1:
        return pieces[0]
    if all(is_constant(piece) and piece[0] == pieces[0][0] for piece in pieces):
        return repeated(pieces[0], sum(map(len, pieces)))
    return np.concatenate(pieces)
