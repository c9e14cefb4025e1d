"""Read a .ncu-rep, which only NVIDIA's own code can open: ncu, or the package `ncu-report`. Neither needs a GPU."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

from mpiprof.readers import UnreadableReport
from mpiprof.readers.converters import find_program, temporary_folder
from mpiprof.readers.ncu.table import read_csv
from mpiprof.run.ncu_export import EXPORT_ARGS
from mpiprof.trace.counters import Launch

MAGIC = b"NVR\0"


def find_ncu(recorded_with: str | None = None) -> str | None:
    """Return the ncu that MPIPROF_NCU names, or the one on PATH, or the one that made the run."""
    return find_program("ncu", "MPIPROF_NCU", recorded_with)


def read_report(path: Path, ncu: str | None) -> list[Launch]:
    """Have the report printed as CSV, and return its launches."""
    with temporary_folder() as folder:
        link = Path(folder, "report.ncu-rep")  # ncu insists on its suffix
        link.symlink_to(path.absolute())
        commands = _printing_commands(link, ncu)
        if not commands:
            raise UnreadableReport(
                "it has no CSV beside it, and nothing is found to open it: load ncu's module, name it in MPIPROF_NCU, "
                "or run `pip install ncu-report`"
            )
        table = Path(folder, "table.csv")
        for command in commands:
            with table.open("wb") as file:
                environment = os.environ | {"LC_ALL": "C"}
                done = subprocess.run(
                    command, stdin=subprocess.DEVNULL, stdout=file, stderr=subprocess.DEVNULL, env=environment
                )
            if done.returncode == 0:
                return read_csv(table)
    raise UnreadableReport("it is damaged, or from a newer ncu: `pip install --upgrade ncu-report` reads those")


def _printing_commands(report: Path, ncu: str | None) -> list[list[str]]:
    """Return the commands that can print the report here, in the order in which to try them."""
    commands = []
    if ncu:
        commands.append([ncu, "--import", str(report), *EXPORT_ARGS])
    if importlib.util.find_spec("ncu_report"):  # the package may be newer than that ncu
        commands.append([sys.executable, "-P", str(Path(__file__).with_name("print_report.py")), str(report)])
    return commands
