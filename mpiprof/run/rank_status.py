"""logs/rank.RANK.status: what a rank's supervisor has noted. docs/run-folder.md lists the keys."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

from mpiprof.run.state_files import integer, read_status

_HIGHEST_CPU = 1 << 16  # a damaged list of CPUs must not fill the memory
_HOLD_REASONS = {
    "start": "at start-up",
    "breakpoint": "at a breakpoint",
    "exception": "after a Python exception",
    "gpu": "after a GPU exception",
}


@dataclass(frozen=True)
class Hold:
    """A rank that waits for a debugger."""

    reason: str  # start, breakpoint, exception, gpu, MPI_Abort, or a signal's name
    pid: int

    @property
    def has_failed(self) -> bool:
        return self.reason not in ("start", "breakpoint")

    def __str__(self) -> str:
        return _HOLD_REASONS.get(self.reason, f"after {self.reason}")


@dataclass(frozen=True)
class CoreFacts:
    """What a rank noted with --on-exception core."""

    pattern: str  # the kernel's core_pattern
    limit: str  # the hard limit of `ulimit -c`
    pid: int | None  # of the process that crashed
    executable: str | None
    was_cut: bool  # the dump stopped growing before it was complete


@dataclass(frozen=True)
class RankStatus:
    """What a rank's supervisor noted. A field is None if the rank did not get that far."""

    rank: int
    host: str | None
    cpus: frozenset[int]
    cpu_quota: float | None  # cores' worth of time that a container allows
    program_exit: int | None
    profiler_exit: int | None
    unfinalized: bool  # the program left without calling MPI_Finalize
    done: bool  # the supervisor has finished
    left_processes: bool  # the program left children running
    other_scratch: str | None  # where nsys worked because TMPDIR would not do
    pid: int | None = None
    slurm_job: str | None = None
    hold: Hold | None = None  # if the rank is held now
    was_held: bool = False
    gpu_exception: bool = False
    core: CoreFacts | None = None
    collection_started: bool = False  # after a pause or a delay
    collection_stopped: str | None = None  # a CollectionStop: why the collection ended before the program did
    saved: bool = False  # the report is written
    supervisor: int | None = None  # its process id
    out_of_memory: bool = False  # the kernel has killed the program for that reason
    lacks_report: bool = False  # nsys has left no report in the run folder
    rescued: str | None = None  # the report's path on the rank's node, if the run folder did not take it
    lost_tmpdir: bool = False  # TMPDIR was emptied while the program ran


def read_rank_status(rank: int, path: Path) -> RankStatus:
    values = read_status(path)
    return RankStatus(
        rank=rank,
        host=values.get("host"),
        cpus=_cpu_list(values.get("cpus", "")),
        cpu_quota=_cpu_quota(values.get("cpu_max", "")),
        program_exit=integer(values.get("program")),
        profiler_exit=integer(values.get("profiler")),
        unfinalized="unfinalized" in values,
        done="done" in values,
        left_processes="leftovers" in values,
        other_scratch=values.get("scratch"),
        pid=integer(values.get("pid")),
        slurm_job=values.get("slurm_job") or None,
        hold=_hold(values),
        was_held="held" in values,
        gpu_exception="gpu_exception" in values,
        core=_core_facts(values),
        collection_started="collection_started" in values,
        collection_stopped=values.get("collection_stopped"),
        saved="saved" in values,
        supervisor=integer(values.get("supervisor")),
        out_of_memory="out_of_memory" in values,
        lacks_report="no_report" in values,
        rescued=values.get("rescued"),
        lost_tmpdir="tmpdir_lost" in values,
    )


def _hold(values: dict[str, str]) -> Hold | None:
    reason, _, pid = values.get("held", "").partition(" ")
    return Hold(reason, int(pid)) if pid.isdecimal() else None


def _core_facts(values: dict[str, str]) -> CoreFacts | None:
    if "core_limit" not in values:
        return None
    return CoreFacts(
        pattern=values.get("core_pattern", ""),
        limit=values["core_limit"],
        pid=integer(values.get("crashed")),
        executable=values.get("executable"),
        was_cut="dump_cut" in values,
    )


def _cpu_quota(cpu_max: str) -> float | None:
    """Turn a control group's cpu.max, such as '200000 100000', into cores."""
    quota, _, period = cpu_max.partition(" ")
    return int(quota) / int(period) if quota.isdecimal() and integer(period) else None


def _cpu_list(text: str) -> frozenset[int]:
    """Parse a list of CPUs such as '0-3,8'."""
    cpus: set[int] = set()
    with contextlib.suppress(ValueError):
        for part in text.split(","):
            first, _, last = part.partition("-")
            cpus.update(range(int(first), min(int(last or first), _HIGHEST_CPU) + 1))
    return frozenset(cpus)
