"""The files in a run folder. The job script writes the same names."""

import contextlib
import enum
import re
import secrets
import socket
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from mpiprof.errors import MpiprofError
from mpiprof.run import manifest
from mpiprof.run.board import Board
from mpiprof.run.cpus import fair_cores
from mpiprof.run.rank_status import RankStatus, read_rank_status
from mpiprof.run.state_files import integer, read_lines, read_status

_NEW_FOR_S = 60


@dataclass(frozen=True)
class JobFacts:
    """Where the job script is, from what `submit` and the script itself noted."""

    submission: Mapping[str, str]  # all that the scheduler noted in job.id
    slurm_job: str | None  # only if mpiprof submitted the job, and so may cancel it
    cluster: str | None
    allocation: str | None  # the Slurm job in which the script runs, which may be the user's own
    host: str | None
    pid: int | None
    started_s: float | None  # Unix time at which the script got past its set-up
    exit_status: int | None
    array_task: str | None = None  # such as 1234_7
    step: str | None = None  # of the allocation, under `mpiprof run`
    restarts: int = 0  # how often Slurm had requeued the job before this run
    ended_s: float = 0  # Unix time
    files_seen: int = 0  # by the script at its end: those in the run folder, and the ranks' status files
    is_merging: bool = False  # the script has noted its exit status, and stays to merge the reports

    @property
    def is_prefixed(self) -> bool:
        """Whether `mpiprof run` made the run."""
        return "prefix" in self.submission

    @property
    def slurm_id(self) -> str | None:
        """The job, with its array task and its step, as squeue spells them."""
        job = self.array_task or self.slurm_job or self.allocation
        return f"{job}.{self.step}" if job and self.step else job

    @property
    def was_submitted(self) -> bool:
        return bool(self.pid) or any(self.submission.values())

    @property
    def is_on_this_host(self) -> bool:
        return self.host == socket.gethostname()


class StopReason(enum.StrEnum):
    """The first word of a line in logs/stop. docs/run-folder.md explains each."""

    PROGRAM = "program"
    PROFILER = "profiler"
    SCRATCH = "scratch"
    DUPLICATE = "duplicate"
    UNRANKED = "unranked"
    CANCEL = "cancel"
    SIGNAL = "signal"
    TIME_LIMIT = "time-limit"
    TIMEOUT = "timeout"
    DUMP = "dump"
    COLLECTED = "collected"
    LAUNCHER = "launcher"
    VANISHED = "vanished"
    RELEASE = "release"  # of release 0.1.0, and no reason


class CollectionStop(enum.StrEnum):
    """The reason in a line `stop REASON` of logs/collection. docs/run-folder.md explains each."""

    USER = "user"
    DURATION = "duration"
    ROOM = "room"
    PROGRAM = "program"
    SIGNAL = "signal"
    TIME_LIMIT = "time-limit"


@dataclass(frozen=True)
class Stop:
    """A line of logs/stop."""

    reason: str  # a StopReason, or any other word, since any line stops a job
    rank: int | None
    status: int | None


