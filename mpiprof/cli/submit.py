import os
from pathlib import Path
from typing import Any

import click

from mpiprof.cli.output import format_option, print_result, progress, warn
from mpiprof.errors import MpiprofError


class _WithProgram(click.Command):
    """Click drops the `--`, but only it tells `submit app` (a job) from `submit -- app` (a program)."""

    def parse_args(self, context: click.Context, args: list[str]) -> list[str]:
        at = args.index("--") if "--" in args else len(args)
        try:
            rest = super().parse_args(context, args[:at])
        except click.UsageError as error:
            if isinstance(error, click.NoSuchOption) or "extra argument" in error.message:
                advice = "The program and its own arguments go after `--`."
                raise click.UsageError(f"{error.format_message()}\n{advice}", context) from None
            raise
        context.params["arguments"] = tuple(args[at + 1 :])
        return rest

    def collect_usage_pieces(self, context: click.Context) -> list[str]:
        return ["[JOB]", "[OPTIONS]", "[-- ARGS]"]


@click.command(cls=_WithProgram)
@click.argument("job", required=False)
@click.option("--ranks", "-n", type=click.IntRange(min=1), metavar="N", help="MPI ranks. Default: the job file's.")
@click.option("--nodes", "-N", type=click.IntRange(min=1), metavar="N", help="Nodes, under Slurm.")
@click.option(
    "--tool",
    type=click.Choice(["auto", "nsys", "builtin", "none"]),
    default="auto",
    help="Default: nsys, or where that is absent the built-in recorder for mpi4py.",
)
@click.option("--scheduler", type=click.Choice(["auto", "slurm", "local"]), default="auto", help="Default: the site's.")
@click.option("--site", metavar="NAME", help="A site in site.toml.")
@click.option(
    "--site-file",
    type=click.Path(path_type=Path),
    help="Default: ./site.toml, then ~/.config/mpiprof/site.toml.",
)
@click.option(
    "--output",
    "-o",
    type=click.Path(path_type=Path),
    default="reports",
    metavar="DIR",
    help="Where run folders go. Default: reports/.",
)
@click.option("--postpone-export", is_flag=True, help="Export nsys's reports in the merge, not in the allocation.")
@click.option("--dry-run", is_flag=True, help="Print the script, and run nothing.")
@format_option
@click.pass_context
def submit(context: click.Context, /, output_format: str, postpone_export: bool, **options: Any) -> None:
    """Run a job with a profiler on every rank, and print the merged result.

    \b
    mpiprof submit jacobi --ranks 4 -- --slow-rank 2 --delay-ms 20
    mpiprof submit --ranks 4 -- ./app input.dat

    JOB is a file in jobs/, and ARGS go to its program. With no JOB, ARGS are the whole command.
    """
    from mpiprof.launch.script import render_script
    from mpiprof.workflows import submit as workflow

    plan, environment = workflow.prepare(workflow.Options(export_on_node=not postpone_export, **options), warn)
    if options["dry_run"]:
        click.echo(os.fsencode(render_script(plan)), nl=False)
        return
    folder, job = workflow.start(plan, environment)
    progress(f"Run folder: {os.path.relpath(folder.path) if folder.path.is_relative_to(Path.cwd()) else folder.path}")
    finished = workflow.wait(folder, job, progress, lambda text: click.echo(text, nl=False, err=True))
    status, failure = workflow.outcome(folder, plan) if finished else (130, "The job was stopped.")
    if plan.tool != "none":
        from mpiprof.workflows.merge import LONE_WORLDS, merge

        try:
            result = merge(folder.path).to_dict()
        except MpiprofError as error:
            status, failure = status or 4, failure or str(error)
        else:
            workflow.keep_result(folder, result)
            progress("")
            print_result(result, output_format)
            status = status or (
                2 if LONE_WORLDS in (result["reason"] or "") else 4 if result["ranks"]["missing"] else 0
            )
    if failure:
        warn(failure, "Error")
    context.exit(status)
