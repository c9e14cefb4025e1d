"""The command `mpiprof diff`."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mpiprof.cli.fail_on import check_conditions, fail_on_option, list_of_conditions
from mpiprof.cli.output import format_option, print_json, print_notes, progress, terminal, warn
from mpiprof.cli.tuning import tune_for_merging
from mpiprof.results.diff_gates import DIFF_RULES
from mpiprof.results.gates import Condition

if TYPE_CHECKING:
    from mpiprof.results.changes import ComparedRuns


@dataclass(frozen=True)
class _Options:
    """The command's parsed arguments. The decorators below say what each one means."""

    a: Path
    b: Path | None
    output_format: str
    region: str | None
    repeats: bool
    noise: float
    details: bool
    html: Path | None
    conditions: list[Condition["ComparedRuns"]]


def percent(text: str) -> float:
    """Return a percentage as a share. Click names this function in its error for text that is no number."""
    number = float(text.removesuffix("%"))
    if 0 < number < 1 and "%" not in text:
        warn(f"--noise {text} means {text}%. For a share, write {number:.0%}.")
    return number / 100


@click.command(epilog=list_of_conditions(DIFF_RULES))
@click.argument("a", default="reports", type=click.Path(path_type=Path))
@click.argument("b", required=False, type=click.Path(path_type=Path))
@format_option
@click.option("--region", metavar="NAME", help="Count only what happens inside this NVTX range, or inside main-loop.")
@click.option("--repeats", is_flag=True, help="A and B each hold three or more runs: compare their means.")
@click.option("--noise", type=percent, default="0", metavar="PERCENT", help="Count no change below this.")
@click.option("--details", is_flag=True, help="List all functions, ranges, kernels and operations.")
@click.option("--html", type=click.Path(path_type=Path), metavar="FILE", help="Write the comparison as a page.")
@fail_on_option(DIFF_RULES)
@click.pass_context
def diff(context: click.Context, /, **arguments: Any) -> None:
    """Say what changed from run A to run B, beyond the noise.

    Each is a folder or a pack, as for merge. Without B, the newest run in A is compared with the one of its job
    before it; A is reports/ by default.
    """
    tune_for_merging()
    from mpiprof.reports.text.diff_text import print_comparison
    from mpiprof.results.comparison import compared_runs_of
    from mpiprof.workflows.diff import diff as diff_runs
    from mpiprof.workflows.export import Targets, write_page

    options = _Options(**arguments)
    Targets(html=options.html).check()
    comparison = diff_runs(options.a, options.b, region=options.region, repeats=options.repeats, noise=options.noise)
    compared = compared_runs_of(comparison)
    if options.output_format == "json":
        print_json(comparison.to_dict())
        print_notes(compared.warnings, after_text=False)
    else:
        with terminal() as console:
            print_comparison(compared, console, options.details)
        # The text has opened with the doubt already.
        print_notes([warning for warning in compared.warnings if warning != compared.doubt], after_text=True)
    if options.html:
        write_page(comparison, options.html)
        progress(f"Wrote {options.html}. Open it in a browser.")
    context.exit(check_conditions(options.conditions, compared))