@dataclass(frozen=True)
class RunFolder:
    """The folder of one run, with the paths of its files and readers for the job's state."""

    path: Path

    @classmethod
    def propose(cls, output: Path, name: str, now: datetime) -> "RunFolder":
        """Name a new run folder, without making it. The random end keeps simultaneous submits apart."""
        return cls(output.absolute() / f"{name}-{now:%Y%m%d-%H%M%S}-{secrets.token_hex(3)}")

    @property
    def script(self) -> Path:
        return self.path / "job.sh"

    @property
    def log(self) -> Path:
        return self.path / "job.log"

    @property
    def merge_log(self) -> Path:
        """The messages of a merge inside the job."""
        return self.path / "logs" / "merge.log"

    @property
    def manifest(self) -> Path:
        return self.path / manifest.FILE_NAME

    @property
    def stacks(self) -> Path:
        return self.path / "stacks.json"

    @property
    def symbols(self) -> Path:
        return self.path / "symbols.json"

    @property
    def stdout(self) -> Path:
        """The program's standard output, under `submit --keep-stdout`."""
        return self.path / "stdout"

    @property
    def stdin(self) -> Path:
        """The program's standard input, if that came through a pipe."""
        return self.path / "stdin"

    @property
    def drill_record(self) -> Path:
        return self.path / "drill.json"

    @property
    def board(self) -> Board:
        return Board(self.path / "logs" / "board")

    @property
    def _unused_mark(self) -> Path:
        """The job script removes this as it starts. Without it, the script takes a new folder beside this one."""
        return self.path / "logs" / "unused"

    @property
    def _awaited_mark(self) -> Path:
        return self.path / ".awaited"

    def rank_status_file(self, rank: int) -> Path:
        return self.path / "logs" / f"rank.{rank}.status"

    def recorded_calls(self, rank: int) -> Path:
        """Return the recording that the PMPI library makes beside nsys."""
        return self.path / "logs" / f"rank.{rank}.calls"

    def process_notes(self, rank: int) -> Path:
        return self.path / "logs" / f"rank.{rank}.processes"

    def flight_dumps(self) -> list[Path]:
        """Return the dumps of PyTorch's flight recorder. launch/templates/flight_recorder.sh.j2 names them."""
        return sorted(self.path.glob("nccl_trace_rank_*"))

    def dumps(self, suffix: str) -> dict[int, Path]:
        """Return the dumps by rank. The suffix is nvcudmp for the GPU's dumps, and core for the CPU's."""
        dumps = []
        for path in self.path.iterdir():
            match = re.fullmatch(rf"[\w-]+\.(\d+)\.{suffix}", path.name, re.ASCII)
            if match:
                dumps.append((int(match[1]), path))
        return dict(sorted(dumps))

    def rank_log(self, rank: int) -> Path:
        return self.path / "logs" / f"rank.{rank}.log"

    def profiler_log(self, rank: int) -> Path:
        return self.path / "logs" / f"rank.{rank}.profiler.log"

    def created_s(self) -> float:
        """Return the Unix time at which the run was submitted, or at which its script started if that is later."""
        try:
            created = datetime.fromisoformat(manifest.read_manifest(self.path).created).timestamp()
        except (MpiprofError, ValueError):
            created = 0
        return max(created, self.job_facts().started_s or 0)

    def is_ours(self) -> bool:
        """Whether `submit` or `run` made this folder."""
        return self.manifest.is_file() and self.script.is_file()

    def is_new(self) -> bool:
        return time.time() - self.created_s() < _NEW_FOR_S

    def make_logs(self, for_a_script: bool, keeps_stdout: bool = False) -> None:
        """Make all files that somebody will watch. NFS would remember for up to a minute that one was missing.

        `for_a_script`: the folder's job.sh is to start the ranks, which it does in this folder only once.
        """
        (self.path / "logs" / "progress").mkdir(parents=True)
        self.board.open()
        for name in ("stop", "collection", "job.status"):
            (self.path / "logs" / name).touch()
        self.log.touch()
        if keeps_stdout:
            self.stdout.touch()
        if for_a_script:
            self._unused_mark.mkdir()

    def note_submission(self, **facts: str) -> None:
        """Note how the scheduler knows the job."""
        (self.path / "job.id").write_text("".join(f"{key}={value}\n" for key, value in facts.items()))

    def job_facts(self) -> JobFacts:
        """Read what is known of the job script. The script's own notes override those from its submission."""
        submission = read_status(self.path / "job.id")
        values = submission | read_status(self.path / "logs" / "job.status")
        slurm_job = values.get("slurm_job")
        if slurm_job:
            # A job that never started may have been run again by hand, in this same folder, as another Slurm job.
            slurm_job = values.get("allocation", slurm_job)
        return JobFacts(
            submission=submission,
            slurm_job=slurm_job or None,
            cluster=values.get("cluster") or None,
            allocation=values.get("allocation") or None,
            host=values.get("host"),
            pid=integer(values.get("pid")),
            started_s=integer(values.get("started")),
            exit_status=integer(values.get("exit")),
            restarts=integer(values.get("restarts")) or 0,
            ended_s=integer(values.get("ended")) or 0,
            files_seen=integer(values.get("files")) or 0,
            array_task=values.get("array_task") or None,
            step=values.get("step") or None,
            is_merging=bool(values.get("merging")),
        )

    @contextlib.contextmanager
    def awaited(self) -> Iterator[None]:
        """Tell the job that this process is ready to merge, and on how many cores.

        The job then need not look up the sampled code itself, and can tell whether it would merge sooner.
        """
        with contextlib.suppress(OSError):
            self._awaited_mark.write_text(f"cores={fair_cores()}\n")
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                self._awaited_mark.unlink()

    def cores_of_waiting_merge(self) -> int | None:
        """Return the cores of the `submit` that waits for this job, or None if there is none."""
        return integer(read_status(self._awaited_mark).get("cores"))

    def exit_status(self) -> int | None:
        """Return the job script's exit status. On a full disk, only the board has it."""
        noted = self.job_facts().exit_status
        posted = [words.removeprefix("ended ") for words in self.board.messages("script") if words.startswith("ended ")]
        return integer(posted[0]) if noted is None and posted else noted

    def ask_to_stop(self, reason: str = StopReason.CANCEL) -> None:
        """Ask the job to save its reports and end."""
        if self.board.path.is_dir():
            self.board.post("stop", reason)
            with contextlib.suppress(OSError):
                self._unused_mark.rmdir()  # a later run of the script must not meet this request
        else:
            (self.path / "logs").mkdir(exist_ok=True)
            with (self.path / "logs" / "stop").open("a") as file:
                file.write(f"{reason}\n")

    def stops(self) -> list[Stop]:
        """Return the requests to end the job, in the order in which they were made."""
        # The script copies the board's requests to logs/stop, unless it is killed first.
        lines = [*read_lines(self.path / "logs" / "stop"), *self.board.messages("stop")]
        stops = dict.fromkeys(map(_stop, lines))
        return [stop for stop in stops if stop.reason and stop.reason != StopReason.RELEASE]

    def was_signalled(self) -> bool:
        """Whether the script or a rank got a signal to end, or was killed by the launcher."""
        reasons = {stop.reason for stop in (*self.stops(), *self.collection_stops())}
        return bool(reasons & {StopReason.SIGNAL, StopReason.LAUNCHER})

    def ask_collection_to(self, action: str) -> None:
        """Ask all ranks to start or stop collecting."""
        self.board.post(f"collection-{action}", CollectionStop.USER)

    def collection_stops(self) -> list[Stop]:
        """Return the requests to end the collection, in the order in which they were made."""
        logged = read_lines(self.path / "logs" / "collection")
        lines = [line.removeprefix("stop ") for line in logged if line.startswith("stop ")]
        return list(dict.fromkeys(map(_stop, [*lines, *self.board.messages("collection-stop")])))

    def has_started(self, rank: int) -> bool:
        """Whether a rank of a running job has started. This asks for no file by its name."""
        return any(mark.name == f"started.{rank}" for mark in self.path.glob("logs/progress/*"))

    def has_busy_ranks(self) -> bool:
        """Whether a rank has started and is not done. This takes one listing, however many ranks there are."""
        stages = Counter(path.name.partition(".")[0] for path in self.path.glob("logs/progress/*"))
        return stages["started"] > stages["done"]

    def awaits_collection(self) -> bool:
        """Whether the run was begun with --paused, and has not collected anything."""
        is_paused = manifest.read_manifest(self.path).paused
        return is_paused and not any(status.collection_started for status in self.rank_statuses().values())

    def rank_status(self, rank: int) -> RankStatus:
        """Return one rank's status, which has no facts if the rank has not started."""
        return read_rank_status(rank, self.rank_status_file(rank))

    def rank_statuses(self) -> dict[int, RankStatus]:
        """Return the status of each rank that has started, in the order of the ranks."""
        statuses = {}
        for path in self.path.glob("logs/rank.*.status"):
            rank = integer(path.name.split(".")[1])
            if rank is not None:
                statuses[rank] = read_rank_status(rank, path)
        return dict(sorted(statuses.items()))


def _stop(line: str) -> Stop:
    reason, rank, status, *_ = [*line.split(), "", "", ""]
    return Stop(reason, integer(rank), integer(status))
