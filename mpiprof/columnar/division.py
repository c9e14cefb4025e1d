"""Sort the rows of a long table into parts, without bringing all of them to one process."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from mpiprof.columnar import parallel, scratch
from mpiprof.columnar.arrays import rows_in, run_starts, stable_order
from mpiprof.columnar.excerpts import end_to_end
from mpiprof.columnar.keeping import kept
from mpiprof.columnar.table import Array, Table, column

Item = TypeVar("Item")


@dataclass(frozen=True)
class _Runs(Table):
    """Where the rows of each part lie in a list of rows."""

    part: Array = column(np.int64)
    first: Array = column(np.int64)
    stop: Array = column(np.int64)


class Division:
    """Each chunk's rows are sorted by part, and stay where the chunk is. A part is collected when it is needed."""

    def __init__(self, sort_out: Callable[[Item], tuple[Array, Array]], chunks: Iterable[Item]) -> None:
        """`sort_out` returns some rows of a chunk, in order, and the number of each one's part."""

        def sorted_by_part(chunk: Item) -> tuple[Array, _Runs]:
            rows, part = sort_out(chunk)
            order = stable_order(part)
            part = part.take(order)
            edges = np.append(np.flatnonzero(run_starts(part)), len(part))
            runs = _Runs.of(part=part.take(edges[:-1]), first=edges[:-1], stop=edges[1:])
            return kept(rows.take(order).astype(np.int32)), runs

        all_rows = scratch.Column(np.int32)
        all_runs = []
        for rows, runs in parallel.on_workers(sorted_by_part, chunks):
            all_runs.append(runs.but(first=runs.first + len(all_rows), stop=runs.stop + len(all_rows)))
            all_rows.append(rows)
        runs = _Runs.concat(all_runs)
        self._rows = all_rows.finish()
        self._runs = runs[np.argsort(runs.part, kind="stable")]

    def parts(self) -> list[int]:
        """Return the numbers of the parts that have any rows, in order."""
        return np.unique(self._runs.part).tolist()

    def rows_of(self, part: int) -> Array:
        """Return a part's rows, in order."""
        runs = self._runs[rows_in(self._runs.part, slice(part, part + 1))]
        return end_to_end(self._rows, runs.first.tolist(), runs.stop.tolist()).astype(np.intp)
