"""Run the Jacobi solver, and print its progress and times. The method is in solver.py.

mpirun -n 4 python jacobi.py -nx 2048 -ny 2048 -niter 200 --verify
"""

import argparse
import math
import sys
import time
from typing import Any

import mpi4py

mpi4py.rc.initialize = False  # main() does it, once the GPU is ready

import devices
from mpi4py import MPI
from options import UsageError, complete, parse_options
from solver import Result, Solver
from verify import Verdict, verify


def run(comm: MPI.Comm, device: devices.Device, options: argparse.Namespace) -> str | None:
    """Returns what is wrong with the result, if anything is."""

    def say(text: str) -> None:
        if comm.rank == 0 and not options.csv:
            print(text, flush=True)

    def report(iteration: int, norm: float) -> None:
        if iteration % 100 == 0:
            say(f"{iteration:5d}, {norm:.6f}")

    complete(options, comm.size, device.default_size)
    solver = Solver(comm, device, options)
    say(f"Jacobi on {options.ny} x {options.nx} points, {comm.size} rank{'s' * (comm.size > 1)}")
    say(f"{device.name}, {solver.exchange.description}{', overlapped' * solver.exchange.overlaps}")
    result = solver.solve(report)
    solver.exchange.close()
    say(f"{result.iterations} iterations in {result.seconds:.3f} s")

    verdict = verify(solver, result) if options.verify else None
    if verdict and verdict.error:
        return f"verification failed: {verdict.error}"
    if not math.isfinite(result.norm):
        return f"the norm is {result.norm} after {result.iterations} iterations"
    if verdict:
        speed_up = verdict.one_rank_seconds / result.seconds
        say(f"Verified: all {options.ny - 2} rows equal those of one rank, which took {verdict.one_rank_seconds:.3f} s")
        shared = " (ranks share a GPU, so expect no speed-up)" * verdict.shared_gpus
        say(f"Speed-up {speed_up:.2f}, efficiency {speed_up / comm.size:.1%}{shared}")
    if options.csv and comm.rank == 0:
        print(csv_line(solver, result, verdict), flush=True)
    return None


def csv_line(solver: Solver, result: Result, verdict: Verdict | None) -> str:
    options, ranks = solver.options, solver.comm.size
    exchange = solver.exchange.name + "-overlap" * solver.exchange.overlaps
    kernel = options.kernel if solver.device.is_gpu else "numpy"
    compared = ["", "", ""]
    if verdict:
        speed_up = verdict.one_rank_seconds / result.seconds
        compared = [f"{value:.6g}" for value in (verdict.one_rank_seconds, speed_up, speed_up / ranks)]
    size = (options.nx, options.ny, result.iterations, options.nccheck, ranks)
    return ",".join([exchange, kernel, *map(str, size), f"{result.seconds:.6g}", *compared])


def complain(message: object) -> None:
    sys.stderr.write(f"jacobi: error: {message}\n")  # in one piece, so that ranks' lines do not mix


def abort_on_exception() -> None:
    """Otherwise a rank that fails would wait in MPI_Finalize for ranks that wait for it."""
    show = sys.excepthook

    def show_and_abort(*exception: Any) -> None:
        if isinstance(exception[1], MemoryError):
            complain(f"out of memory: {exception[1]}. Lower -nx or -ny")
        else:
            show(*exception)
        sys.stderr.flush()
        time.sleep(0.5)  # an abort discards the output that the launcher has not passed on yet
        MPI.COMM_WORLD.Abort(1)

    sys.excepthook = show_and_abort


def main() -> int:
    options = parse_options()
    try:
        # Before MPI_Init: CUDA-aware libraries want to know the GPU by then.
        device = devices.choose(options)
    except UsageError as error:
        complain(error)
        return 2
    MPI.Init()
    abort_on_exception()
    try:
        problem, status = run(MPI.COMM_WORLD, device, options), 1
    except UsageError as error:  # on every rank alike
        problem, status = str(error), 2
    if problem and MPI.COMM_WORLD.rank == 0:
        complain(problem)
    MPI.Finalize()  # left to Python's exit, it would come after a clean-up that the profile shows as work
    return status if problem else 0


if __name__ == "__main__":
    raise SystemExit(main())
