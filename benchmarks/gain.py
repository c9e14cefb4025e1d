"""Predicted against measured gain, with real MPI and nsys: python -m benchmarks.gain [PAIRS]

Each pair is a traced run with a planted fault, and a traced run without it. The times are the program's own.
"""

import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.commands import ROOT, submit

PATTERNS = ("allreduce", "halo", "ring", "master", "rooted", "groups", "persistent")
RANKS, SLOW_RANK, EXTRA_MS, ITERATIONS, WORK_MS = 4, 2, 15, 40, 10


def run(program: Path, pattern: str, extra_ms: int) -> tuple[float, list[dict[str, Any]]]:
    arguments = (program, pattern, SLOW_RANK, extra_ms, ITERATIONS, WORK_MS)
    result, printed = submit(program.parent, "--tool=nsys", "-n", RANKS, "--", *arguments)
    return float(re.findall(r"world of \d+: (\S+) s", printed)[0]), result["causes"]


def main(pairs: int = 5) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        program = Path(scratch, "patterns")
        mpicc = Path(sys.executable).with_name("mpicc")
        subprocess.run([mpicc, "-O1", ROOT / "tests/programs/patterns.c", "-o", program], check=True)
        print("pattern     measured gain  predicted / measured: median (least to most)")
        for pattern in PATTERNS:
            gains, ratios = [], []
            for _ in range(pairs):
                (slow_s, causes), (fast_s, _) = (run(program, pattern, extra) for extra in (EXTRA_MS, 0))
                if not causes or causes[0]["ranks"] != [SLOW_RANK]:
                    raise SystemExit(f"{pattern}: the planted rank is not the top cause: {causes}")
                gains.append(slow_s - fast_s)
                ratios.append(causes[0]["predicted_gain_s"] / gains[-1])
            spread = f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
            print(f"{pattern:11} {statistics.median(gains):11.3f} s  {spread}", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
