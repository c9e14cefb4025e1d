"""Which run a result is about, and which of its ranks have data."""

from dataclasses import dataclass, field
from enum import Enum, auto

from mpiprof.results.json_marks import ABSENT_IF_EMPTY, ABSENT_IF_NONE, NOT_IN_JSON


class Origin(Enum):
    """Where a run was read from. That decides which commands can be advised."""

    RUN_FOLDER = auto()  # mpiprof made it, so it holds the job
    PACK = auto()
    OWN_FOLDER = auto()  # the reports were made by hand
    SHARED_FOLDER = auto()  # likewise, and their folder may hold other runs too


@dataclass(frozen=True)
class RunInfo:
    """The run that was merged."""

    name: str
    folder: str  # or the path of a pack
    region: str | None  # the NVTX range that --region named
    other_runs: list[str]  # the names of the runs beside this one, newest first
    # What --from and --to gave.
    from_s: float | None = field(default=None, metadata=ABSENT_IF_NONE)
    to_s: float | None = field(default=None, metadata=ABSENT_IF_NONE)
    origin: Origin = field(default=Origin.RUN_FOLDER, metadata=NOT_IN_JSON)
    started_s: float = field(default=0.0, metadata=NOT_IN_JSON)  # since the epoch

    @property
    def is_whole(self) -> bool:
        """Whether the result is about the whole run, and not a part that the user chose."""
        return self.region is None and self.from_s is None and self.to_s is None


@dataclass(frozen=True)
class UnreadableFile:
    """A report that could not be used."""

    file: str
    reason: str


@dataclass(frozen=True, kw_only=True)
class Ranks:
    """The run's ranks, by what is known of them."""

    expected: int  # how many ranks the job had
    found: list[int]  # these have readable data
    missing: list[int]  # these had the profiler, but their data is absent or unreadable
    not_profiled: list[int] = field(default_factory=list, metadata=ABSENT_IF_EMPTY)  # left out by --profile-ranks
    failed: list[int] = field(default_factory=list, metadata=ABSENT_IF_EMPTY)  # the program failed on these
    unreadable: list[UnreadableFile]
