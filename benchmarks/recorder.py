"""What the built-in recorder adds to a call: python -m benchmarks.recorder [PAIRS]

Each pair times the same loops on one rank, without the recorder and with it. A run's figure is its best turn.
"""

import json
import statistics
import sys
import tempfile
import timeit
from pathlib import Path

CALLS, REPEATS = 1000, 60


def time_calls() -> None:
    import numpy as np
    import nvtx
    from mpi4py import MPI

    world, out, into = MPI.COMM_WORLD, np.zeros(8), np.zeros(8)

    def annotated() -> None:
        with nvtx.annotate("region"):
            pass

    loops = {  # each with the number of calls that it makes
        "Barrier": (world.Barrier, 1),
        "Allreduce": (lambda: world.Allreduce(out, into), 1),
        "Sendrecv": (lambda: world.Sendrecv(out, 0, 0, into, 0, 0), 1),
        "Irecv, Isend, Waitall": (lambda: MPI.Request.Waitall([world.Irecv(into, 0), world.Isend(out, 0)]), 3),
        "sendrecv (pickle)": (lambda: world.sendrecv(1, 0), 1),
        "nvtx.annotate": (annotated, 1),
    }
    # In turns, so that each loop meets the machine's quiet moments.
    turns = [[timeit.timeit(loop, number=CALLS) / CALLS / n for loop, n in loops.values()] for _ in range(REPEATS)]
    print(json.dumps(dict(zip(loops, np.min(turns, axis=0).tolist(), strict=True))))


def main(pairs: int = 5) -> None:
    from benchmarks.commands import submit

    def run(tool: str) -> dict[str, float]:
        with tempfile.TemporaryDirectory() as scratch:
            _, printed = submit(Path(scratch), "-n", 1, f"--tool={tool}", "--", sys.executable, __file__, "rank")
        return json.loads(next(line for line in printed.splitlines() if line.startswith("{")))

    timings = [(run("none"), run("builtin")) for _ in range(pairs)]
    print("microseconds a call     plain  added, best  added, median")
    for name in timings[0][0]:
        plain, recorded = ([1e6 * pair[side][name] for pair in timings] for side in (0, 1))
        usual = statistics.median(recorded) - statistics.median(plain)
        print(f"{name:22} {min(plain):6.2f} {min(recorded) - min(plain):12.2f} {usual:14.2f}")


if __name__ == "__main__":
    time_calls() if sys.argv[1:] == ["rank"] else main(*map(int, sys.argv[1:]))
