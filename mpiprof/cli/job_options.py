"""The flags that `submit` and `run` share, apart from those of the tools and for debugging."""

from pathlib import Path

import click

from mpiprof.cli.tool_options import together
from mpiprof.config.mpi_families import MPI_FAMILIES


class WithProgram(click.Command):
    """A command that keeps everything after `--` apart, as its parameter `arguments`.

    Click would drop the `--`, but only the `--` tells `submit app` (a job) from `submit -- app` (a program).
    """

    usage_pieces: tuple[str, ...] = ("[JOB]", "[OPTIONS]", "[-- ARGS]")

    def parse_args(self, context: click.Context, args: list[str]) -> list[str]:
        separator = args.index("--") if "--" in args else len(args)
        try:
            rest = super().parse_args(context, args[:separator])
        except click.UsageError as error:
            if isinstance(error, click.NoSuchOption) or "extra argument" in error.message:
                advice = "The program and its own arguments go after `--`."
                message = error.format_message().replace(" (Did you", "\n(Did you")
                raise click.UsageError(f"{message}\n{advice}", context) from None
            raise
        context.params["arguments"] = tuple(args[separator + 1 :])
        return rest

    def collect_usage_pieces(self, context: click.Context) -> list[str]:
        return list(self.usage_pieces)


def _complete_tool(context: click.Context, _: click.Parameter, begun: str) -> list[str]:
    from mpiprof.launch.request import AUTO
    from mpiprof.launch.tools.choice import TOOLS

    names = [AUTO, *(tool.name for tool in TOOLS)]
    return [name for name in names if name.startswith(begun)]


tool_choice_options = together(
    click.option(
        "--tool",
        default="auto",
        metavar="NAME",
        shell_complete=_complete_tool,
        help="nsys, ncu, sanitizer, builtin (mpiprof's own recorder), none, or one of the site's. "
        "Default: nsys, or else builtin.",
    ),
    click.option("--profile-ranks", metavar="LIST", help="Put the tool only on these, such as 0,4-7."),
)
output_option = click.option(
    "--output",
    "-o",
    type=click.Path(path_type=Path),
    default="reports",
    metavar="DIR",
    help="Where run folders go. Default: reports/.",
)
mpi_option = click.option(
    "--mpi",
    type=click.Choice(MPI_FAMILIES, case_sensitive=False),
    help="The program's family of MPI. Only if mpiprof cannot find it.",
)
postpone_option = click.option(
    "--postpone-export", is_flag=True, help="Export nsys's reports in the merge, not in the allocation."
)
