"""Compare a solve with that of one rank, which has the tuned kernel, no messages and no planted fault."""

import contextlib
import math
from dataclasses import dataclass

import numpy as np
import nvtx
from mpi4py import MPI
from options import parse_options
from solver import Result, Solver

_POINTS_AT_A_TIME = 1 << 22
_NORM_TOLERANCE = 1e-4  # the order of its sum depends on the bands


@dataclass(frozen=True)
class Verdict:
    error: str | None
    one_rank_seconds: float
    shared_gpus: bool


def verify(solver: Solver, result: Result) -> Verdict:
    """Only rank 0 solves again: if all did, those that share a GPU or a core would inflate the speed-up."""
    comm, device = solver.comm, solver.device
    with nvtx.annotate("verify"):
        shared = len(set(comm.allgather(device.place))) < comm.size
        if comm.rank == 0:
            return comm.bcast(Verdict(*_compare(solver, result), shared))
        for rows in _pieces(solver, comm.rank):
            comm.Send(_own_rows(solver, rows), 0)
        return comm.bcast(None)


def _compare(solver: Solver, result: Result) -> tuple[str | None, float]:
    comm, device, options = solver.comm, solver.device, solver.options
    size = f"-nx {options.nx} -ny {options.ny} -niter {result.iterations} -nccheck {options.nccheck}"
    alone = Solver(MPI.COMM_SELF, device, parse_options(size.split()))
    # Under the usual ranges, a profile would show rank 0 with twice the others' `compute`.
    alone.annotate = contextlib.nullcontext
    with nvtx.annotate("one-rank solve"):
        expected = alone.solve(lambda iteration, norm: None, tolerance=-1)
    errors = []
    for rank in range(comm.size):
        for rows in _pieces(solver, rank):
            wanted = _own_rows(alone, rows)
            found = _own_rows(solver, rows) if rank == 0 else np.empty_like(wanted)
            if rank > 0:
                comm.Recv(found, rank)
            # Every sweep adds in the same order, so not a bit may differ. NaN is unequal even to itself.
            wrong = found != wanted
            if wrong.any():
                y, x = divmod(int(wrong.argmax()), options.nx)
                errors.append(
                    f"row {rows[y]}, column {x} (rank {rank}) is {found[y, x]!s}, but {wanted[y, x]!s} on one rank"
                )
    if not math.isclose(result.norm, expected.norm, rel_tol=_NORM_TOLERANCE, abs_tol=1e-15):
        errors.append(f"the last norm is {result.norm:.7g}, but {expected.norm:.7g} on one rank")
    return errors[0] if errors else None, expected.seconds


def _pieces(solver: Solver, rank: int) -> list[range]:
    rows, step = range(*solver.starts[rank : rank + 2]), max(_POINTS_AT_A_TIME // solver.options.nx, 1)
    return [rows[start : start + step] for start in range(0, len(rows), step)]


def _own_rows(solver: Solver, rows: range) -> np.ndarray:
    halo = solver.starts[solver.comm.rank] - 1
    return solver.device.to_host(solver.old[rows.start - halo : rows.stop - halo])
