"""Read reports in parallel, each from its cheapest form that works."""

import os
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from mpiprof.readers import UnreadableReport
from mpiprof.readers.nsys import tool
from mpiprof.readers.nsys.reader import read_export
from mpiprof.readers.recording import read_recording
from mpiprof.trace.events import Process
from mpiprof.workflows.discovery import Report
from mpiprof.workflows.progress import counted

_MOST_WORKERS = 8  # a login node's cores are everybody's
_STALE_S = 60


@dataclass(frozen=True)
class Loaded:
    report: Report
    processes: list[Process]
    file: str
    failure: str | None = None


def load_reports(reports: Sequence[Report], nsys: str | None) -> list[Loaded]:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with ThreadPoolExecutor(min(cores, _MOST_WORKERS)) as pool:
        return list(counted("Reading reports", pool.map(lambda report: _load(report, nsys), reports), len(reports)))


def _load(report: Report, nsys: str | None) -> Loaded:
    forms = list(report.forms)
    original = next((item for item in forms if item[0] == "nsys-rep"), None)
    # A report that was written again after its export is another run.
    stale = original is not None and _modified(original[1]) > _modified(forms[0][1]) + _STALE_S
    if original and stale:
        forms.insert(0, forms.pop(forms.index(original)))
    failures = []
    for form, path in forms:
        try:
            processes = _read(form, path, nsys)
        except UnreadableReport as error:
            failures.append((path.name, str(error)))
        except OSError as error:
            failures.append((path.name, f"it cannot be read ({error.strerror or error})"))
        except (ArithmeticError, LookupError, ValueError) as error:  # tables that contradict each other
            failures.append((path.name, f"its content is not as expected ({error!r})"))
        else:
            if stale and form != "nsys-rep":
                note = "the export is older than the .nsys-rep beside it, which could not be read."
                processes = [replace(process, notes=(*process.notes, note)) for process in processes]
            return Loaded(report, processes, path.name)
    return Loaded(report, [], *failures[0])


def _modified(path: Path) -> float:
    return path.stat().st_mtime if path.exists() else 0


def _read(form: str, path: Path, nsys: str | None) -> list[Process]:
    if form != "parquet" and path.stat().st_size == 0:
        raise UnreadableReport("it is empty")
    if form == "recording":
        return read_recording(path)
    if form in ("parquet", "sqlite"):
        return read_export(path, path.name)
    with tempfile.TemporaryDirectory(prefix="mpiprof-") as scratch:
        report = tool.import_stream(nsys, path, Path(scratch)) if form == "qdstrm" else path
        return read_export(tool.export_report(nsys, report, Path(scratch)), path.name)
