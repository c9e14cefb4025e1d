"""Jacobi relaxation of the Laplace equation, on bands of rows that form a ring of MPI ranks.

The side columns are fixed at sin(2 pi y / (ny - 1)); top and bottom are periodic.
A band's first and last rows are halos: copies of its neighbours' edge rows.
"""

import argparse
import itertools
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import exchanges
import numpy as np
import nvtx
from devices import Device
from faults import Faults
from mpi4py import MPI

TOLERANCE = 1e-8


@dataclass(frozen=True)
class Result:
    iterations: int
    norm: float  # the last that was computed
    seconds: float


def split_rows(rows: int, size: int, slow_rank: int | None = None, skew: float = 1.0) -> list[int]:
    """Where each rank's band starts, and where the last ends. The slow rank's is `skew` times as high."""
    weights = [skew if rank == slow_rank else 1.0 for rank in range(size)]
    spare = rows - size  # every rank gets one row
    shares = itertools.accumulate(weights, initial=0.0)
    return [1 + rank + round(spare * (share / sum(weights))) for rank, share in enumerate(shares)]


class Solver:
    annotate: Any = nvtx.annotate

    def __init__(self, comm: MPI.Comm, device: Device, options: argparse.Namespace) -> None:
        self.comm, self.device, self.options = comm, device, options
        self.starts = split_rows(options.ny - 2, comm.size, options.slow_rank, options.skew)
        y = np.arange(self.starts[comm.rank] - 1, self.starts[comm.rank + 1] + 1)
        side = np.sin(2 * np.pi * y / (options.ny - 1)).astype(np.float32)
        self.old, self.new = device.band(side, options.nx), device.band(side, options.nx)
        self.exchange = exchanges.choose(options.exchange, comm, device, options.nx)
        self.faults = Faults(comm, device, options)
        self.relax = self.faults.spoil(device.sweep(options.kernel, self.old))
        self.squares = np.zeros(1)
        # To wait for a norm is to let the GPU run dry. So where the exchange does not do that
        # anyway, a norm is read one iteration late, when the next sweep is already queued.
        self.lag = int(self.exchange.overlaps or isinstance(self.exchange, exchanges.Copy))

    def compute(self, with_norm: bool) -> None:
        device, exchange, rows = self.device, self.exchange, range(1, len(self.old) - 1)
        if exchange.overlaps:
            # The edge rows go first, so that they travel while the interior is swept.
            device.order(device.stream, device.urgent)
            for edge in {rows[0], rows[-1]}:
                self.relax(self.old, self.new, range(edge, edge + 1), with_norm, device.urgent)
            exchange.post(self.new)
            rows = rows[1:-1]
        if rows:
            self.relax(self.old, self.new, rows, with_norm, device.stream)
        if exchange.on_host:
            device.wait(exchange.stream)

    def halo(self) -> None:
        self.exchange.swap(self.new)
        if self.exchange.overlaps:
            self.device.order(self.device.urgent, self.device.stream)

    def norm(self, own_squares: Callable[[], float]) -> float:
        with self.annotate("norm"):
            self.squares[0] = own_squares()
            self.comm.Allreduce(MPI.IN_PLACE, self.squares)
        return math.sqrt(self.squares[0])

    def solve(self, report: Callable[[int, float], None], tolerance: float = TOLERANCE) -> Result:
        """Leaves the solution in `old`. Calls `report` with each norm."""
        # Untimed: the first kernel launch and the first message set things up.
        self.compute(with_norm=True)
        self.halo()
        self.device.fetch_squares()()
        self.comm.Barrier()

        pending: dict[int, Callable[[], float]] = {}
        iteration, norm, began = 0, math.inf, time.perf_counter()
        with self.annotate("solve"):
            while iteration < self.options.niter and norm > tolerance:
                with self.annotate("iteration"):
                    with_norm = iteration % self.options.nccheck == 0 or iteration % 100 == 0
                    with self.annotate("compute"):
                        self.faults.delay()
                        self.compute(with_norm)
                    with self.annotate("halo"):
                        self.halo()
                    self.faults.strike(self.new)
                    if with_norm:
                        pending[iteration] = self.device.fetch_squares()
                    if (due := iteration - self.lag) in pending:
                        norm = self.norm(pending.pop(due))
                        report(due, norm)
                    self.old, self.new = self.new, self.old
                    iteration += 1
            for due, own_squares in pending.items():
                norm = self.norm(own_squares)
                report(due, norm)
            if not with_norm:  # otherwise the norm has waited for every stream and rank
                self.device.wait(self.device.stream)
                self.comm.Barrier()
        return Result(iteration, norm, time.perf_counter() - began)
