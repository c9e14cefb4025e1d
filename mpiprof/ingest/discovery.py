"""Find the reports among the files and folders that the user gives."""

import contextlib
import functools
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from mpiprof.errors import MpiprofError, did_you_mean
from mpiprof.ingest.tool_files import ToolFile, recognise
from mpiprof.readers.interface import ReportFile, TraceReader
from mpiprof.readers.registry import READERS, recognise_report
from mpiprof.run.folder import RunFolder

MOST_REPORTS = 100_000
PACK_SUFFIX = ".mpiprof.zip"
PACK_INDEX = "pack.json"

_MOST_FOLDER_ENTRIES = 4 * MOST_REPORTS  # a report may lie there in several forms
_PACK_INDEX_START = b'{"mpiprof_pack"'
_ZIP_MAGIC = b"PK"
_ZIP_HEADER_BYTES = 30  # the name of the first entry follows
_MOST_NAMES_COMPARED = 1000  # for "Did you mean"
_MOST_RUNS_LISTED = 20


@dataclass(frozen=True)
class Report:
    """One report, in all the forms that lie in its folder, such as an original and its export."""

    stem: str
    forms: tuple[ReportFile, ...]  # the cheapest to read first


@dataclass(frozen=True)
class Source:
    """A folder, a pack, or the files that the user named.

    If mpiprof did not make the folder, its reports may be from several runs.
    """

    folder: Path
    reports: tuple[Report, ...]  # the timelines
    files: tuple[Path, ...] = ()  # all the rest, among which ncu's or the sanitizer's output may be
    named: bool = False  # the user named the files, and not their folder
    is_pack: bool = False  # then `folder` is the pack

    @functools.cached_property
    def tool_files(self) -> list[ToolFile]:
        """The output of ncu and the sanitizer. Finding it takes a look into each file, so that is put off."""
        tool_files = recognise(self.files, self.named)
        run_folder = self.run_folder
        if not tool_files or not run_folder or self.named:
            return tool_files
        without_job_log = [file for file in tool_files if file.path != run_folder.log]
        if without_job_log:
            return without_job_log
        # The tool was part of the program's command, so it wrote into the logs. The job's log mixes all ranks' lines.
        return recognise(sorted(self.folder.glob("logs/rank.*[0-9].log")), named=False)

    @property
    def run_folder(self) -> RunFolder | None:
        """The folder as a run folder, if mpiprof made it."""
        folder = RunFolder(self.folder)
        return folder if folder.is_ours() else None


def find_sources(paths: Sequence[Path]) -> list[Source]:
    """Return the sources of runs among the paths and inside them. Raise an error if there is none."""
    for path in paths:
        if not path.exists():
            raise MpiprofError(f"There is no file or folder '{path}'.{_hint_for_absent(path)}")
    packs = [path for path in paths if is_pack(path)]
    sources = [Source(path, (), named=True, is_pack=True) for path in packs]
    others = [path for path in paths if path not in packs]
    if others:
        sources += _sources_other_than_packs(others)
    return sources


def _sources_other_than_packs(paths: Sequence[Path]) -> list[Source]:
    folders = [path for path in paths if _is_plain_folder(path)]
    named = [path for path in paths if path not in folders]
    sources = []
    if named:
        common_folder = Path(os.path.commonpath([path.absolute().parent for path in named]))
        source = _source_of(common_folder, named, named=True)
        if source.reports or source.tool_files:
            sources.append(source)
        elif len(paths) == 1:
            raise MpiprofError(f"'{paths[0]}' is not a report. {_what_is_read()}")
    for folder in folders:
        sources += _sources_in(folder)
    if not sources:
        raise MpiprofError(
            f"There are no reports in '{paths[0]}'. {_what_is_read()} To make a run: mpiprof submit jacobi"
        )
    return sources


def _sources_in(folder: Path) -> list[Source]:
    """Return the folder's own reports and, unless it is a run folder, its packs and the reports one level down."""
    entries = _entries(folder)
    top = _source_of(folder, entries)
    if top.run_folder:
        return [top]
    packs = [Source(path, (), is_pack=True) for path in top.files if path.name.endswith(PACK_SUFFIX)]
    inner = [_source_of(path, _entries(path)) for path in entries if _may_hold_a_run(path)]
    return packs + [source for source in (top, *inner) if source.reports or source.run_folder or source.tool_files]


