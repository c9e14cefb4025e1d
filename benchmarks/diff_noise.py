"""Count how often diff tells a change from noise.

python -m benchmarks.diff_noise simulated CASES    simulated programs, each run again with and without its fault
python -m benchmarks.diff_noise real RUNS          four variants of the Jacobi example, each run RUNS times
"""

import argparse
import dataclasses
import itertools
import random
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import mpiprof
from benchmarks.commands import submit
from mpiprof.analysis.diff.comparison import compare_repeats
from mpiprof.analysis.diff.repeats import as_repeat
from mpiprof.results.merged_run import MergedRun
from tests.simulated_runs import result_of
from tests.simulation.cases import Case, random_case


class Variant(NamedTuple):
    """One way to run the Jacobi example."""

    ranks: int
    arguments: tuple[object, ...]


LARGE_GRID = ("-nx", 2048, "-ny", 2048, "-niter", 60)
VARIANTS = {
    "small": Variant(4, ()),
    "small, delayed": Variant(4, ("--slow-rank", 2, "--delay-ms", 20)),
    "large": Variant(2, LARGE_GRID),
    "large, skewed": Variant(2, (*LARGE_GRID, "--slow-rank", 1, "--skew", 6)),
}
FIXED_VARIANT_OF = {"small, delayed": "small", "large, skewed": "large"}

# --repeats is tried this often, each time with this many runs a side, drawn at random.
DRAWS = 200
RUNS_PER_SIDE = 5


def verdict_of(a: mpiprof.Result, b: mpiprof.Result) -> str:
    """Return the verdict of diff on two single runs, with "undecided" as a verdict of its own."""
    comparison = mpiprof.diff(a, b)
    return "undecided" if comparison.to_dict()["undecided"] else comparison.verdict


def simulated_result(case: Case, fixed: bool = False) -> mpiprof.Result:
    machine, _ = case.simulate(fixed)
    return result_of(machine.processes(case.per_host, case.clocks))


def gain_class(gain_share: float) -> str:
    if gain_share > 0.2:
        return "over 20%"
    if gain_share > 0.1:
        return "10-20%"
    return "under 10%"


def check_simulated_runs(case_count: int) -> None:
    """Compare each simulated program with a second run of itself, and with a run without its fault."""
    unchanged_verdicts: Counter[str] = Counter()
    verdicts_by_gain: dict[str, Counter[str]] = defaultdict(Counter)
    for seed in range(case_count):
        case = random_case(seed)
        with_other_noise = dataclasses.replace(case, seed=seed + case_count)
        before = simulated_result(case)
        unchanged_verdicts[verdict_of(before, simulated_result(with_other_noise))] += 1
        fixed = simulated_result(with_other_noise, fixed=True)
        gain_share = 1 - fixed.elapsed_s / before.elapsed_s
        verdicts_by_gain[gain_class(gain_share)][verdict_of(before, fixed)] += 1

    print("the same program twice:", dict(unchanged_verdicts))
    for gain, verdicts in sorted(verdicts_by_gain.items()):
        print(f"a fix that saves {gain}:", dict(verdicts))


def record(variant: Variant) -> mpiprof.Result:
    """Run the variant under the built-in recorder, and merge the run."""
    with tempfile.TemporaryDirectory() as scratch:
        submit(Path(scratch), "jacobi", "-n", variant.ranks, "--tool=builtin", "--", "--device=cpu", *variant.arguments)
        return mpiprof.merge(scratch)


def tally(
    pairs: Iterable[tuple[mpiprof.Result, mpiprof.Result]], draws: Iterable[tuple[list[MergedRun], list[MergedRun]]]
) -> str:
    """Count the verdicts on pairs of single runs, and on pairs of sets of repeats."""
    of_pairs = Counter(verdict_of(a, b) for a, b in pairs)
    of_repeats = Counter(compare_repeats(a, b).verdict.value for a, b in draws)
    return f"pairs {dict(of_pairs)}, repeats {dict(of_repeats)}"


def check_real_runs(run_count: int) -> None:
    """Compare each variant with itself, and each faulty variant with its fixed one."""
    if run_count < 2 * RUNS_PER_SIDE:
        raise SystemExit(f"RUNS must be at least {2 * RUNS_PER_SIDE}, to draw {RUNS_PER_SIDE} runs for each side.")
    results = defaultdict(list)
    for _ in range(run_count):  # the variants take turns, so that all meet the same load on the machine
        for name, variant in VARIANTS.items():
            results[name].append(record(variant))
    repeats = {name: [as_repeat(result) for result in runs] for name, runs in results.items()}
    sample = random.Random(0).sample

    for name, runs in results.items():
        both_sides = [sample(repeats[name], 2 * RUNS_PER_SIDE) for _ in range(DRAWS)]
        draws = [(drawn[:RUNS_PER_SIDE], drawn[RUNS_PER_SIDE:]) for drawn in both_sides]
        verdicts = tally(itertools.combinations(runs, 2), draws)
        lengths_s = [run.elapsed_s for run in runs]
        print(f"{name} twice, {min(lengths_s):.2f} to {max(lengths_s):.2f} s: {verdicts}")

    for faulty, fixed in FIXED_VARIANT_OF.items():
        draws = [(sample(repeats[faulty], RUNS_PER_SIDE), sample(repeats[fixed], RUNS_PER_SIDE)) for _ in range(DRAWS)]
        print(f"{faulty}, then fixed: {tally(itertools.product(results[faulty], results[fixed]), draws)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("kind", choices=["simulated", "real"])
    parser.add_argument("count", type=int, help="CASES or RUNS")
    options = parser.parse_args()
    if options.kind == "simulated":
        check_simulated_runs(options.count)
    else:
        check_real_runs(options.count)


if __name__ == "__main__":
    main()
