"""Run on several ranks by tests/test_jacobi.py: mpirun -n 3 pytest --with-mpi tests/on_ranks"""

import devices
import numpy as np
import pytest
from mpi4py import MPI

import jacobi

pytestmark = pytest.mark.mpi


def reference(nx, ny, iterations):
    """The whole grid in double precision, with no MPI and none of the solver's code."""
    grid = np.zeros((ny - 2, nx))
    grid[:, 0] = grid[:, -1] = np.sin(2 * np.pi * np.arange(1, ny - 1) / (ny - 1))
    norms = []
    for _ in range(iterations):
        inner = (np.roll(grid, 1, 0)[:, 1:-1] + np.roll(grid, -1, 0)[:, 1:-1] + grid[:, 2:] + grid[:, :-2]) / 4
        norms.append(np.linalg.norm(inner - grid[:, 1:-1]))
        grid[:, 1:-1] = inner
    return grid, norms


def solve(arguments):
    norms = {}
    device = devices.choose("auto")
    device.connect()
    band, iterations = jacobi.solve(MPI.COMM_WORLD, device, jacobi.parse_options(arguments.split()), norms.__setitem__)
    rows = band.get() if hasattr(band, "get") else band
    return np.vstack(MPI.COMM_WORLD.allgather(rows[1:-1])), norms, iterations


@pytest.mark.parametrize(
    ("nx", "ny", "more"), [(32, 32, ""), (17, 5, ""), (3, 41, ""), (45, 30, "--slow-rank 0 --skew 3")]
)
def test_every_point_and_norm_is_that_of_the_whole_grid(nx, ny, more):
    grid, norms, iterations = solve(f"-nx {nx} -ny {ny} -niter 12 {more}")
    expected_grid, expected_norms = reference(nx, ny, iterations)
    assert grid.dtype == np.float32
    np.testing.assert_allclose(grid, expected_grid, atol=1e-6)
    np.testing.assert_allclose(list(norms.values()), expected_norms, rtol=1e-4, atol=1e-6)


def test_the_first_norm_at_8192_rows():
    assert solve("-nx 64 -ny 8192 -niter 1")[1][0] == pytest.approx(22.62604, rel=2e-4)


def test_it_stops_once_it_has_converged():
    _, norms, iterations = solve("-nx 3 -ny 8 -niter 5000")
    assert iterations < 5000 and norms[iterations - 1] <= 1e-8 < norms[iterations - 2]


def test_nccheck_thins_the_norms_but_keeps_the_printed_ones():
    assert list(solve("-nx 32 -ny 32 -niter 101 -nccheck 40")[1]) == [0, 40, 80, 100]
