"""Jacobi relaxation of the Laplace equation, on bands of rows that form a ring of MPI ranks.

    mpirun -n 4 python jacobi.py -nx 2048 -ny 2048 -niter 200

The side columns are fixed at sin(2 pi y / (ny - 1)); top and bottom are periodic.
"""

import argparse
import itertools
import math
import time
from collections.abc import Callable
from typing import Any

import mpi4py

mpi4py.rc.initialize = False  # main() does it, once the GPU is ready
mpi4py.rc.finalize = True

import devices
import numpy as np
import nvtx
from mpi4py import MPI

TOLERANCE = 1e-8


def split_rows(rows: int, size: int, slow_rank: int | None = None, skew: float = 1.0) -> list[int]:
    """Where each rank's band starts, and where the last ends. The slow rank's is `skew` times as high."""
    weights = [skew if rank == slow_rank else 1.0 for rank in range(size)]
    spare = rows - size  # every rank gets one row
    shares = itertools.accumulate(weights, initial=0.0)
    return [1 + rank + round(spare * share / sum(weights)) for rank, share in enumerate(shares)]


def initial_band(nx: int, ny: int, first: int, last: int) -> np.ndarray:
    """Rows first to last - 1 of the grid, between two halo rows."""
    band = np.zeros((last - first + 2, nx), np.float32)
    band[:, 0] = band[:, -1] = np.sin(2 * np.pi * np.arange(first - 1, last + 1) / (ny - 1))
    return band


def exchange_halos(comm: MPI.Comm, device: devices.Device, band: Any) -> None:
    above, below = (comm.rank - 1) % comm.size, (comm.rank + 1) % comm.size
    for row, dest, halo, source in ((1, above, -1, below), (-2, below, 0, above)):
        with device.buffers(band[row], band[halo]) as (send, receive):
            comm.Sendrecv(send, dest, 0, receive, source, 0)


def solve(
    comm: MPI.Comm,
    device: devices.Device,
    options: argparse.Namespace,
    report: Callable[[int, float], None],
) -> tuple[Any, int]:
    """This rank's band at the end, and the number of iterations."""
    edges = split_rows(options.ny - 2, comm.size, options.slow_rank, options.skew)
    start = initial_band(options.nx, options.ny, edges[comm.rank], edges[comm.rank + 1])
    old, new = device.array(start), device.array(start)
    delay_s = options.delay_ms / 1000 if comm.rank == options.slow_rank else 0
    squares = np.zeros(1)

    # Untimed: the first kernel launch and the first message set things up.
    device.relax(old, new, with_norm=True)
    exchange_halos(comm, device, new)
    comm.Barrier()

    iteration, norm = 0, math.inf
    with nvtx.annotate("solve"):
        while iteration < options.niter and norm > TOLERANCE:
            with nvtx.annotate("iteration"):
                with_norm = iteration % options.nccheck == 0 or iteration % 100 == 0
                with nvtx.annotate("compute"):
                    squares[0] = device.relax(old, new, with_norm)
                    if delay_s:
                        time.sleep(delay_s)
                with nvtx.annotate("halo"):
                    exchange_halos(comm, device, new)
                if with_norm:
                    with nvtx.annotate("norm"):
                        comm.Allreduce(MPI.IN_PLACE, squares)
                        norm = math.sqrt(squares[0])
                    report(iteration, norm)
                old, new = new, old
                iteration += 1
    return old, iteration


def parse_options(arguments: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("-nx", type=int, help="columns (default 512 on a CPU, 8192 on a GPU)")
    parser.add_argument("-ny", type=int, help="rows (default as for -nx)")
    parser.add_argument("-niter", type=int, default=101, help="the most iterations (default 101)")
    parser.add_argument("-nccheck", type=int, default=1, help="iterations between norms (default 1)")
    parser.add_argument("--device", choices=("auto", "cpu", "gpu"), default="auto")
    parser.add_argument("--slow-rank", type=int, metavar="R", help="the rank to slow down")
    parser.add_argument("--delay-ms", type=float, default=0, metavar="D", help="it sleeps in each compute")
    parser.add_argument("--skew", type=float, default=1, metavar="FACTOR", help="it gets more rows")
    options = parser.parse_args(arguments)
    planted = options.delay_ms != 0 or options.skew != 1
    if planted != (options.slow_rank is not None):
        parser.error("--slow-rank goes together with --delay-ms or --skew")
    if not (0 <= options.delay_ms < math.inf and 0 < options.skew < math.inf):
        parser.error("--delay-ms cannot be negative, and --skew must be above 0")
    if options.niter < 1 or options.nccheck < 1:
        parser.error("-niter and -nccheck must be at least 1")
    return options


def size_error(options: argparse.Namespace, ranks: int) -> str | None:
    if options.nx < 3 or options.ny - 2 < ranks:
        return f"{ranks} ranks need -nx of at least 3 and -ny of at least {ranks + 2}"
    if not 0 <= (options.slow_rank or 0) < ranks:
        return f"--slow-rank {options.slow_rank} is not one of the ranks 0 to {ranks - 1}"
    return None


def main() -> int:
    options = parse_options()
    # Before MPI_Init: CUDA-aware libraries want to know the GPU by then.
    device = devices.choose(options.device)
    MPI.Init()
    comm = MPI.COMM_WORLD
    how = device.connect()
    options.nx = device.default_size if options.nx is None else options.nx
    options.ny = device.default_size if options.ny is None else options.ny

    def say(text: str) -> None:
        if comm.rank == 0:
            print(text, flush=True)

    def report(iteration: int, norm: float) -> None:
        if iteration % 100 == 0:
            say(f"{iteration:5d}, {norm:.6f}")

    if error := size_error(options, comm.size):
        say(f"jacobi: error: {error}")
        return 2
    say(f"Jacobi on {options.ny} x {options.nx} points, {comm.size} ranks, {how}")
    began = time.perf_counter()
    _, iterations = solve(comm, device, options, report)
    say(f"{iterations} iterations in {time.perf_counter() - began:.3f} s")
    return 0


if __name__ == "__main__":
    raise SystemExit(main())
