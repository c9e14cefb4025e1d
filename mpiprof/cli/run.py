"""mpiprof run"""

import gc
from pathlib import Path
from typing import Any

import click

from mpiprof.cli.debug_options import debug_options, take_debugging
from mpiprof.cli.job_options import WithProgram, mpi_option, output_option, postpone_option, tool_choice_options
from mpiprof.cli.output import short, site_options
from mpiprof.cli.tool_options import ncu_options, nsys_options, sanitizer_options, take_profile
from mpiprof.errors import ExitStatus


class _Prefix(WithProgram):
    usage_pieces = ("[OPTIONS]", "-- PROGRAM [ARGS]")


@click.command(cls=_Prefix)
@tool_choice_options
@site_options
@output_option
@mpi_option
@click.option("--ranks", "-n", type=click.IntRange(min=1), metavar="N", help="Only if the launcher does not tell.")
@click.option("--step-id", metavar="WORD", help="Tells launches apart. Only if the launcher does not.")
@debug_options
@nsys_options
@postpone_option
@ncu_options
@sanitizer_options
@click.option(
    "--drill",
    "drill_record",
    type=click.Path(path_type=Path, exists=True, dir_okay=False),
    metavar="FILE",
    help="ncu: end the job once the launches that `mpiprof drill` has listed here are measured.",
)
@click.pass_context
def run(context: click.Context, /, postpone_export: bool, arguments: tuple[str, ...], **options: Any) -> None:
    """Profile one rank. Put this in front of the program, in a launch line of your own.

    \b
    srun mpiprof run -- ./app input.dat
    mpirun -n 4 mpiprof run --tool builtin -- ./app < in > out
    mpiprof merge

    The program keeps its input, output, signals and exit status. All ranks of a launch share one run folder.
    """
    gc.disable()  # this process is about to be replaced, and collecting would slow the imports
    from mpiprof.run.claims import GivenUp
    from mpiprof.workflows.prefix import become_rank
    from mpiprof.workflows.prefix_rank import PrefixOptions

    own = {name: options.pop(name) for name in ("output", "site", "site_file", "ranks", "step_id", "drill_record")}
    profile = take_profile(options)
    debugging = take_debugging(options)
    others = {"export_on_node": not postpone_export, "profile": profile, "debugging": debugging, **options}
    try:
        become_rank(PrefixOptions(arguments, others=others, **own), _announce)
    except GivenUp:
        context.exit(ExitStatus.WRONG_USAGE)
    finally:
        gc.enable()


def _announce(folder: Path, tool: str, has_notes: bool) -> None:
    notes = " Its job.log has notes." if has_notes else ""
    click.echo(f"mpiprof: this run goes to {short(folder)}, with the tool {tool}.{notes}", err=True)
