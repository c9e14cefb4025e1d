"""mpiprof submit"""

import contextlib
import json
import os
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mpiprof.cli.debug_options import debug_options, take_debugging
from mpiprof.cli.job_options import WithProgram, mpi_option, output_option, postpone_option, tool_choice_options
from mpiprof.cli.output import format_option, progress, short, site_options, warn
from mpiprof.cli.scheduler_option import scheduler_option
from mpiprof.cli.study import counts, run_study, study_options, take_study
from mpiprof.cli.tool_options import ncu_options, nsys_options, sanitizer_options, take_profile

if TYPE_CHECKING:
    from mpiprof.run.folder import RunFolder
    from mpiprof.workflows.submit import Options


def _complete_job(context: click.Context, _: click.Parameter, begun: str) -> list[str]:
    from mpiprof.config.job import known_jobs

    return [name for name in known_jobs() if name.startswith(begun)]


@click.command(cls=WithProgram)
@click.argument("job", required=False, shell_complete=_complete_job)
@click.option(
    "--ranks",
    "-n",
    type=counts,
    metavar="N[,N...]",
    help="MPI ranks, or several sizes for a scaling study. Default: the job file's, or else the allocation's.",
)
@click.option("--nodes", "-N", type=counts, metavar="N[,N...]", help="Nodes, under Slurm.")
@study_options
@click.option("--time", metavar="TIME", help="Slurm's time limit, such as 30 (minutes), 2h or 1:30:00.")
@click.option("--stdin", metavar="FILE", help="The program's standard input. With -, all of mpiprof's own.")
@click.option("--keep-stdout", is_flag=True, help="Leave standard output to the program. The result goes to stderr.")
@tool_choice_options
@scheduler_option
@site_options
@output_option
@mpi_option
@click.option("--mpi-plugin", metavar="NAME", help="srun's --mpi, such as pmix or pmi2.")
@click.option("--detach", is_flag=True, help="Return at once. See `status` and `cancel`.")
@click.option("--dry-run", is_flag=True, help="Print the script, and run nothing.")
@format_option
@debug_options
@nsys_options
@postpone_option
@click.option(
    "--merge-in-job/--no-merge-in-job",
    default=None,
    help="Merge on the Slurm job's own nodes. Default: if that is clearly quicker.",
)
@ncu_options
@sanitizer_options
@click.pass_context
def submit(context: click.Context, /, output_format: str, postpone_export: bool, detach: bool, **options: Any) -> None:
    """Run a job with a profiler on every rank, and print the merged result.

    \b
    mpiprof submit jacobi --ranks 4 -- --slow-rank 2 --delay-ms 20
    mpiprof submit --ranks 4 -- ./app input.dat
    mpiprof submit --ranks 4 -- ./atmos : -n 1 ./ocean
    mpiprof submit --ranks 1,2,4,8 --weak -- ./app --cells '{ranks*1000}'

    JOB is a file in jobs/, and ARGS go to its program. With no JOB, ARGS are the whole command. In a study, ARGS
    may hold {ranks}, a multiple of it, or a value for each size: {each:100:126:159:200}.
    """
    from mpiprof.workflows.submit import Options

    profile = take_profile(options)
    debugging = take_debugging(options)
    study = take_study(options)
    submit_options = Options(
        export_on_node=not postpone_export, profile=profile, debugging=debugging, takes_own_input=True, **options
    )
    if study:
        context.exit(run_study(submit_options, study, output_format, detach))
    if detach and submit_options.keep_stdout:
        raise click.UsageError("--keep-stdout needs a `submit` that waits. Leave out --detach.")
    submit_and_report(context, submit_options, output_format, detach)


def submit_and_report(
    context: click.Context,
    options: "Options",
    output_format: str,
    detach: bool,
    directory: Path = Path(),
    on_start: Callable[["RunFolder"], None] = lambda _: None,
) -> None:
    """Submit a job from `directory`, call `on_start` with its run folder, and report on the job."""
    from mpiprof.cli.waiting import wait_and_report
    from mpiprof.launch.script import render_script
    from mpiprof.workflows import submit as workflow

    with contextlib.chdir(directory):
        plan, environment = workflow.prepare(options, warn)
        if options.dry_run:
            click.echo(os.fsencode(render_script(plan)), nl=False)
            return
        folder = workflow.start(plan, environment)
    on_start(folder)
    if detach:
        _print_submission(folder, output_format)
    else:
        progress(f"Run folder: {short(folder.path)}")
        with folder.awaited():
            status = wait_and_report(folder, output_format, cancel_on_interrupt=True, keep_stdout=options.keep_stdout)
        context.exit(status)


def _print_submission(folder: "RunFolder", output_format: str) -> None:
    if output_format == "json":
        submission = {"schema": 1, "folder": str(folder.path), "slurm_job": folder.job_facts().slurm_job}
        click.echo(json.dumps(submission, indent=2))
    else:
        click.echo(short(folder.path))
    progress(f"Submitted. To follow it: mpiprof status --wait {shlex.quote(short(folder.path))}")
