"""Measure the time and memory of large merges, beside what they are compared with.

    python -m benchmarks.large_merges real FOLDER [RECIPE_PYTHON]    8 nsys reports, against nsys's export and recipes
    python -m benchmarks.large_merges generated FOLDER               1,024 ranks, and a tenth of the ranks or events
    python -m benchmarks.large_merges ranks FOLDER                   16,384 short ranks, and a tenth of them
    python -m benchmarks.large_merges mpi FOLDER [--ranks N]         the busiest of 8 ranks, against one process
    python -m benchmarks.large_merges help                           mpiprof --help, against an empty click program

FOLDER keeps the inputs for the next time.
With --against COMMIT, the first three also time that commit's merges in the same turns, and print the ratios.
RECIPE_PYTHON has the packages in nsys's python/packages/nsys_recipe/requirements/common.txt.
"""

import argparse
import json
import os
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.commands import ROOT
from benchmarks.generated import late_rank
from benchmarks.measuring import WORKING_TREE, Measurement, Version, measure, measure_in_turns, measure_versions
from mpiprof.run.cpus import allowed_cores


class RunSize(NamedTuple):
    """The size of a generated run."""

    ranks: int
    events: int  # of all ranks together


MERGE = (*WORKING_TREE.command, "merge", "--format=json")

REAL_RANKS = 8
REAL_ITERATIONS = 53_000  # for about five million events

FULL_SIZE = RunSize(1024, 50_000_000)
FEWER_EVENTS = RunSize(1024, 5_000_000)
FEWER_RANKS = RunSize(102, 5_000_000)

SHORT_RANK_COUNTS = (1638, 16_384)
EVENTS_PER_SHORT_RANK = 600

# These make a waiting rank of MPICH give up its core, since the ranks may outnumber the cores.
YIELD_WHILE_WAITING = {
    "MPIR_CVAR_CH4_PROGRESS_THROTTLE": "1",
    "MPIR_CVAR_CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT": "10",
}


def measure_merge(run: Path, version: Version, cache: Path | None = None) -> Measurement:
    """Merge a run. The cache is empty, unless `cache` names a folder, in which each version then has its own."""
    return measure(*version.command, "merge", "--format=json", run, cache=str(cache / version.name) if cache else None)


def nsys_folder() -> Path:
    """Return the folder that holds the nsys program, with its headers and recipes."""
    nsys = shutil.which("nsys")
    if nsys is None:
        raise SystemExit("This benchmark needs nsys on the PATH.")
    return Path(nsys).resolve().parent


def recorded_reports(folder: Path) -> Path:
    """Return a folder of real nsys reports of many_events.c. They are recorded the first time."""
    reports = folder / "reports"
    if (reports / f"r.{REAL_RANKS - 1}.nsys-rep").exists():
        return reports
    reports.mkdir(parents=True, exist_ok=True)
    headers = nsys_folder() / "nvtx/include"
    source = ROOT / "benchmarks/many_events.c"
    program = folder / "many_events"
    subprocess.run(["mpicc", "-O2", f"-I{headers}", source, "-o", program, "-ldl"], check=True)

    nsys = ["nsys", "profile", "-t", "mpi,nvtx", "--mpi-impl=mpich", "-s", "none", "--cpuctxsw=none"]
    report_name = f"{reports}/r.%q{{PMI_RANK}}"
    command = ["mpirun", "-n", str(REAL_RANKS), *nsys, "-o", report_name, program, str(REAL_ITERATIONS)]
    subprocess.run(command, check=True, env=os.environ | YIELD_WHILE_WAITING, stdout=subprocess.DEVNULL)
    return reports


def export_line(reports: Path, exports: Path) -> str:
    """Return a line of shell that exports every report with nsys alone, as many at a time as there are cores."""
    export = f"nsys export -t parquetdir -q true -f true -o {exports}/r.{{}}_pqtdir {reports}/r.{{}}.nsys-rep"
    return f"seq 0 {REAL_RANKS - 1} | xargs -P {allowed_cores()} -I {{}} {export}"


def measure_full_overlap(reports: Path, exports: Path) -> Measurement:
    """Export the reports while an earlier export of them is merged. No analysing while exporting can beat this."""
    merge = shlex.join([*MERGE, str(exports)])
    with tempfile.TemporaryDirectory() as other_exports:
        return measure("sh", "-c", f"{export_line(reports, Path(other_exports))} & {merge} && wait $!")


def measure_recipe(name: str, reports: Path, recipe_python: str) -> Measurement:
    """Run one of nsys's own recipes, which writes its result next to the folder of reports."""
    packages = nsys_folder() / "python/packages"
    options = ("--input", reports, "--output", reports.with_name(name), "--force-overwrite")
    return measure("env", f"PYTHONPATH={packages}", recipe_python, "-m", "nsys_recipe", name, *options)


