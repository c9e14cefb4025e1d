"""What a reader of timelines must do.

To support a new format, write a subclass of `TraceReader` and add it to `registry.READERS`. The rest of mpiprof then
finds its files, reads them in parallel, caches their events, tells runs apart and numbers the ranks.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

from mpiprof.trace.events import RankTrace


class ReadCost(IntEnum):
    """How much work it takes to read a file. Of one report's forms, the cheapest that works is used."""

    RAW = 0  # its bytes are the rows, so the cache would be no quicker and is not used
    COLUMNAR = 1  # it is decoded column by column, like Parquet
    PARSED = 2  # it is decoded row by row, like SQLite or JSON
    CONVERTED = 3  # another program must convert it first, so even a small one is cached
    CONVERTED_TWICE = 4


@dataclass(frozen=True)
class ReportFile:
    """A file or folder that holds one form of a report."""

    reader: "TraceReader"
    path: Path
    stem: str  # the name without the format's suffixes. A reader's files with one folder and stem are one report
    cost: ReadCost


@dataclass(frozen=True)
class ReadContext:
    """What a reader is given besides the file."""

    converter: str | None = None  # what the reader's `find_converter` returned
    usual_content: frozenset[str] = frozenset()  # what its `survey` returned


@dataclass(frozen=True)
class Doubt:
    """Why one form of a report is tried last. The warnings are worded to follow "Rank 0: "."""

    why: str  # for the log
    if_read: str | None = None  # the warning if no other form works
    if_passed_over: str | None = None  # the warning if another form is read in its place


class TraceReader(ABC):
    """Recognises and reads one tool's timelines. Only `description`, `recognise` and `read` are required.

    A reader keeps no state, since it is called from several threads, and is pickled for the ranks of a shared merge.
    """

    description: str  # the files that it reads, worded to follow "mpiprof reads "

    @abstractmethod
    def recognise(self, path: Path) -> ReportFile | None:
        """Claim a file or folder by its name. This is called for every entry of a folder, so it must be quick."""

    def recognise_content(self, path: Path, named: bool) -> ReportFile | None:
        """Claim a file by its first bytes. This is called only for files that no reader claims by name.

        `named` says that the user named this file, and not only its folder.
        """
        return None

    def parts(self, file: ReportFile) -> list[Path]:
        """Return all files and folders that `read` reads for this file. They give its size and its age."""
        return [file.path]

    @abstractmethod
    def read(self, file: ReportFile, context: ReadContext) -> list[RankTrace]:
        """Return a trace for each rank in the file, or raise UnreadableReport.

        The caller has checked that the file is not empty. It also takes an OSError, ArithmeticError, LookupError or
        ValueError to mean that this file is unusable.
        """

    def after_resolving(self, rank_trace: RankTrace) -> RankTrace:
        """Finish what needs the names of functions, if the files have only addresses."""
        return rank_trace

    def survey(self, reports: Sequence[Sequence[ReportFile]]) -> frozenset[str]:
        """Look over the forms of this reader's reports in a folder, and return what `doubt` needs to know of them."""
        return frozenset()

    def doubt(self, file: ReportFile, all_forms: Sequence[ReportFile], context: ReadContext) -> Doubt | None:
        """Say why the file may lack events of its report, or be of another run. Other forms are then tried first."""
        return None

    def find_converter(self, recorded_with: str | None) -> str | None:
        """Return the path of the program that converts this tool's files, if the reader needs one and finds it.

        `recorded_with` is the profiler that made the run, where that is known. This is called once for each folder.
        """
        return None
