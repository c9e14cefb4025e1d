"""Is anybody blamed in an even Jacobi on 4 ranks? python -m benchmarks.even_runs TOOL RUNS [JACOBI'S ARGUMENTS]

Start it under `taskset -c 0,1` to have the ranks share 2 cores.
"""

import sys
import tempfile
from collections import Counter
from pathlib import Path

from benchmarks.commands import submit


def main(tool: str, runs: str, *arguments: str) -> None:
    answers: Counter[str] = Counter()
    for _ in range(int(runs)):
        with tempfile.TemporaryDirectory() as scratch:
            result, _ = submit(Path(scratch), "jacobi", "-n", 4, f"--tool={tool}", "--", "--device=cpu", *arguments)
        blamed = [f"{cause['ranks']} in {cause['region']}" for cause in result["causes"] + result["minor_causes"]]
        answers[f"{result['verdict']}, blaming {'; '.join(blamed) or 'nobody'}"] += 1
    for answer, count in answers.most_common():
        print(f"{count:3} x {answer}")


if __name__ == "__main__":
    main(*sys.argv[1:])
