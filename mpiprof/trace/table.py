"""A table as a dataclass of NumPy columns."""

from collections.abc import Sequence
from dataclasses import Field, dataclass, field, fields, replace
from typing import Any, Self

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]


def column(dtype: type, default: float = -1) -> Any:
    return field(metadata={"dtype": dtype, "default": default})


@dataclass(frozen=True)
class Table:
    @classmethod
    def of(cls, **columns: Any) -> Self:
        """A table from arrays and scalars. Columns left out get their default; with none it is empty."""
        rows = max((len(value) for value in columns.values() if np.ndim(value)), default=0)

        def filled(item: Field[Any]) -> Array:
            value = columns.pop(item.name, item.metadata["default"])
            dtype = item.metadata["dtype"]
            return np.asarray(value, dtype) if np.ndim(value) else np.full(rows, value, dtype)

        table = cls(**{item.name: filled(item) for item in fields(cls)})
        if columns:
            raise TypeError(f"{cls.__name__} has no column {next(iter(columns))}")
        return table

    @classmethod
    def concat(cls, tables: Sequence[Self]) -> Self:
        if not tables:
            return cls.of()
        return cls(**{f.name: np.concatenate([getattr(table, f.name) for table in tables]) for f in fields(cls)})

    def __len__(self) -> int:
        return len(getattr(self, fields(self)[0].name))

    def __getitem__(self, rows: Array | slice) -> Self:
        return type(self)(**{item.name: getattr(self, item.name)[rows] for item in fields(self)})

    def but(self, **columns: Any) -> Self:
        """The same table with some columns replaced, by arrays or scalars."""
        typed = {
            name: np.broadcast_to(value, len(self)).astype(getattr(self, name).dtype) for name, value in columns.items()
        }
        return replace(self, **typed)
