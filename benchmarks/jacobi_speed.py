"""Time a whole Jacobi iteration on one GPU against a device copy of the same array.

python benchmarks/jacobi_speed.py [--variants] [SOLVER FLAGS]

A sweep reads and writes each point once, as a copy does, so the copy is its floor.
Exits with 1 if the first line's ratio is above the limit.
"""

import argparse
import statistics
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "examples/jacobi"))

import devices
import numpy as np
from mpi4py import MPI
from options import EXCHANGES, KERNELS, UsageError, complete, parse_options
from solver import Solver

LIMIT = 1.15
ROUNDS = 5
DEFAULTS = ["-nx", "16384", "-ny", "16384", "-niter", "100"]


def copy_seconds(solver: Solver, repeats: int = 50) -> float:
    """Back to back, so that the copy pays for no launch and no wait."""
    device, began = solver.device, time.perf_counter()
    for _ in range(repeats):
        device.copy(solver.new.base, solver.old.base, device.stream)
    device.wait(device.stream)
    return (time.perf_counter() - began) / repeats


def randomise(solver: Solver) -> None:
    """The solver's own grid is mostly zeros, which memory can move with less power."""
    rows = np.random.default_rng(0).random((257, solver.options.nx), np.float32)
    for y in range(len(solver.old)):
        solver.device.copy(solver.old[y], rows[y % len(rows)], solver.device.stream)
    solver.device.wait(solver.device.stream)


def measure(label: str, device: devices.Device, flags: list[str], random: bool = False) -> float:
    options = parse_options(flags)
    complete(options, 1, device.default_size)
    solver = Solver(MPI.COMM_SELF, device, options)
    if random:
        randomise(solver)
    copy_seconds(solver)
    copies, iterations = [], []
    for _ in range(ROUNDS):  # in turns, so that both meet the same clocks
        copies.append(copy_seconds(solver))
        result = solver.solve(lambda iteration, norm: None)
        iterations.append(result.seconds / result.iterations)
    solver.exchange.close()
    ratios = sorted(iteration / copy for iteration, copy in zip(iterations, copies, strict=True))
    copy, iteration, ratio = map(statistics.median, (copies, iterations, ratios))
    gigabytes = 2 * 4 * options.nx * options.ny / 1e9
    print(
        f"{label:24}{iteration * 1e3:8.3f}{gigabytes / iteration:7.0f}{copy * 1e3:9.3f}{gigabytes / copy:7.0f}"
        f"{ratio:8.3f} ({ratios[0]:.3f}-{ratios[-1]:.3f})",
        flush=True,
    )
    return ratio


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--variants", action="store_true", help="also time every exchange and slow kernel")
    arguments, flags = parser.parse_known_args()
    flags = [*DEFAULTS, *flags, "--device", "gpu"]
    options = parse_options(flags)
    device = devices.choose(options)
    print(f"{device.name}, {options.ny} x {options.nx} points, median and range of {ROUNDS} rounds")
    print(f"{'':20}{'iteration ms':>12}{'GB/s':>7}{'copy ms':>9}{'GB/s':>7}{'ratio':>8}")
    ratio = measure("solver", device, flags)
    measure("on random values", device, flags, random=True)
    if arguments.variants:
        variants = [["--exchange", name] for name in EXCHANGES] + [["--kernel", name] for name in KERNELS[1:]]
        for variant in variants:
            try:
                measure(" ".join(variant), device, [*flags, *variant, *["-niter", "20"] * ("--kernel" in variant)])
            except UsageError as error:
                print(error)
    print(f"An iteration takes {ratio:.3f} times a copy. The limit is {LIMIT}.")
    return int(ratio > LIMIT)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except UsageError as problem:
        print(f"jacobi_speed: error: {problem}", file=sys.stderr)
        sys.exit(2)
