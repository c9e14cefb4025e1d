"""The command `mpiprof pack`."""

from pathlib import Path

import click

from mpiprof.cli.output import progress, warn
from mpiprof.cli.tuning import tune_for_merging


@click.command()
@click.argument("paths", nargs=-1, type=click.Path(path_type=Path), metavar="[DIR | FILE...]")
@click.option("--run", metavar="NAME", help="Which of several runs. Default: the newest.")
@click.option("--output", "-o", type=click.Path(path_type=Path), metavar="FILE", help="Default: NAME.mpiprof.zip.")
@click.option("--source", is_flag=True, help="Add the program's source around each sampled line, for the HTML report.")
def pack(paths: tuple[Path, ...], run: str | None, output: Path | None, source: bool) -> None:
    """Make a small archive of a run, to send to a helpdesk.

    It merges to the same result, and holds no environment variables, command line or logs. DIR is reports/ by default.
    """
    tune_for_merging()
    from mpiprof.workflows.pack import pack_and_tell

    written = pack_and_tell(list(paths) or [Path("reports")], output, run, source, warn)
    click.echo(written)
    size_kb = max(written.stat().st_size / 1e3, 1)
    progress(
        f"It is {size_kb:,.0f} kB, and names your hosts, ranges, kernels and functions. "
        "It holds no environment variables. `mpiprof merge` reads it."
    )
