"""Count how often diff tells a real code's fix from noise, on 2 ranks and two idle cores.

    python -m benchmarks.diff_pairs [--keep DIR] [--pairs N] [CODE...]

Each code runs N times with an uneven input, and N times with its fix. The fix should be called faster in each pair of
runs that followed each other, and two runs of one input should not be called changed. The default code is LAMMPS.
Runs that DIR already holds are not made again.
"""

import argparse
import itertools
import statistics
import tempfile
from pathlib import Path

import mpiprof
from benchmarks.diff_noise import verdict_of
from benchmarks.real_catalogue import CODES, Code
from benchmarks.real_codes import profile_pair, tally


def judge(code: Code, pair_count: int, folder: Path) -> None:
    """Run the pairs of one code, and print what diff says of them."""
    numbers = range(1, pair_count + 1)
    for number in numbers:
        if not (folder / f"{code.name}-fixed-{number}").exists():
            profile_pair(code, number, folder)
    uneven, fixed = (
        [mpiprof.merge(folder / f"{code.name}-{variant}-{number}/reports") for number in numbers]
        for variant in ("uneven", "fixed")
    )
    pairs = list(zip(uneven, fixed, strict=True))
    unchanged_pairs = [*itertools.combinations(uneven, 2), *itertools.combinations(fixed, 2)]
    steps = [mpiprof.diff(a, b).to_dict()["per_iteration"] for a, b in pairs]
    speed_up = statistics.median(a.elapsed_s / b.elapsed_s for a, b in pairs)

    print(f"{code.name}, fixed by {code.fix}: {speed_up:.2f}x as fast in the median pair")
    print("  the fix:", tally(verdict_of(a, b) for a, b in pairs))
    print("  steps:", tally(f"{step['a_count']} and {step['b_count']}" if step else "none" for step in steps))
    print("  unchanged:", tally(verdict_of(a, b) for a, b in unchanged_pairs))


def main() -> None:
    codes = {code.name: code for code in CODES}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the runs in this folder")
    parser.add_argument("--pairs", type=int, default=10, metavar="N")
    parser.add_argument("names", nargs="*", metavar="CODE", help=", ".join(codes))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.names or ["lammps"]:
            if name not in codes or not codes[name].is_installed():
                parser.error(f"{name} is none of the installed codes.")
            judge(codes[name], options.pairs, (options.keep or Path(scratch)).absolute())


if __name__ == "__main__":
    main()
