"""How much longer the Jacobi's solve takes when it is traced: python -m benchmarks.overhead PAIRS [JACOBI'S ARGUMENTS]

Two ranks, so on 2 cores or more. Each traced run has an untraced one beside it, before and after in turn.
"""

import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks.commands import submit


def iteration_s(tool, arguments):
    with tempfile.TemporaryDirectory() as scratch:
        _, printed = submit(Path(scratch), "jacobi", "-n", 2, f"--tool={tool}", "--", "-csv", *arguments)
    fields = next(line for line in printed.splitlines() if line.endswith(",,,")).split(",")
    return float(fields[7]) / int(fields[4])


def main(pairs, *arguments):
    ratios, lengths = {tool: [] for tool in ("none", "builtin", "nsys")}, []
    for pair in range(int(pairs)):
        for tool, found in ratios.items():
            turn = -1 if pair % 2 else 1
            plain, traced = [iteration_s(name, arguments) for name in ("none", tool)[::turn]][::turn]
            found.append(traced / plain - 1)
            lengths.append(plain)
    print(f"an untraced iteration takes {statistics.median(lengths) * 1e3:.2f} ms")
    for tool, found in ratios.items():
        low, middle, high = statistics.quantiles(found, n=4)
        print(f"{tool:8}{middle:+.1%}, quartiles {low:+.1%} to {high:+.1%}, all {min(found):+.1%} to {max(found):+.1%}")


if __name__ == "__main__":
    main(*sys.argv[1:])
