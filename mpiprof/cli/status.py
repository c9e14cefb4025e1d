import json
import sys
from pathlib import Path

import click

from mpiprof.cli.output import fitted, format_option, short


@click.command()
@click.argument("folder", required=False, default="reports", type=click.Path(path_type=Path), metavar="[DIR]")
@click.option("--run", metavar="NAME", help="Only this run.")
@click.option("--wait", is_flag=True, help="Follow the newest run to its end, and print its result as submit does.")
@format_option
@click.pass_context
def status(context: click.Context, /, folder: Path, run: str | None, wait: bool, output_format: str) -> None:
    """Say which runs are pending, running or ended, newest first.

    DIR is a run folder or holds some; it is reports/ by default.
    """
    from mpiprof.cli.waiting import wait_and_report
    from mpiprof.workflows.status import find_runs, summary_of

    folders = find_runs(folder, run)
    if wait:
        click.echo(f"Run folder: {short(folders[0].path)}", err=True)
        context.exit(wait_and_report(folders[0], output_format, cancel_on_interrupt=False))
    rows = [summary_of(found) for found in folders]
    if output_format == "json":
        click.echo(json.dumps({"schema": 1, "runs": rows}, indent=2))
        return
    width = max(len(row["name"]) for row in rows)
    lines = [f"{'run':{width}}  ranks  Slurm job  state"]
    for row in rows:
        more = row["reason"] or (f"exit status {row['exit_status']}" if row["state"] == "failed" else "")
        state = f"{row['state']} ({more})" if more else row["state"]
        lines.append(f"{row['name']:{width}}  {row['ranks'] or '-':>5}  {row['slurm_job'] or '-':>9}  {state}")
    if len(rows) == 1 and rows[0]["message"]:
        lines += ["", rows[0]["message"]]
    click.echo(fitted("\n".join(lines), sys.stdout))