def compare_with_nsys(folder: Path, recipe_python: str, other: Version | None, turns: int) -> None:
    """Set merges of real reports against nsys's export of them, and against two of its recipes."""
    folder = folder.absolute()
    reports = recorded_reports(folder)
    exports = folder / "exports"
    exports.mkdir(exist_ok=True)
    # The recipes get a copy, because in the warm-up turn they write their own exports beside the reports.
    reports_for_recipes = folder / "for-recipes"
    if not reports_for_recipes.exists():
        shutil.copytree(reports, reports_for_recipes)

    of_nsys = {
        "bare export": partial(measure, "sh", "-c", export_line(reports, exports)),
        "export and exported merge at once": partial(measure_full_overlap, reports, exports),
        "recipe mpi_sum, exported": partial(measure_recipe, "mpi_sum", reports_for_recipes, recipe_python),
        "recipe nvtx_sum, exported": partial(measure_recipe, "nvtx_sum", reports_for_recipes, recipe_python),
    }
    with tempfile.TemporaryDirectory() as cache:
        merges = {
            "merge from .nsys-rep": partial(measure_merge, reports),
            "merge, exported": partial(measure_merge, exports),
            "merge again": partial(measure_merge, reports, cache=Path(cache)),
        }
        medians = measure_versions(merges, other, turns, beside=of_nsys)
    bare_export, overlapped, mpi_recipe, nvtx_recipe = map(medians.get, of_nsys)
    from_reports, from_exports, again = map(medians.get, merges)

    # On crowded cores one recording may show a cause and the next none, and finding one takes longer.
    result = json.loads(measure(*MERGE, exports).output)
    print("causes found:", len(result["causes"]))
    print(f"from .nsys-rep: {from_reports.seconds / bare_export.seconds:.2f}x the bare export")
    print(f"with the whole merge beside the export: {overlapped.seconds / bare_export.seconds:.2f}x")
    time_ratio = from_exports.seconds / (mpi_recipe.seconds + nvtx_recipe.seconds)
    memory_ratio = from_exports.memory_mb / max(mpi_recipe.memory_mb, nvtx_recipe.memory_mb)
    print(f"exported: {time_ratio:.2f}x the time of both recipes, in {memory_ratio:.2f}x the memory of the larger")
    print(f"again: {again.seconds / from_reports.seconds:.2f}x the first merge")


def generated_run(folder: Path, size: RunSize) -> Path:
    """Return a folder of generated exports. The first time, a process of its own writes them, and frees its memory."""
    run = folder / f"{size.ranks}-ranks-{size.events}-events"
    if not run.exists():
        command = [sys.executable, "-m", "benchmarks.generated", run, str(size.ranks), str(size.events)]
        subprocess.run(command, check=True)
    return run


def read_into_system_cache(run: Path) -> None:
    """Read a run's files. The merges between two turns may evict them, and then only the first version would pay."""
    for path in run.rglob("*.parquet"):
        path.read_bytes()


def measure_checked_merge(run: Path, rank_count: int, version: Version) -> Measurement:
    """Merge a generated run, and end the benchmark unless the planted cause is the top one."""
    read_into_system_cache(run)
    measurement = measure_merge(run, version)
    cause = json.loads(measurement.output)["causes"][0]
    if cause["ranks"] != [late_rank(rank_count)] or cause["region"] != "compute":
        raise SystemExit(f"The planted cause is not found: {cause}")
    return measurement


def measure_generated(folder: Path, sizes: list[RunSize], other: Version | None, turns: int) -> list[float]:
    """Merge generated runs of these sizes, and return the seconds that the working tree takes for each."""
    tasks = {}
    for size in sizes:
        name = f"{size.ranks:,} ranks, {size.events:,} events"
        tasks[name] = partial(measure_checked_merge, generated_run(folder, size), size.ranks)
    # A whole warm-up turn would be long, so have the loops compiled on a small run.
    for version in filter(None, (WORKING_TREE, other)):
        measure_merge(generated_run(folder, FEWER_RANKS), version)
    medians = measure_versions(tasks, other, turns, warm_up_turns=0)
    return [medians[name].seconds for name in tasks]


def measure_growth(folder: Path, other: Version | None, turns: int) -> None:
    """Show how the time of a merge grows with the events, and with the ranks."""
    full, fewer_events, fewer_ranks = measure_generated(folder, [FULL_SIZE, FEWER_EVENTS, FEWER_RANKS], other, turns)
    print(f"ten times the events: {full / fewer_events:.1f}x; ten times the ranks: {full / fewer_ranks:.1f}x")