def _source_of(folder: Path, paths: Iterable[Path], named: bool = False) -> Source:
    """Sort the paths into reports and other files."""
    forms_of_report: dict[tuple[Path, str, TraceReader], list[ReportFile]] = defaultdict(list)
    other_files = []
    for path in dict.fromkeys(paths):
        if file := recognise_report(path, named):
            forms_of_report[file.path.parent, file.stem, file.reader].append(file)
        else:
            other_files.append(path)
    reports = [
        Report(stem, tuple(sorted(dict.fromkeys(forms), key=lambda file: file.cost)))  # a form can have several parts
        for (_, stem, _), forms in forms_of_report.items()
    ]
    return Source(folder, tuple(reports), tuple(other_files), named)


def is_pack(path: Path) -> bool:
    """Return whether this is a pack or an unpacked one. Its first bytes tell, even if it is cut short or renamed."""
    with contextlib.suppress(OSError):
        if path.is_dir():
            with (path / PACK_INDEX).open("rb") as file:
                return file.read(len(_PACK_INDEX_START)) == _PACK_INDEX_START
        if path.is_file():
            with path.open("rb") as file:
                head = file.read(_ZIP_HEADER_BYTES + len(PACK_INDEX))
            return head.startswith(_ZIP_MAGIC) and head.endswith(PACK_INDEX.encode())
    return False


def find_run_folders(path: Path) -> list[RunFolder]:
    """Return the path itself if it is a run folder, or else the run folders in it, the newest first."""
    if is_pack(path):
        raise MpiprofError(f"'{path}' is a pack, which holds no job. Give the run's folder, or merge the pack.")
    if not path.is_dir():
        raise MpiprofError(f"There is no folder '{path}'.{_hint_for_absent(path)}")
    if RunFolder(path).is_ours():
        return [RunFolder(path)]
    candidates = [RunFolder(entry) for entry in _entries(path) if _may_hold_a_run(entry)]
    run_folders = [folder for folder in candidates if folder.is_ours()]
    if not run_folders:
        raise MpiprofError(f"There are no runs of mpiprof in '{path}'. To make one: mpiprof submit jacobi")
    return sorted(run_folders, key=lambda folder: (folder.created_s(), folder.path), reverse=True)


def choose_run(names: Sequence[str], wanted: str | None) -> int:
    """Return the index of the first of the `fitting_runs`."""
    return fitting_runs(names, wanted)[0]


def fitting_runs(names: Sequence[str], wanted: str | None) -> list[int]:
    """Return the indices of the names that equal `wanted`, or else begin with it, or else contain it.

    If nothing is wanted, all runs fit.
    """
    for fits in (str.__eq__, str.startswith, str.__contains__):
        indices = [index for index, name in enumerate(names) if wanted is None or fits(name, wanted.rstrip("/"))]
        if indices:
            return indices
    suggestion = did_you_mean(wanted or "", names)
    raise MpiprofError(f"There is no run '{wanted}'.{suggestion} The runs are: {', '.join(names[:_MOST_RUNS_LISTED])}.")


def _what_is_read() -> str:
    timelines = ", ".join(reader.description for reader in READERS)
    return (
        f"mpiprof reads {timelines} and packs, ncu's reports and CSV, compute-sanitizer's logs and save files, "
        "and the dumps of PyTorch's flight recorder."
    )


def _hint_for_absent(path: Path) -> str:
    """Return a sentence to append to the message that the path does not exist, or nothing."""
    if path.name == "reports":
        return " To make a run: mpiprof submit jacobi"
    with contextlib.suppress(OSError):
        return did_you_mean(path.name, os.listdir(path.parent)[:_MOST_NAMES_COMPARED])
    return ""


def _is_plain_folder(path: Path) -> bool:
    """Return whether this is a folder that is not itself a report, as some exports are."""
    return path.is_dir() and not recognise_report(path)


def _may_hold_a_run(path: Path) -> bool:
    return _is_plain_folder(path) and os.access(path, os.R_OK | os.X_OK)


def _entries(folder: Path) -> list[Path]:
    """List a folder in the order of its names, without the hidden entries."""
    try:
        names = os.listdir(folder)
    except OSError as error:
        raise MpiprofError(f"Cannot read the folder '{folder}': {error.strerror}.") from None
    if len(names) > _MOST_FOLDER_ENTRIES:
        raise MpiprofError(f"'{folder}' has over {_MOST_FOLDER_ENTRIES:,} files. Put the run in a folder of its own.")
    return [folder / name for name in sorted(names) if not name.startswith(".")]
