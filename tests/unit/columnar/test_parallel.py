"""Work in threads."""

import itertools
import threading

import pytest

from mpiprof.columnar import parallel


def test_the_helper_works_meanwhile_with_the_chosen_cores():
    both_have_begun = threading.Barrier(2, timeout=30)

    def cores():
        both_have_begun.wait()
        return parallel.current().threads

    with parallel.on_cores(5), parallel.Helper() as helper:
        fetch = helper.begin(cores)
        assert (cores(), fetch()) == (5, 5)


def test_one_core_gets_no_second_thread():
    with parallel.on_cores(1), parallel.Helper() as helper:
        helper.begin(pytest.fail, "nobody has fetched this")
        assert helper.begin(threading.get_ident)() == threading.get_ident()


def test_work_that_the_helper_has_not_got_to_is_done_by_whoever_fetches_it():
    may_go_on = threading.Event()
    with parallel.on_cores(2), parallel.Helper() as helper:
        helper.begin(may_go_on.wait, 30)
        assert helper.begin(threading.get_ident)() == threading.get_ident()
        may_go_on.set()


def test_an_interrupt_ends_the_work_on_the_side():
    threads_before = set(threading.enumerate())

    def interrupted():
        with parallel.Helper() as helper:
            helper.begin(lambda: sum(parallel.in_threads(abs, itertools.count())))
            raise KeyboardInterrupt

    with parallel.on_cores(2), pytest.raises(KeyboardInterrupt):
        interrupted()
    assert set(threading.enumerate()) <= threads_before
