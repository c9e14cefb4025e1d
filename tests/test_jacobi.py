import sys

import pytest

from tests.conftest import ROOT

JACOBI = ROOT / "examples/jacobi/jacobi.py"


def on_ranks(mpiprof, ranks, *command, status=0):
    """Through `submit`, which knows how to start more ranks than cores with any MPI."""
    return mpiprof("submit", "--tool", "none", "-n", ranks, "--", sys.executable, *command, status=status).stderr


@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_the_solver(mpiprof, ranks):
    printed = on_ranks(mpiprof, ranks, "-m", "pytest", "--with-mpi", "-pno:cacheprovider", ROOT / "tests/on_ranks")
    assert printed.count("7 passed") == ranks


def test_it_prints_the_norm_every_100_iterations(mpiprof):
    printed = on_ranks(mpiprof, 2, JACOBI, "-nx", "256", "-ny", "8192", "-niter", "101")
    norms = {int(line.split(",")[0]): float(line.split(",")[1]) for line in printed.splitlines() if line[:1] == " "}
    # In 100 iterations the boundary reaches only 100 columns, so these are the norms of 8192 x 8192.
    assert norms == pytest.approx({0: 22.62604, 100: 0.634943}, rel=2e-4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--slow-rank 2 --delay-ms 5", "not one of the ranks"),
        ("--delay-ms 5", "goes together"),
        ("-ny 3", "at least 4"),
    ],
)
def test_wrong_arguments(mpiprof, arguments, message):
    assert message in on_ranks(mpiprof, 2, JACOBI, *arguments.split(), status=2)
