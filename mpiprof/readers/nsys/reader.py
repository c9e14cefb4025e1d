"""Recognise the forms in which users keep an nsys report, and read each form."""

import os
from collections.abc import Sequence
from pathlib import Path

from mpiprof.readers.converters import conversion_folder
from mpiprof.readers.interface import Doubt, ReadContext, ReadCost, ReportFile, TraceReader
from mpiprof.readers.nsys import tool
from mpiprof.readers.nsys.completeness import lacks_nccl_payloads, usual_tables, why_incomplete, why_suspect
from mpiprof.readers.nsys.provenance import exported_session, is_export_of, is_older_than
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

    def survey(self, reports: Sequence[Sequence[ReportFile]]) -> frozenset[str]:
        if all(len(forms) == 1 for forms in reports):
            return frozenset()  # there is nothing to choose
        return usual_tables([forms[0].path for forms in reports if _is_export(forms[0])])

    def doubt(self, file: ReportFile, all_forms: Sequence[ReportFile], context: ReadContext) -> Doubt | None:
        if not _is_export(file):
            return None
        report = next((other.path for other in reversed(all_forms) if other.cost is _REPORT), None)
        other_exports = [other.path for other in all_forms if _is_export(other) and other != file]
        is_same_run = None
        if report or other_exports:
            session = exported_session(file.path)
            is_same_run = is_export_of(session, report) if report else None
            if is_same_run is False:
                return _of_another_run("the .nsys-rep")
            if not is_same_run and any(is_older_than(session, other) for other in other_exports):
                return _of_another_run("the other export")
        if reason := why_incomplete(file.path):
            remedy = "The .nsys-rep beside it could not be read" if report else "Merge the .nsys-rep instead"
            return Doubt(reason, if_read=f"the export {reason}, so calls and kernels may be missing. {remedy}.")
        if report is None:
            return None
        if lacks_nccl_payloads(file.path):
            reason = "lacks the details of NCCL's calls"
            return Doubt(reason, if_read=f"the export {reason}. The .nsys-rep beside it could not be read.")
        if not is_same_run:
            reason = "may be of another run than the .nsys-rep beside it"
            return Doubt(reason, if_read=f"the export {reason}, which could not be read.")
        reason = why_suspect(file.path, context.usual_content)
        return Doubt(reason) if reason else None

    def read(self, file: ReportFile, context: ReadContext) -> list[RankTrace]:
        if _is_export(file):
            return read_export(file.path, file.path.name)
        nsys = context.converter
        with conversion_folder(needed_bytes=file.path.stat().st_size) as folder:
            report = tool.import_stream(nsys, file.path, folder) if file.cost is _RAW_STREAM else file.path
            return read_export(tool.export_report(nsys, report, folder), file.path.name)


def _of_another_run(other_form: str) -> Doubt:
    return Doubt(
        f"it is of another run than {other_form}",
        if_read=f"the export is of another run than {other_form} beside it, which could not be read.",
        if_passed_over=f"an export is of another run than {other_form} of the same name, and was not read.",
    )


def _is_export(file: ReportFile) -> bool:
    return file.cost in (_PARQUET_EXPORT, _SQLITE_EXPORT)


def _stem(path: Path) -> str:
    """Return `app.0` for app.0.nsys-rep, app.0.sqlite, app.0.nsys-rep.sqlite and app.0_pqtdir alike."""
    name = path.name.removesuffix("_pqtdir").removesuffix(".parquet")
    stem = name.removesuffix(path.suffix) if path.suffix in _FORM_OF_SUFFIX else name
    return stem.removesuffix(".nsys-rep") or name
