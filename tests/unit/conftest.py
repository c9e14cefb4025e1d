"""The fixtures of all unit tests."""

import pytest

from mpiprof.columnar import compiled, parallel


@pytest.fixture(autouse=True)
def compiled_loops(monkeypatch):
    """Use the compiled loops as a large run does. These runs are small, but so many that loading numba pays.

    The commands that tests start interpret the loops, and test_compiled_loops.py compares the two forms.
    """
    monkeypatch.setattr(compiled, "COMPILE_FROM_ROWS", compiled._COMPILE_FROM_ROWS_ONCE_LOADED)


@pytest.fixture(autouse=True)
def one_core():
    """Work in one thread unless a test chooses more, since other tests keep the other cores busy."""
    with parallel.on_cores(1):
        yield
