"""Run on several ranks by test_jacobi.py, and with JACOBI_TEST_DEVICE=gpu by test_gpu.py."""

import dataclasses
import os
import tracemalloc

import numpy as np
import pytest
from mpi4py import MPI
from options import KERNELS, UsageError
from verify import verify

pytestmark = pytest.mark.mpi
WORLD = MPI.COMM_WORLD
ON_GPU = os.environ.get("JACOBI_TEST_DEVICE") == "gpu"


def reference(grid, iterations):
    """The inner rows in double precision, with no MPI and none of the solver's code."""
    grid, norms = grid.astype(np.float64), []
    for _ in range(iterations):
        inner = (np.roll(grid, 1, 0)[:, 1:-1] + np.roll(grid, -1, 0)[:, 1:-1] + grid[:, 2:] + grid[:, :-2]) / 4
        norms.append(np.linalg.norm(inner - grid[:, 1:-1]))
        grid[:, 1:-1] = inner
    return grid, np.array(norms)


def solve(solver):
    norms = {}
    return solver.solve(norms.__setitem__), norms


def put(solver, band, values):
    if ON_GPU:
        import cupy

        solver.device.wait(solver.device.stream)
        band[...] = cupy.asarray(values, np.float32)
        cupy.cuda.runtime.deviceSynchronize()
    else:
        band[...] = values


def assert_solves(solver, start):
    result, norms = solve(solver)
    grid = np.vstack(WORLD.allgather(solver.device.to_host(solver.old[1:-1])))
    expected_grid, expected_norms = reference(start, result.iterations)
    assert grid.dtype == np.float32
    np.testing.assert_allclose(grid, expected_grid, atol=1e-6)
    np.testing.assert_allclose(list(norms.values()), expected_norms[list(norms)], rtol=1e-4, atol=1e-6)


def assert_solves_from_random_values(solver):
    """From zero, most points stay zero for long, and a wrong index or a stale halo would not show."""
    start = np.random.default_rng(1).random((solver.options.ny - 2, solver.options.nx), np.float32)
    first, last = solver.starts[WORLD.rank : WORLD.rank + 2]
    band = start.take(range(first - 2, last), axis=0, mode="wrap")
    put(solver, solver.old, band)
    band[:, 1:-1] = np.nan  # so that a point which is never written shows
    put(solver, solver.new, band)
    assert_solves(solver, start)


@pytest.mark.parametrize(
    ("nx", "ny", "more"), [(32, 32, ""), (17, 6, ""), (3, 41, ""), (45, 30, "--slow-rank 0 --skew 3")]
)
def test_every_point_and_norm_is_that_of_the_whole_grid(make_solver, nx, ny, more):
    start = np.zeros((ny - 2, nx))
    start[:, 0] = start[:, -1] = np.sin(2 * np.pi * np.arange(1, ny - 1) / (ny - 1))
    assert_solves(make_solver(f"-nx {nx} -ny {ny} -niter 12 {more}"), start)


@pytest.mark.parametrize("size", ["-nx 1031 -ny 203 -nccheck 4", f"-nx 33 -ny {WORLD.size + 3}"], ids=["odd", "thin"])
def test_every_exchange(make_solver, exchange, size):
    assert_solves_from_random_values(make_solver(f"{size} -niter 10 --exchange {exchange}"))


@pytest.mark.parametrize("kernel", KERNELS if ON_GPU else KERNELS[:1])
def test_every_kernel_at_the_edges_of_its_tiles(make_solver, kernel):
    for nx, ny in [(3, 9), (4, 10), (5, 11), (6, 12), (31, 35), (129, 67), (1024, 18), (1025, 19), (2050, 7)]:
        assert_solves_from_random_values(make_solver(f"-nx {nx} -ny {ny} -niter 3 --kernel {kernel}"))


def test_more_rows_than_one_cuda_grid_holds(make_solver):
    assert_solves_from_random_values(make_solver("-nx 5 -ny 600001 -niter 2"))


@pytest.mark.parametrize("fault", ["host-stall", *["blocking-transfer", "tiny-kernels"] * ON_GPU])
def test_a_timeline_fault_changes_no_value(make_solver, fault):
    assert_solves_from_random_values(make_solver(f"-nx 70 -ny 203 -niter 3 --fault {fault}"))


def test_the_first_norm_at_8192_rows(make_solver):
    assert solve(make_solver("-nx 64 -ny 8192 -niter 1"))[0].norm == pytest.approx(22.62604, rel=2e-4)


@pytest.mark.parametrize("variant", ["auto", "staged", "mpi-overlap"])
def test_it_stops_once_it_has_converged(make_solver, variant):
    solver = make_solver(f"-nx 3 -ny 8 -niter 5000 --exchange {variant}")
    result, norms = solve(solver)
    assert list(norms) == list(range(result.iterations)) and result.iterations < 5000
    converged = result.iterations - 1 - solver.lag
    assert norms[converged] <= 1e-8 < norms[converged - 1]
    assert verify(solver, result).error is None


@pytest.mark.parametrize("variant", ["staged", "mpi-overlap"])
def test_nccheck_thins_the_norms_but_keeps_the_printed_ones(make_solver, variant):
    assert list(solve(make_solver(f"-nx 32 -ny 32 -niter 101 -nccheck 40 --exchange {variant}"))[1]) == [0, 40, 80, 100]


@pytest.mark.parametrize(("value", "printed"), [(np.nan, "nan"), (1e-30, "1e-30")])
def test_verify_finds_one_wrong_point_in_the_last_row(make_solver, monkeypatch, value, printed):
    monkeypatch.setattr("verify._POINTS_AT_A_TIME", 150)
    solver = make_solver("-nx 41 -ny 30 -niter 5")
    result, _ = solve(solver)
    assert verify(solver, result).error is None
    if WORLD.rank == WORLD.size - 1:
        put(solver, solver.old[-2, 20:21], [value])
    expected = f"row 28, column 20 (rank {WORLD.size - 1}) is {printed}, but 0.0 on one rank"
    assert verify(solver, result).error == expected


@pytest.mark.parametrize("factor", [1.001, np.nan])
def test_verify_finds_a_wrong_norm(make_solver, factor):
    solver = make_solver("-nx 41 -ny 30 -niter 5")
    result, _ = solve(solver)
    assert "the last norm" in verify(solver, dataclasses.replace(result, norm=result.norm * factor)).error


if not ON_GPU:

    def test_an_mpi_that_is_not_cuda_aware_gets_no_device_pointer(make_solver, device, monkeypatch):
        monkeypatch.setattr("exchanges.mpi_is_cuda_aware", lambda: False)
        monkeypatch.setattr(device, "is_gpu", True)
        with pytest.raises(UsageError, match="Use --exchange staged"):
            make_solver("--exchange mpi")
        solver = make_solver("-nx 33 -ny 29 -niter 9 --exchange mpi-overlap")
        assert (solver.exchange.name, solver.exchange.overlaps) == ("staged", True)
        assert_solves_from_random_values(solver)

    def test_numpy_allocates_nothing_in_the_loop(make_solver, exchange):
        solver = make_solver(f"-nx 8192 -ny 40 -niter 5 --exchange {exchange}")
        solve(solver)
        tracemalloc.start()
        solve(solver)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < solver.old[0].nbytes / 4  # Python's own small objects, and not even a row
