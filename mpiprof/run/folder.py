"""The files in a run folder. The job script writes the same names."""

import contextlib
import re
import secrets
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from mpiprof.errors import MpiprofError
from mpiprof.run import manifest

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
    was_cut: bool


@dataclass(frozen=True)
class RankStatus:
    """What the job script noted about one rank. None: it did not get that far."""

    rank: int
    host: str | None
    cpus: frozenset[int]
    cpu_quota: float | None  # cores' worth of time that a container allows
    program_exit: int | None
    profiler_exit: int | None
    unfinalized: bool
    done: bool
    left_processes: bool
    other_scratch: str | None  # where nsys worked because TMPDIR would not do
    pid: int | None = None
    slurm_job: str | None = None
    hold: Hold | None = None
    was_held: bool = False
    gpu_exception: bool = False
    core: CoreFacts | None = None


@dataclass(frozen=True)
class JobFacts:
    """Where the job script is, from what `submit` and the script itself noted."""

    slurm_job: str | None  # only if the job is ours to cancel
    cluster: str | None
    allocation: str | None
    host: str | None
    pid: int | None
    started_s: float | None
    exit_status: int | None

    @property
    def was_submitted(self) -> bool:
        return bool(self.slurm_job or self.pid)


@dataclass(frozen=True)
class Stop:
    """A line of logs/stop."""

    reason: str
    rank: int | None
    status: int | None


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def propose(cls, output: Path, name: str, now: datetime) -> "RunFolder":
        """A new folder's path. The random end keeps simultaneous submits apart."""
        return cls(output.absolute() / f"{name}-{now:%Y%m%d-%H%M%S}-{secrets.token_hex(3)}")

    @property
    def script(self) -> Path:
        return self.path / "job.sh"

    @property
    def log(self) -> Path:
        return self.path / "job.log"

    @property
    def manifest(self) -> Path:
        return self.path / manifest.FILE_NAME

    @property
    def stacks(self) -> Path:
        return self.path / "stacks.json"

    def dumps(self, suffix: str) -> dict[int, Path]:
        """By rank: the GPU's, with the suffix nvcudmp, or the CPU's, with core."""
        named = (re.fullmatch(rf"[\w-]+\.(\d+)\.{suffix}", path.name, re.ASCII) for path in self.path.iterdir())
        return dict(sorted((int(found[1]), self.path / found[0]) for found in named if found))

    def rank_log(self, rank: int) -> Path:
        return self.path / "logs" / f"rank.{rank}.log"

    def profiler_log(self, rank: int) -> Path:
        return self.path / "logs" / f"rank.{rank}.profiler.log"

    def created_s(self) -> float:
        """When it was submitted, or run again."""
        try:
            created = datetime.fromisoformat(manifest.read_manifest(self.path).created).timestamp()
        except (MpiprofError, ValueError):
            created = 0
        return max(created, self.job_facts().started_s or 0)

    def is_ours(self) -> bool:
        return self.manifest.is_file() and self.script.is_file()

    def note_submission(self, **facts: str) -> None:
        (self.path / "job.id").write_text("".join(f"{key}={value}\n" for key, value in facts.items()))

    def job_facts(self) -> JobFacts:
        values = _read_status(self.path / "job.id") | _read_status(self.path / "logs" / "job.status")
        # A job that never started may have been run again by hand, in this same folder.
        slurm_job = values.get("slurm_job") and values.get("allocation", values["slurm_job"])
        return JobFacts(
            slurm_job=slurm_job or None,
            cluster=values.get("cluster") or None,
            allocation=values.get("allocation") or None,
            host=values.get("host"),
            pid=_integer(values.get("pid")),
            started_s=_integer(values.get("started")),
            exit_status=_integer(values.get("exit")),
        )

    def ask_to_stop(self, reason: str = "cancel") -> None:
        (self.path / "logs").mkdir(exist_ok=True)
        with (self.path / "logs" / "stop").open("a") as file:
            file.write(f"{reason}\n")

    def stops(self) -> list[Stop]:
        """Why the job was ended, in the order in which it was asked for."""
        lines = [[*line.split(), "", ""] for line in _read_lines(self.path / "logs" / "stop") if line.strip()]
        return [Stop(words[0], _integer(words[1]), _integer(words[2])) for words in lines if words[0] != "release"]

    def rank_statuses(self) -> dict[int, RankStatus]:
        statuses = {}
        for path in self.path.glob("logs/rank.*.status"):
            rank, values = _integer(path.name.split(".")[1]), _read_status(path)
            if rank is not None:
                quota, _, period = values.get("cpu_max", "").partition(" ")
                statuses[rank] = RankStatus(
                    rank=rank,
                    host=values.get("host"),
                    cpus=_cpu_list(values.get("cpus", "")),
                    cpu_quota=int(quota) / int(period) if quota.isdecimal() and _integer(period) else None,
                    program_exit=_integer(values.get("program")),
                    profiler_exit=_integer(values.get("profiler")),
                    unfinalized="unfinalized" in values,
                    done="done" in values,
                    left_processes="leftovers" in values,
                    other_scratch=values.get("scratch"),
                    pid=_integer(values.get("pid")),
                    slurm_job=values.get("slurm_job") or None,
                    hold=_hold(values),
                    was_held="held" in values,
                    gpu_exception="gpu_exception" in values,
                    core=_core_facts(values),
                )
        return dict(sorted(statuses.items()))


def _hold(values: dict[str, str]) -> Hold | None:
    reason, _, pid = values.get("held", "").partition(" ")
    return Hold(reason, int(pid)) if pid.isdecimal() else None


def _core_facts(values: dict[str, str]) -> CoreFacts | None:
    if "core_limit" not in values:
        return None
    pattern, pid = values.get("core_pattern", ""), _integer(values.get("crashed"))
    return CoreFacts(pattern, values["core_limit"], pid, values.get("executable"), "dump_cut" in values)


def _read_lines(path: Path) -> list[str]:
    try:
        return path.read_text(errors="replace").splitlines()
    except OSError:
        return []


def _read_status(path: Path) -> dict[str, str]:
    """Lines of key=value. A killed rank leaves fewer of them."""
    return {key: value.strip() for key, _, value in (line.partition("=") for line in _read_lines(path))}


def _integer(text: str | None) -> int | None:
    return int(text) if text and text.isdecimal() else None


def _cpu_list(text: str) -> frozenset[int]:
    cpus: set[int] = set()
    with contextlib.suppress(ValueError):
        for part in text.split(","):
            first, _, last = part.partition("-")
            cpus.update(range(int(first), min(int(last or first), 1 << 16) + 1))
    return frozenset(cpus)
