"""Work in threads."""

import itertools
import threading

import pytest

from mpiprof.columnar import parallel


def test_two_functions_run_at_once_with_the_chosen_cores():
    both_have_begun = threading.Barrier(2, timeout=30)

    def cores():
        both_have_begun.wait()
        return parallel.current().threads

    with parallel.on_cores(5):
        assert parallel.side_by_side(cores, cores) == (5, 5)


def test_one_core_gets_no_second_thread():
    with parallel.on_cores(1):
        assert set(parallel.side_by_side(threading.get_ident, threading.get_ident)) == {threading.get_ident()}


def test_an_interrupt_ends_the_work_on_the_side():
    threads_before = set(threading.enumerate())

    def interrupted():
        raise KeyboardInterrupt

    with parallel.on_cores(2), pytest.raises(KeyboardInterrupt):
        parallel.side_by_side(interrupted, lambda: sum(parallel.in_threads(abs, itertools.count())))
    assert set(threading.enumerate()) <= threads_before
