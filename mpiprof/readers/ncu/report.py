"""A .ncu-rep, which only NVIDIA's own code can open. Neither way takes a GPU."""

import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from mpiprof.readers import UnreadableReport
from mpiprof.readers.ncu.table import read_csv
from mpiprof.run.ncu_export import EXPORT_ARGS
from mpiprof.trace.counters import Launch

MAGIC = b"NVR\0"


def find_ncu(recorded_with: str | None = None) -> str | None:
    names = (os.environ.get("MPIPROF_NCU"), "ncu", recorded_with)
    return next(filter(None, (shutil.which(name) for name in names if name)), None)


def read_report(path: Path, ncu: str | None) -> list[Launch]:
    with tempfile.TemporaryDirectory(prefix="mpiprof-") as scratch:
        link, table = Path(scratch, "report.ncu-rep"), Path(scratch, "table.csv")
        link.symlink_to(path.absolute())  # ncu insists on its suffix
        commands = [[ncu, "--import", str(link), *EXPORT_ARGS]] if ncu else []
        if importlib.util.find_spec("ncu_report"):  # it may be newer than that ncu
            commands.append([sys.executable, "-P", str(Path(__file__).with_name("print_report.py")), str(link)])
        if not commands:
            raise UnreadableReport(
                "it has no CSV beside it, and nothing is found to open it: load ncu's module, name it in MPIPROF_NCU, "
                "or run `pip install ncu-report`"
            )
        for command in commands:
            with table.open("wb") as file:
                streams = {"stdin": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
                done = subprocess.run(command, stdout=file, env=os.environ | {"LC_ALL": "C"}, **streams)  # type: ignore[call-overload]
            if done.returncode == 0:
                return read_csv(table)
    raise UnreadableReport("it is damaged, or from a newer ncu: `pip install --upgrade ncu-report` reads those")
