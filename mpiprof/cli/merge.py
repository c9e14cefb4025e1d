from pathlib import Path

import click

from mpiprof.cli.output import format_option, print_result


@click.command()
@click.argument("paths", nargs=-1, type=click.Path(path_type=Path), metavar="[DIR | FILE...]")
@format_option
@click.option("--region", metavar="NAME", help="Count only what happens inside this NVTX range.")
@click.option("--run", metavar="NAME", help="Which of several runs. Default: the newest.")
@click.option("--details", is_flag=True, help="Add all ranks, wait states, regions, kernels and the critical path.")
def merge(paths: tuple[Path, ...], output_format: str, region: str | None, run: str | None, details: bool) -> None:
    """Merge per-rank reports, and say who makes the others wait.

    Reads .nsys-rep files, their SQLite and Parquet exports, and the built-in recorder's files.
    DIR is reports/ by default.
    """
    from mpiprof.workflows.merge import merge as merge_reports

    result = merge_reports(paths or [Path("reports")], region=region, run=run)
    print_result(result.to_dict(), output_format, details)
