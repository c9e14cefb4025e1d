"""Hold spread columns against NumPy, on seeded random input: mpirun -n 3 python -m tests.helpers.spread_columns"""

import os

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from mpiprof.columnar import parallel, scratch, shares
from mpiprof.columnar.arrays import pick, shifted
from mpiprof.columnar.excerpts import Runs
from mpiprof.columnar.keeping import kept
from mpiprof.columnar.shared.spread_array import is_spread
from mpiprof.columnar.table import constant
from mpiprof.errors import MpiprofError
from mpiprof.ingest.over_mpi import shared_over_ranks

ROWS = 500


def spread(values, random):
    """Return a column in pieces of random lengths, with a constant piece and one on the leader, and its values."""
    pieces = np.split(values[:-10], np.sort(random.integers(len(values) - 10, size=6)))
    last_pieces = [values[-10:], constant(values[-1], 5, values.dtype)]
    column = scratch.joined([*parallel.on_workers(kept, pieces), *last_pieces], values.dtype)
    assert is_spread(column)
    return column, np.concatenate([*pieces, *last_pieces])


def check_reading(random):
    column, values = spread(np.sort(random.integers(-1, 60, ROWS)), random)
    rows = random.integers(-len(values), len(values), 200)
    first, stop = np.sort(random.integers(len(values) + 5, size=2))
    wanted = np.arange(-3, 63)
    readings = [
        lambda column: column[first:stop],
        lambda column: column[rows],
        lambda column: column[np.sort(abs(rows) // 2)],
        lambda column: column[values % 3 == 0],
        lambda column: column[-1],
        lambda column: pick(column, rows),
        lambda column: np.searchsorted(column, wanted),
        lambda column: np.searchsorted(column, wanted, "right"),
        lambda column: shifted(column, 7)[rows],
        lambda column: shifted(shifted(column, 7, least=20), 1)[rows],
        lambda column: shares.sorted_rows(column, descending=True)[:],
    ]
    for read in readings:
        with parallel.using(parallel.Workers(threads=1)):
            expected = read(values)
        assert_array_equal(read(column), expected)
    for on_worker in parallel.on_workers(lambda _: [read(column) for read in readings[:-1]], range(2)):
        for read, actual in zip(readings, on_worker, strict=False):
            assert_array_equal(actual, read(values))
    with pytest.raises(IndexError):
        column[np.array([0, len(values)])]
    assert_array_equal(column * 2, values * 2)


def check_writing(random):
    expected = np.zeros(ROWS)
    column = shares.filled(ROWS, 0, float)
    rows = random.permutation(ROWS)[:100]
    expected[rows] = rows
    parallel.for_each(lambda some: column.__setitem__(some, some), np.split(rows, 4))
    assert_array_equal(column[:], expected)

    runs = Runs.of(3, 40) | Runs.of(200, 300) | Runs.of(290, ROWS + 9)
    excerpt = runs.excerpt_of(column)
    excerpt += 1
    runs.write_back(excerpt, column)
    expected[np.r_[3:40, 200:ROWS]] += 1
    assert_array_equal(column[:], expected)

    zeros = runs.stored_zeros(ROWS, float)
    zeros[[3, 39, 200, ROWS - 1]] = 1
    assert np.concatenate(list(runs.rows_not_zero(zeros))).tolist() == [3, 39, 200, ROWS - 1]
    assert runs.holds(np.array([2, 3, 39, 40])).tolist() == [False, True, True, False]
    with pytest.raises(TypeError):  # this would change only a copy
        column += 1


def check_pieces_lie_end_to_end(random):
    """A worker's pieces count as one, and pieces that outgrow their room are still read rightly."""
    values = random.integers(1000, size=(12, 200_000))
    even = scratch.joined(parallel.on_workers(kept, values), np.int64)
    assert len(even._pieces) == shares.count()
    assert_array_equal(even[:], values.ravel())

    growing = [random.integers(1000, size=3**power) for power in range(13)]
    assert_array_equal(scratch.joined(parallel.on_workers(kept, growing), np.int64)[:], np.concatenate(growing))


def check_files_stay_few():
    """A report may hold hundreds of ranks, and a process may open only so many files."""

    def keep_many(_):
        files_before = len(os.listdir("/proc/self/fd"))
        columns = [kept(np.arange(600_000)) for _ in range(30)]
        assert columns[-1][-1] == 599_999
        return len(os.listdir("/proc/self/fd")) - files_before

    assert max(parallel.on_workers(keep_many, range(2))) < 15


def check_errors():
    def fail_at_3(item):
        if item == 3:
            raise MpiprofError("No room.", fix="Make some.")
        return item

    with pytest.raises(MpiprofError, match="No room") as raised:
        list(parallel.on_workers(fail_at_3, range(40)))
    assert "Make some." in str(raised.value)
    assert list(parallel.on_workers(fail_at_3, range(4, 44))) == list(range(4, 44))


if __name__ == "__main__":
    with shared_over_ranks(wanted=True) as is_leader:
        if is_leader:
            for seed in range(5):
                check_reading(np.random.default_rng(seed))
                check_writing(np.random.default_rng(seed))
            check_pieces_lie_end_to_end(np.random.default_rng(0))
            check_files_stay_few()
            check_errors()
            print("done")