def measure_many_ranks(folder: Path, other: Version | None, turns: int) -> None:
    """Merge runs of many short ranks, so that whatever grows with the number of ranks stands out."""
    sizes = [RunSize(ranks, ranks * EVENTS_PER_SHORT_RANK) for ranks in SHORT_RANK_COUNTS]
    few, many = measure_generated(folder, sizes, other, turns)
    print(f"ten times the ranks: {many / few:.1f}x; for each report: {many / sizes[-1].ranks * 1e3:.1f} ms")


def measure_under_mpirun(folder: Path, ranks: int, turns: int) -> None:
    """Set the busiest process of a merge under mpirun against a merge in one process.

    The measures are processor seconds and memory, which do not depend on how many cores the ranks have.
    """
    run = generated_run(folder, FULL_SIZE)
    measure_merge(generated_run(folder, FEWER_RANKS), WORKING_TREE)  # which has the loops compiled
    ratios = [shared_against_alone(run, ranks) for _ in range(turns)]
    time_ratio, memory_ratio = map(statistics.median, zip(*ratios, strict=True))
    print(f"the median of {turns}: {time_ratio:.3f}x the time, {memory_ratio:.3f}x the memory")


def shared_against_alone(run: Path, ranks: int) -> tuple[float, float]:
    """Merge a run in both ways, and return the ratios of the busiest rank's processor time and memory."""
    alone = measure_merge(run, WORKING_TREE)
    print(f"{'alone':12}{alone.processor_s:6.1f} processor s {alone.memory_mb:6.0f} MB, in {alone.seconds:.1f} s")

    with tempfile.TemporaryDirectory() as usage:
        timed = f'exec /usr/bin/time --format="%U %S %M" --output={usage}/"${{PMI_RANK:-$PMIX_RANK}}" "$@"'
        settings = [f"{name}={value}" for name, value in YIELD_WHILE_WAITING.items()]
        shared = measure("env", *settings, "mpirun", "-n", ranks, "sh", "-c", timed, "sh", *MERGE, "--mpi", run)
        usages = [map(float, Path(usage, str(rank)).read_text().split()) for rank in range(ranks)]
    costs = [(user_s + system_s, memory_kb / 1024) for user_s, system_s, memory_kb in usages]
    for rank, (processor_s, memory_mb) in enumerate(costs):
        print(f"{f'rank {rank}':12}{processor_s:6.1f} processor s {memory_mb:6.0f} MB")
    most_s, most_mb = map(max, zip(*costs, strict=True))
    time_ratio = most_s / alone.processor_s
    memory_ratio = most_mb / alone.memory_mb
    print(f"the busiest: {time_ratio:.3f}x the time, {memory_ratio:.3f}x the memory")
    print(f"all ranks: {shared.processor_s / alone.processor_s:.2f}x the processor time, in {shared.seconds:.1f} s")
    print("the results are", "identical" if shared.output == alone.output else "DIFFERENT")
    return time_ratio, memory_ratio


def measure_start_up() -> None:
    """Set the time of `mpiprof --help` against that of a click program that does nothing."""
    mpiprof = Path(sys.executable).with_name("mpiprof")
    with tempfile.NamedTemporaryFile("w", suffix=".py") as empty_program:
        print("import click\nclick.command()(lambda: None)()", file=empty_program, flush=True)
        tasks = {
            "empty click program": lambda: measure(sys.executable, empty_program.name, "--help"),
            "mpiprof --help": lambda: measure(mpiprof, "--help"),
        }
        of_click, of_mpiprof = measure_in_turns(tasks, turns=100)
    print(f"{of_mpiprof.seconds / of_click.seconds:.2f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("benchmark", choices=["real", "generated", "ranks", "mpi", "help"])
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("recipe_python", nargs="?", default=sys.executable)
    parser.add_argument("--against", metavar="COMMIT", help="also time this commit")
    parser.add_argument("--turns", type=int, help="how often each merge is timed")
    parser.add_argument("--ranks", type=int, default=8, help="how many ranks share the merge under mpirun")
    options = parser.parse_args()
    if options.benchmark == "help":
        measure_start_up()
        return
    if options.folder is None:
        parser.error(f"'{options.benchmark}' needs a FOLDER for its inputs")
    other = Version.of_commit(options.against, options.folder) if options.against else None
    if options.benchmark == "real":
        compare_with_nsys(options.folder, options.recipe_python, other, options.turns or 5)
    elif options.benchmark == "generated":
        measure_growth(options.folder, other, options.turns or 3)
    elif options.benchmark == "ranks":
        measure_many_ranks(options.folder, other, options.turns or 1)
    else:
        measure_under_mpirun(options.folder, options.ranks, options.turns or 3)


if __name__ == "__main__":
    main()
