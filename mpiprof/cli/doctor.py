import dataclasses
import json
import textwrap
from pathlib import Path

import click

from mpiprof.cli.output import format_option, progress, site_options

_COLOURS = {"ok": "green", "warning": "yellow", "failed": "red"}
_INDENT = " " * 25


@click.command()
@site_options
@click.option("--scheduler", type=click.Choice(["auto", "slurm", "local"]), default="auto", help="Default: the site's.")
@click.option("--compute-node", is_flag=True, help="Queue a two-rank job, and check where it runs.")
@click.option(
    "--output", "-o", type=click.Path(path_type=Path), default="reports", metavar="DIR", help="As for submit."
)
@format_option
@click.pass_context
def doctor(
    context: click.Context, /, site: str | None, site_file: Path | None, scheduler: str, compute_node: bool,
    output: Path, output_format: str,
) -> None:  # fmt: skip
    """Say what works on this site, and how to mend the rest.

    The exit status is 2 if a check has failed.
    """
    from mpiprof.workflows.doctor import examine

    checks = []
    for check in examine(site, site_file, scheduler, output, compute_node, progress):
        checks.append(check)
        if output_format == "text":
            text = "\n".join(_wrapped(part) for part in (check.detail, check.fix and f"Fix: {check.fix}") if part)
            result = click.style(f"{check.result:8}", fg=_COLOURS.get(check.result))
            click.echo(f"{result} {check.name:15} {text.lstrip()}")
    if output_format == "json":
        click.echo(json.dumps({"schema": 1, "checks": list(map(dataclasses.asdict, checks))}, indent=2))
    context.exit(2 if any(check.result == "failed" for check in checks) else 0)


def _wrapped(text: str) -> str:
    return textwrap.fill(
        text, 80, initial_indent=_INDENT, subsequent_indent=_INDENT, break_long_words=False, break_on_hyphens=False
    )
