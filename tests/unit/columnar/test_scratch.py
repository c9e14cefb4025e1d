"""A column holds what was appended, wherever its pieces end and however the system takes the writes."""

import errno
import multiprocessing
import os

import numpy as np
import pytest

from mpiprof.columnar import parallel, scratch, scratch_files
from mpiprof.columnar.table import constant
from mpiprof.errors import MpiprofError


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(scratch_files, "SPILL_FROM_BYTES", 40_000)
    monkeypatch.setattr(scratch_files, "BLOCK_BYTES", 20_000)


def pieces_of(lengths):
    """Return plain, constant and strided pieces in turn, with another type than the column's."""
    makers = (
        lambda rows: constant(7, rows, np.int32),
        lambda rows: np.arange(rows) - rows,
        lambda rows: np.arange(2 * rows)[::2],
    )
    return [makers[place % 3](rows) for place, rows in enumerate(lengths)]


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("lengths", [[10, 20], [2500] * 4, [9000, 1], [4999, 1, 1, 0, 12_345, 3], [1] * 6000])
def test_a_column_has_its_pieces_in_order(lengths, threads):
    pieces = pieces_of(lengths)
    with parallel.on_cores(threads):
        assert np.array_equal(scratch.joined(pieces, np.int64), np.concatenate(pieces))


def test_a_write_that_the_system_cuts_short_is_completed(monkeypatch):
    monkeypatch.setattr(os, "pwritev", lambda file, buffers, offset: os.pwrite(file, bytes(buffers[0])[:13], offset))
    pieces = pieces_of([3000] * 5)
    assert np.array_equal(scratch.joined(pieces, np.int64), np.concatenate(pieces))


@pytest.mark.parametrize("threads", [1, 3])
def test_a_full_disk_is_named_whichever_thread_meets_it(monkeypatch, threads):
    def refuse(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "pwritev", refuse)
    with parallel.on_cores(threads), pytest.raises(MpiprofError, match="No space left on device"):
        scratch.joined(pieces_of([2500, 2500]), np.int64)


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")
def test_a_process_that_is_forked_after_a_merge_can_write_too():
    def write():
        with parallel.on_cores(2):
            scratch.joined(pieces_of([9000] * 6), np.int64)

    write()
    child = multiprocessing.get_context("fork").Process(target=write)
    child.start()
    child.join(30)
    child.kill()
    assert child.exitcode == 0
