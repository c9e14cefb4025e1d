"""A table as a dataclass of NumPy columns."""

import functools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Self, cast

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]


def column(dtype: type, default: float = -1) -> Any:
    """Declare a field of a Table. `Table.of` fills a column that it is not given with the default."""
    return field(metadata={"dtype": dtype, "default": default})


def constant(value: Any, rows: int, dtype: npt.DTypeLike) -> Array:
    """Return a read-only column with one value in all rows. It takes no memory, since its stride is 0."""
    if rows == 0:
        return np.empty(0, dtype)
    return np.ndarray(rows, dtype, np.array(value).astype(dtype).tobytes(), strides=(0,))


def repeated(values: Array, rows: int) -> Array:
    """Return a constant column that has the first of these values in all rows."""
    if values.dtype == object:
        return np.broadcast_to(values[:1], rows)
    return np.ndarray(rows, values.dtype, values[:1].tobytes(), strides=(0,))  # several times as quick


def is_constant(values: Array) -> bool:
    """Return whether a column is stored as one value. This does not look at the values of an ordinary array."""
    return values.strides == (0,) and len(values) > 0


def has_one_value(values: Array) -> bool:
    """Return whether a column has rows, and the same value in all of them, however it is stored."""
    if len(values) == 0:
        return False
    return is_constant(values) or bool(values[0] == values[-1] and values.min() == values.max())


def constant_if_uniform(values: Array) -> Array:
    """Return a constant column if all rows have one value, and otherwise the column itself."""
    return repeated(values, len(values)) if has_one_value(values) else values


def _typed(value: Any, rows: int, dtype: npt.DTypeLike) -> Array:
    """Convert an array or a scalar to a column of this type. A scalar gives a constant column."""
    values = value if hasattr(value, "strides") else np.asarray(value)  # a SpreadArray stays where it is
    if values.ndim == 0:
        return constant(value, rows, dtype)
    if is_constant(values):
        return values if values.dtype == dtype else constant(values[0], len(values), dtype)
    return values.astype(dtype, copy=False)


def take_rows(columns: dict[str, Array], rows: Array | slice) -> dict[str, Array]:
    """Select rows by a slice, a mask or row numbers. A slice, or a mask of neighbouring rows, makes no copy."""
    if isinstance(rows, slice):
        return {name: values[rows] for name, values in columns.items()}
    if rows.dtype == bool:
        rows = np.flatnonzero(rows)
        if len(rows) and rows[-1] - rows[0] + 1 == len(rows):
            return take_rows(columns, slice(rows[0], rows[-1] + 1))
    if len(rows) == 0:
        return take_rows(columns, slice(0))
    rows = rows.astype(np.intp, copy=False)
    return {
        name: repeated(values, len(rows)) if is_constant(values) else values.take(rows)
        for name, values in columns.items()
    }


@dataclass(frozen=True)
class Table:
    """The base of tables. A subclass is a frozen dataclass, and declares each of its fields with `column`.

    Indexing a table selects rows. Tables share their columns, so nothing may write into a column.
    """

    @classmethod
    def of(cls, **columns: Any) -> Self:
        """Make a table from arrays and scalars. A column that is left out gets its default. `of()` has no rows."""
        if not columns:
            return _empty(cast(Hashable, cls))
        rows = max((len(value) for value in columns.values() if np.ndim(value)), default=0)
        typed = {}
        for item in fields(cls):
            typed[item.name] = _typed(columns.pop(item.name, item.metadata["default"]), rows, item.metadata["dtype"])
        if columns:
            raise TypeError(f"{cls.__name__} has no column {next(iter(columns))}")
        return cls(**typed)

    @classmethod
    def concat(cls, tables: Sequence[Self]) -> Self:
        """Return the rows of all tables, in memory. `scratch.stacked` is for long ones."""
        tables = [table for table in tables if len(table)]
        if len(tables) < 2:
            return tables[0] if tables else cls.of()
        names = [item.name for item in fields(cls)]
        return cls(**{name: np.concatenate([getattr(table, name) for table in tables]) for name in names})

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def __getitem__(self, rows: Array | slice) -> Self:
        return type(self)(**take_rows(vars(self), rows))

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle a constant column as its one value, so that it stays constant."""
        columns = {name: values[0] if is_constant(values) else values for name, values in vars(self).items()}
        return _unpickled, (type(self), len(self), columns)

    def but(self, **columns: Any) -> Self:
        """Return this table with some columns replaced by arrays or scalars."""
        typed = {name: _typed(value, len(self), getattr(self, name).dtype) for name, value in columns.items()}
        return type(self)(**vars(self) | typed)


def _unpickled(kind: type[Table], rows: int, columns: dict[str, Any]) -> Table:
    return kind(**{name: _typed(value, rows, value.dtype) for name, value in columns.items()})


@functools.cache
def _empty(kind: Any) -> Any:
    return kind(**{item.name: np.empty(0, item.metadata["dtype"]) for item in fields(kind)})
