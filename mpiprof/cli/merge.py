"""The command `mpiprof merge`."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mpiprof.cli.fail_on import check_conditions, fail_on_option, list_of_conditions
from mpiprof.cli.output import format_option, print_merged, progress
from mpiprof.cli.tuning import tune_for_merging
from mpiprof.durations import parse_seconds
from mpiprof.errors import ExitStatus
from mpiprof.results.gates import Condition
from mpiprof.results.merge_gates import MERGE_RULES
from mpiprof.results.verdicts import SanitizerVerdict

if TYPE_CHECKING:
    from mpiprof.results.merged_run import MergedRun
    from mpiprof.results.result import Result

_FILE = click.Path(path_type=Path)
_FOLDER = click.Path(path_type=Path, file_okay=False)


def seconds(text: str) -> float:
    """Read a time such as 1.5, 200ms or 2m."""
    parsed = parse_seconds(text)
    if parsed is None:
        raise click.BadParameter(f"'{text}' is no time. Write seconds, or add a unit: 1.5, 200ms, 2m or 1h.")
    return parsed


@dataclass(frozen=True)
class _Options:
    """The command's parsed arguments. The decorators below say what each one means."""

    paths: tuple[Path, ...]
    output_format: str
    region: str | None
    from_s: float | None
    to_s: float | None
    run: str | None
    details: bool
    explain: bool
    html: Path | None
    perfetto: Path | None
    otf2: Path | None
    csv: Path | None
    parquet: Path | None
    flamegraph: Path | None
    jobs: int | None
    cache: bool
    mpi: bool | None
    conditions: list[Condition["MergedRun"]]


@click.command(epilog=list_of_conditions(MERGE_RULES))
@click.argument("paths", nargs=-1, type=click.Path(path_type=Path), metavar="[DIR | FILE...]")
@format_option
@click.option("--region", metavar="NAME", help="Count only what happens inside this NVTX range, or inside main-loop.")
@click.option(
    "--from", "from_s", type=seconds, metavar="TIME", help="Start this long after MPI_Init, such as 90s or 2m."
)
@click.option("--to", "to_s", type=seconds, metavar="TIME", help="Stop this long after MPI_Init.")
@click.option("--run", metavar="NAME", help="Which of several runs. Default: the newest.")
@click.option("--details", is_flag=True, help="Add all ranks, wait states, regions, the call tree and more.")
@click.option("--explain", is_flag=True, help="Add the ranks that were considered and not blamed, with the reasons.")
@click.option("--html", type=_FILE, metavar="FILE", help="Write the report with charts, as one page.")
@click.option("--perfetto", type=_FILE, metavar="FILE", help="Write all ranks as one trace for Perfetto.")
@click.option("--flamegraph", type=_FILE, metavar="FILE", help="Write the samples as flame graphs for speedscope.")
@click.option("--otf2", type=_FOLDER, metavar="DIR", help="Write all ranks as an OTF2 archive for Vampir.")
@click.option("--csv", type=_FOLDER, metavar="DIR", help="Write the result's tables as CSV.")
@click.option("--parquet", type=_FOLDER, metavar="DIR", help="Write the result's tables as Parquet.")
@click.option("-j", "--jobs", type=click.IntRange(1), metavar="N", help="Cores to use. Default: those allowed.")
@click.option("--cache/--no-cache", default=True, help="Keep the events and the analysis for later. On by default.")
@click.option("--mpi/--no-mpi", default=None, help="Share the work among ranks. On if srun or mpirun starts mpiprof.")
@fail_on_option(MERGE_RULES)
@click.pass_context
def merge(context: click.Context, /, **arguments: Any) -> None:
    """Merge per-rank reports, and say who makes the others wait.

    Reads .nsys-rep files, their SQLite and Parquet exports, the built-in recorder's files, packs, and the output of
    ncu and compute-sanitizer. DIR is reports/ by default.
    """
    tune_for_merging()
    from mpiprof.columnar.parallel import on_cores
    from mpiprof.ingest.over_mpi import shared_over_ranks
    from mpiprof.results.result import merged_run_of
    from mpiprof.workflows.merge import merge as merge_reports

    options = _Options(**arguments)
    with on_cores(options.jobs), shared_over_ranks(options.mpi) as is_leader:
        if not is_leader:  # under srun or mpirun, the other ranks have done their share of the work
            return
        write_exports = _checked_exports(options)
        paths = options.paths or [Path("reports")]
        result = merge_reports(
            paths,
            region=options.region,
            from_s=options.from_s,
            to_s=options.to_s,
            run=options.run,
            cache=options.cache,
        )
        print_merged(result, options.output_format, options.details, options.explain)
        write_exports(result)  # from events that the other ranks may hold

    merged = merged_run_of(result)
    status = check_conditions(options.conditions, merged)
    if merged.tools.sanitizer and merged.tools.sanitizer.verdict is SanitizerVerdict.ERRORS:
        status = ExitStatus.FINDINGS
    context.exit(status)


def _checked_exports(options: _Options) -> Callable[["Result"], None]:
    """Refuse exports that are bound to fail, and return a function that writes the exports."""
    paths = (options.html, options.perfetto, options.otf2, options.csv, options.parquet, options.flamegraph)
    if not any(paths):
        return lambda _: None  # importing the exports would take a tenth of a short merge
    from mpiprof.workflows.export import Targets, write_exports

    targets = Targets(*paths)
    targets.check()
    return lambda result: write_exports(result, targets, progress)
