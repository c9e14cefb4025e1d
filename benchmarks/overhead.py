"""How much longer the Jacobi's solve takes when it is traced.

    python -m benchmarks.overhead TOOL RANKS PAIRS [JACOBI'S ARGUMENTS]

Each traced run has an untraced one beside it, before and after in turn. With the tool `none`, that shows the noise.
"""

import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks.commands import submit


def iteration_s(tool, ranks, arguments):
    with tempfile.TemporaryDirectory() as scratch:
        _, printed = submit(Path(scratch), "jacobi", "-n", ranks, f"--tool={tool}", "--", "-csv", *arguments)
    fields = next(line for line in printed.splitlines() if line.endswith(",,,")).split(",")
    return float(fields[7]) / int(fields[4])


def main(tool, ranks, pairs, *arguments):
    found = []
    for pair in range(int(pairs)):
        turn = -1 if pair % 2 else 1
        plain, traced = [iteration_s(name, ranks, arguments) for name in ("none", tool)[::turn]][::turn]
        found.append(traced / plain - 1)
        print(f"an iteration: {plain * 1e3:.3f} ms, and with {tool} {traced * 1e3:.3f} ms", flush=True)
    low, middle, high = statistics.quantiles(found, n=4)
    print(f"median {middle:+.1%}, quartiles {low:+.1%} to {high:+.1%}, all {min(found):+.1%} to {max(found):+.1%}")


if __name__ == "__main__":
    main(*sys.argv[1:])
