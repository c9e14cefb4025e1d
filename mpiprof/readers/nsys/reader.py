"""Recognise the forms in which users keep an nsys report, and read each form."""

import os
from collections.abc import Sequence
from pathlib import Path

from mpiprof.readers.converters import conversion_folder
from mpiprof.readers.interface import ReadContext, ReadCost, ReportFile, TraceReader
from mpiprof.readers.nsys import tool
from mpiprof.readers.nsys.completeness import lacks_nccl_payloads, why_incomplete
from mpiprof.readers.nsys.rank_traces import read_export
from mpiprof.trace.events import RankTrace

# Each form has a cost of its own, so the cost also tells the form.
_PARQUET_EXPORT = ReadCost.COLUMNAR  # a folder with a file for each table
_SQLITE_EXPORT = ReadCost.PARSED
_REPORT = ReadCost.CONVERTED  # nsys must export it
_RAW_STREAM = ReadCost.CONVERTED_TWICE  # nsys's importer must first make a report of it

_FORM_OF_SUFFIX = {
    ".sqlite": _SQLITE_EXPORT,
    ".sqlite3": _SQLITE_EXPORT,
    ".nsys-rep": _REPORT,
    ".qdrep": _REPORT,
    ".qdstrm": _RAW_STREAM,
}
_FORM_OF_MAGIC = {b"SQLite": _SQLITE_EXPORT, b"NVIDIA": _REPORT}
_MAGIC_BYTES = 6
_TEXT_SUFFIXES = (".log", ".sh", ".json", ".txt", ".out")  # a folder can hold thousands, which are not worth opening
_COPYING_SLACK_S = 60  # a report and its export that were copied together have about the same time, in either order


class NsysReader(TraceReader):
    """Reads Parquet and SQLite exports, and has nsys export .nsys-rep and .qdstrm files."""

    description = ".nsys-rep files and their SQLite and Parquet exports"

    def recognise(self, path: Path) -> ReportFile | None:
        if path.is_dir():
            is_export = path.name.endswith("_pqtdir") or os.path.exists(path / "StringIds.parquet")
            form = _PARQUET_EXPORT if is_export else None
        else:
            form = _FORM_OF_SUFFIX.get(path.suffix)
        return self._report_file(path, form)

    def recognise_content(self, path: Path, named: bool) -> ReportFile | None:
        if path.suffix in _TEXT_SUFFIXES and not named:
            return None
        try:
            with path.open("rb") as file:
                magic = file.read(_MAGIC_BYTES)
        except OSError:
            return None
        return self._report_file(path, _FORM_OF_MAGIC.get(magic))

    def _report_file(self, path: Path, form: ReadCost | None) -> ReportFile | None:
        if form is None:
            return None
        return ReportFile(self, path, _stem(path), form)

    def find_converter(self, recorded_with: str | None) -> str | None:
        return tool.find_nsys(recorded_with)

    def doubt(self, file: ReportFile, all_forms: Sequence[ReportFile]) -> str | None:
        if not _is_export(file):
            return None
        reports = [other.path for other in all_forms if isinstance(other.reader, NsysReader) and other.cost is _REPORT]
        # A report that was written again after its export is another run.
        if reports and _modified_s(reports[-1]) > _modified_s(file.path) + _COPYING_SLACK_S:
            return "the export is older than the .nsys-rep beside it, which could not be read."
        if reason := why_incomplete(file.path):
            remedy = "The .nsys-rep beside it could not be read" if reports else "Merge the .nsys-rep instead"
            return f"the export {reason}, so calls and kernels may be missing. {remedy}."
        if reports and lacks_nccl_payloads(file.path):
            return "the export lacks the details of NCCL's calls. The .nsys-rep beside it could not be read."
        return None

    def read(self, file: ReportFile, context: ReadContext) -> list[RankTrace]:
        if _is_export(file):
            return read_export(file.path, file.path.name)
        nsys = context.converter
        with conversion_folder(needed_bytes=file.path.stat().st_size) as folder:
            report = tool.import_stream(nsys, file.path, folder) if file.cost is _RAW_STREAM else file.path
            return read_export(tool.export_report(nsys, report, folder), file.path.name)


def _is_export(file: ReportFile) -> bool:
    return file.cost in (_PARQUET_EXPORT, _SQLITE_EXPORT)


def _stem(path: Path) -> str:
    """Return `app.0` for app.0.nsys-rep, app.0.sqlite, app.0.nsys-rep.sqlite and app.0_pqtdir alike."""
    name = path.name.removesuffix("_pqtdir").removesuffix(".parquet")
    stem = name.removesuffix(path.suffix) if path.suffix in _FORM_OF_SUFFIX else name
    return stem.removesuffix(".nsys-rep") or name


def _modified_s(path: Path) -> float:
    return path.stat().st_mtime if path.exists() else 0
