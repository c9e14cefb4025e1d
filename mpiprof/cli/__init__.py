"""The command line. Heavy modules are imported inside the commands, so that --help is instant."""

import functools
import importlib
import logging
import os
from collections.abc import Iterator, Mapping
from typing import Any

import click

from mpiprof.cli.counter import Counter
from mpiprof.cli.output import warn
from mpiprof.errors import ExitStatus, MpiprofError
from mpiprof.progress import listener, noticer
from mpiprof.version import __version__

# Each command, with its line in --help. It is the function of its name, in the module of its name.
_COMMANDS = {
    "attach": "Open a debugger on one rank of a running job.",
    "cancel": "Stop a run, and keep its reports.",
    "collect": "Start or stop collecting, while the job runs on.",
    "completion": "Print the script that makes Tab complete commands and options.",
    "cores": "Read a run's core dumps, and say where each rank failed.",
    "diff": "Say what changed from run A to run B, beyond the noise.",
    "doctor": "Say what works on this site, and how to mend the rest.",
    "drill": "Run a job again, with ncu on its longest kernels.",
    "merge": "Merge per-rank reports, and say who makes the others wait.",
    "pack": "Make a small archive of a run, to send to a helpdesk.",
    "run": "Profile one rank, inside a launch line of your own.",
    "scaling": "Say how runs at several sizes scale, and what stops them.",
    "stacks": "Say where each rank is, and whether the job is stuck.",
    "status": "Say which runs are pending, running or ended, newest first.",
    "submit": "Run a job with a profiler on every rank, and merge.",
}


class _DebugLines(logging.Handler):
    """Prints log records on standard error, in the same way as notes and errors."""

    def emit(self, record: logging.LogRecord) -> None:
        warn(self.format(record), "Debug")


def _show_debug_lines(context: click.Context, _: click.Parameter, verbose: bool) -> None:
    """Print mpiprof's debug lines until the command ends. The libraries' lines, such as numba's, stay hidden."""
    logger = logging.getLogger("mpiprof")
    is_already_on = any(isinstance(handler, _DebugLines) for handler in logger.handlers)
    if not verbose or is_already_on or context.resilient_parsing:
        return
    handler = _DebugLines()
    earlier_level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG)

    @context.find_root().call_on_close
    def stop() -> None:
        logger.removeHandler(handler)
        logger.setLevel(earlier_level)


_verbose_option = click.option(
    "-v",
    "--verbose",
    is_flag=True,
    expose_value=False,
    callback=_show_debug_lines,
    help="Say on standard error what mpiprof decides, and why.",
)


class _CommandsOnDemand(Mapping[str, click.Command]):
    """Imports a command when it is first needed, so that `run` does not pay for the others."""

    def __getitem__(self, name: str) -> click.Command:
        if name not in _COMMANDS:
            raise KeyError(name)
        return _load_command(name)

    def __iter__(self) -> Iterator[str]:
        return iter(_COMMANDS)

    def __len__(self) -> int:
        return len(_COMMANDS)


@functools.cache
def _load_command(name: str) -> click.Command:
    command = getattr(importlib.import_module(f"mpiprof.cli.{name}"), name)
    command.short_help = _COMMANDS[name]
    return _verbose_option(command)  # so -v may stand after the command's name as well as before it


class _Commands(click.Group):
    """Runs a command with its progress shown, and prints the errors that a user can mend without a traceback."""

    def format_commands(self, context: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(_COMMANDS.items())

    def invoke(self, context: click.Context) -> Any:
        # A program that calls `main` gets its own settings back afterwards.
        context.call_on_close(functools.partial(listener.reset, listener.set(Counter())))
        context.call_on_close(functools.partial(noticer.reset, noticer.set(warn)))
        try:
            return super().invoke(context)
        except MpiprofError as error:
            warn(str(error), "Error")
            context.exit(ExitStatus.WRONG_USAGE)
        except KeyboardInterrupt:
            click.echo(err=True)
            context.exit(ExitStatus.INTERRUPTED)
        except MemoryError:
            warn("Out of memory. For a merge, lower --jobs, raise `ulimit -v`, or use a compute node.", "Error")
            context.exit(ExitStatus.WRONG_USAGE)


@click.group(
    cls=_Commands,
    name="mpiprof",
    commands=_CommandsOnDemand(),
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="mpiprof")
@_verbose_option
def main() -> None:
    """Profile every rank of an MPI job, and find the one that makes the others wait.

    \b
    Try:  mpiprof submit jacobi --ranks 4 -- --slow-rank 2 --delay-ms 20
    In a job script of your own:  srun mpiprof run -- ./app
    """
    if os.environ.get("NO_COLOR"):
        click.get_current_context().color = False
