"""The command `mpiprof scaling`."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mpiprof.cli.output import format_option, print_json, print_notes, progress, short, terminal
from mpiprof.cli.tuning import tune_for_merging

if TYPE_CHECKING:
    from mpiprof.results.study import Study


@dataclass(frozen=True)
class _Options:
    """The command's parsed arguments. The decorators below say what each one means."""

    paths: tuple[Path, ...]
    output_format: str
    region: str | None
    per_step: bool
    weak: bool | None
    details: bool
    html: Path | None


@click.command()
@click.argument("paths", nargs=-1, type=click.Path(path_type=Path), metavar="[DIR...]")
@format_option
@click.option("--region", metavar="NAME", help="Count only what happens inside this NVTX range, or inside main-loop.")
@click.option("--per-step", is_flag=True, help="Compare one step of the main loop, and not the whole run.")
@click.option("--weak/--strong", default=None, help="Whether the problem grows with the ranks, or stays the same.")
@click.option("--details", is_flag=True, help="List all that loses time.")
@click.option("--html", type=click.Path(path_type=Path), metavar="FILE", help="Write the study with charts, as a page.")
def scaling(**arguments: Any) -> None:
    """Say how runs at several sizes scale, and what stops them.

    Each DIR is a run or a pack, or holds some; it is reports/ by default. Of a folder of runs, the newest study is
    taken. To make one: mpiprof submit --ranks 1,2,4 -- ./app
    """
    tune_for_merging()
    from mpiprof.workflows.export import Targets, write_page
    from mpiprof.workflows.scaling import scaling as study_runs

    options = _Options(**arguments)
    Targets(html=options.html).check()
    paths = options.paths or [Path("reports")]
    study = study_runs(paths, region=options.region, per_step=options.per_step, weak=options.weak)
    print_study(study, options.output_format, options.details)
    if options.html:
        write_page(study, options.html)
        progress(f"Wrote {options.html}. Open it in a browser.")


def print_study(study: "Study", output_format: str, details: bool = False) -> None:
    """Print a study with its warnings."""
    from mpiprof.reports.text.scaling_text import print_scaling
    from mpiprof.results.study import scaled_runs_of

    if output_format == "json":
        print_json(study.to_dict())
    else:
        scaled = scaled_runs_of(study)
        runs = [replace(size, folder=short(Path(size.folder))) for size in scaled.runs]
        with terminal() as console:
            print_scaling(replace(scaled, runs=runs), console, details)
    print_notes(study.warnings, after_text=output_format == "text")
