"""Results go to standard output; progress and warnings go to standard error."""

import json
import re
import shutil
import sys
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

format_option = click.option(
    "--format", "output_format", type=click.Choice(["text", "json"]), default="text", show_default=True
)


def site_options(command: Callable[..., Any]) -> Callable[..., Any]:
    where = "Default: $MPIPROF_SITE_FILE, then ./site.toml, then ~/.config/mpiprof/site.toml."
    command = click.option("--site-file", type=click.Path(path_type=Path), help=where)(command)
    return click.option("--site", metavar="NAME", help="A site in site.toml. Default: $MPIPROF_SITE.")(command)


def _width() -> int:
    return max(min(shutil.get_terminal_size().columns, 80), 60)


def warn(message: str, label: str = "Note") -> None:
    message = re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", f"{label}: {message}" if label else message)
    if sys.stderr.isatty():  # in a log, one line is easier to search
        wrapper = textwrap.TextWrapper(_width(), subsequent_indent="  ", break_long_words=False, break_on_hyphens=False)
        message = "\n".join(map(wrapper.fill, message.split("\n")))
    click.echo(message, err=True)


def progress(message: str) -> None:
    warn(message, "")


def print_result(result: dict[str, Any], output_format: str, details: bool = False) -> None:
    notes = result["warnings"]
    if output_format == "json":
        click.echo(json.dumps(result, indent=2, allow_nan=False))
    else:
        from rich.console import Console

        from mpiprof.reports.text import print_report

        print_report(result, Console(width=_width(), highlight=False), details)
        notes = [note for note in notes if note != result["reason"]]
        if notes:
            click.echo(err=True)
    for note in notes:
        warn(note)
