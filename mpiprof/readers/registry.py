"""The list of the readers of timelines."""

from pathlib import Path

from mpiprof.readers.interface import ReportFile, TraceReader
from mpiprof.readers.kineto.reader import KinetoReader
from mpiprof.readers.nsys.reader import NsysReader
from mpiprof.readers.otf2.reader import Otf2Reader
from mpiprof.readers.recording import RecordingReader

# If two readers would claim a file, the earlier one gets it.
READERS: list[TraceReader] = [
    NsysReader(),
    RecordingReader(),
    KinetoReader(),
    Otf2Reader(),
]


def recognise_report(path: Path, named: bool = False) -> ReportFile | None:
    """Find the reader of a file or folder: by its name, or failing that by its content.

    `named` says that the user named this file, and not only its folder.
    """
    for reader in READERS:
        if file := reader.recognise(path):
            return file
    if path.is_file():
        for reader in READERS:
            if file := reader.recognise_content(path, named):
                return file
    return None
