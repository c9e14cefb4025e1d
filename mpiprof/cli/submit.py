import json
import os
import shlex
from pathlib import Path
from typing import Any

import click

from mpiprof.cli.output import format_option, progress, site_options, warn

_NSYS_OPTIONS = (
    "trace", "sample", "capture", "delay", "duration", "gpu_metrics", "memory_usage", "page_faults", "graph_trace",
    "stats", "nsys_args",
)  # fmt: skip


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
@click.option("--time", metavar="TIME", help="Slurm's time limit, such as 30 (minutes) or 1:30:00.")
@click.option("--stdin", metavar="FILE", help="The program's standard input.")
@click.option(
    "--tool",
    default="auto",
    metavar="NAME",
    help="nsys, builtin (the recorder for mpi4py), none, or one of the site's. Default: nsys, or else builtin.",
)
@click.option("--profile-ranks", metavar="LIST", help="Put the tool only on these, such as 0,4-7.")
@click.option("--scheduler", type=click.Choice(["auto", "slurm", "local"]), default="auto", help="Default: the site's.")
@site_options
@click.option(
    "--output",
    "-o",
    type=click.Path(path_type=Path),
    default="reports",
    metavar="DIR",
    help="Where run folders go. Default: reports/.",
)
@click.option("--detach", is_flag=True, help="Return at once. See `status` and `cancel`.")
@click.option("--dry-run", is_flag=True, help="Print the script, and run nothing.")
@format_option
@click.option("--trace", metavar="LIST", help="nsys: what to trace. 'default' is cuda,nvtx,mpi,osrt.")
@click.option("--sample/--no-sample", default=None, help="nsys: sample the CPU, to name functions.")
@click.option("--capture", metavar="RANGE", help="nsys: only the first NVTX range of this name, or cudaProfilerApi.")
@click.option("--delay", type=click.IntRange(min=0), metavar="S", help="nsys: start after this many seconds.")
@click.option("--duration", type=click.IntRange(min=0), metavar="S", help="nsys: collect for this many seconds.")
@click.option("--gpu-metrics/--no-gpu-metrics", default=None, help="nsys: sample the GPUs' counters.")
@click.option("--memory-usage/--no-memory-usage", default=None, help="nsys: track the GPU's memory. Costly.")
@click.option("--page-faults/--no-page-faults", default=None, help="nsys: those of unified memory. Costly.")
@click.option("--graph-trace", type=click.Choice(["node", "graph"]), help="nsys: CUDA graphs by kernel, or whole.")
@click.option("--stats/--no-stats", default=None, help="nsys: also write its own statistics for each rank.")
@click.option("--nsys-arg", "nsys_args", multiple=True, metavar="ARG", help="Passed to nsys profile. Repeat for more.")
@click.option("--postpone-export", is_flag=True, help="Export nsys's reports in the merge, not in the allocation.")
@click.pass_context
def submit(context: click.Context, /, output_format: str, postpone_export: bool, detach: bool, **options: Any) -> None:
    """Run a job with a profiler on every rank, and print the merged result.

    \b
    mpiprof submit jacobi --ranks 4 -- --slow-rank 2 --delay-ms 20
    mpiprof submit --ranks 4 -- ./app input.dat

    JOB is a file in jobs/, and ARGS go to its program. With no JOB, ARGS are the whole command.
    """
    from mpiprof.cli.waiting import short, wait_and_report
    from mpiprof.launch.script import render_script
    from mpiprof.workflows import submit as workflow

    options["nsys_args"] = list(options["nsys_args"]) or None
    profile = {name: value for name in _NSYS_OPTIONS if (value := options.pop(name)) is not None}
    plan, environment = workflow.prepare(
        workflow.Options(export_on_node=not postpone_export, profile=profile, **options), warn
    )
    if options["dry_run"]:
        click.echo(os.fsencode(render_script(plan)), nl=False)
        return
    folder = workflow.start(plan, environment)
    if not detach:
        progress(f"Run folder: {short(folder.path)}")
        context.exit(wait_and_report(folder, output_format, cancel_on_interrupt=True))
    started = {"schema": 1, "folder": str(folder.path), "slurm_job": folder.job_facts().slurm_job}
    click.echo(json.dumps(started, indent=2) if output_format == "json" else short(folder.path))
    progress(f"Submitted. To follow it: mpiprof status --wait {shlex.quote(short(folder.path))}")
