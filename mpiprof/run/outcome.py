"""How a job ended: well, by the program's fault, by the profiler's fault, or at somebody's wish."""

import enum
import re
import signal
from collections.abc import Mapping
from dataclasses import dataclass, replace

from mpiprof.errors import ExitStatus
from mpiprof.run.folder import CollectionStop, JobFacts, RunFolder, Stop, StopReason
from mpiprof.run.logs import tail, why_mpi_could_not_start
from mpiprof.run.manifest import Manifest
from mpiprof.run.missing_reports import where_reports_are, why_reports_are_missing, why_unwritable
from mpiprof.run.rank_status import RankStatus
from mpiprof.run.waiting_kernels import explain_time_limit
from mpiprof.wording import ranks_phrase

# Exit statuses of mpiprof.
FAILED = 1
WRONG_USAGE = 2
SIGNAL_BASE = 128  # a shell reports death by a signal as this number plus the signal's number
STOPPED = SIGNAL_BASE + signal.SIGTERM

# A status that would stand for any other signal is more likely the program's own exit status.
_FATAL_SIGNALS = {
    signal.Signals[f"SIG{name}"]
    for name in ["ILL", "ABRT", "BUS", "FPE", "KILL", "SEGV", "PIPE", "TERM", "XCPU", "XFSZ"]
}

# What PyTorch prints on a rank that fails for want of another rank, with NCCL and with gloo.
_WAITED_IN_A_COLLECTIVE = re.compile(
    r"collective operation timeout|dump signal (due to|from)|gloo/transport/.*(Timed out|Connection (closed|reset))"
)

# How much of the logs is read, and how much goes into a message.
_JOB_LOG_TAIL_BYTES = 1 << 20
_RANK_LOG_TAIL_BYTES = 4096
_MOST_QUOTED_LINES = 5
_MOST_QUOTED_CHARACTERS = 300


class Ending(enum.StrEnum):
    """How a job ended, as `status` prints it."""

    COMPLETED = "completed"
    FAILED = "failed"
    PROFILER_FAILED = "profiler failed"
    CANCELLED = "cancelled"
    OUT_OF_TIME = "out of time"


@dataclass(frozen=True)
class Outcome:
    """How a job ended, the exit status that mpiprof gives for that, and a message unless all went well."""

    state: Ending
    status: int
    message: str | None = None
    is_guess: bool = False  # it rests on nothing but missing notes, for which a disk may be to blame


# By Slurm's word for the end of a job. Another scheduler translates its own words into these.
_SCHEDULER_ENDINGS = {
    "CANCELLED": Outcome(Ending.CANCELLED, STOPPED, "The job was cancelled."),
    "TIMEOUT": Outcome(Ending.OUT_OF_TIME, STOPPED, "The job reached its time limit."),
    "DEADLINE": Outcome(Ending.OUT_OF_TIME, STOPPED, "The job reached its deadline."),
    "PREEMPTED": Outcome(Ending.CANCELLED, STOPPED, "The job was preempted."),
    "REQUEUED": Outcome(Ending.CANCELLED, STOPPED, "The job was requeued. Its next try gets a run folder of its own."),
    "OUT_OF_MEMORY": Outcome(Ending.FAILED, STOPPED, "The job ran out of memory."),
    "NODE_FAIL": Outcome(Ending.FAILED, STOPPED, "A node of the job failed."),
}


_EARLY_ENDS: dict[str, str] = {
    CollectionStop.ROOM: (
        "TMPDIR was about to be full, so nsys stopped early, and the program ran on. To trace more of the run, "
        "set TMPDIR to a larger disk, add --no-sample, or choose a part with --delay and --duration."
    ),
    CollectionStop.PROGRAM: "nsys stopped on all ranks when the first rank failed, to keep the reports.",
    CollectionStop.SIGNAL: "nsys stopped when the ranks got a signal to end, to keep the reports.",
    CollectionStop.TIME_LIMIT: "nsys stopped just before Slurm's time limit, to keep the reports.",
}


def outcome_of(folder: RunFolder, manifest: Manifest, scheduler_ending: str = "") -> Outcome:
    """Say how an ended job went. `scheduler_ending` is the scheduler's word for that, if it has one."""
    statuses = folder.rank_statuses()
    outcome = _ending(folder, manifest, statuses, scheduler_ending)
    if outcome.state is not Ending.COMPLETED and (fault_of_mpi := why_mpi_could_not_start(folder.log)):
        outcome = replace(outcome, message=f"{outcome.message}\n{fault_of_mpi}")
    trouble = why_reports_are_missing(folder, manifest, statuses)
    if trouble is None:
        return outcome
    if outcome.state in (Ending.COMPLETED, Ending.PROFILER_FAILED) or (outcome.is_guess and why_unwritable(folder)):
        return Outcome(Ending.PROFILER_FAILED, ExitStatus.PROFILER_FAILED, trouble)
    return replace(outcome, message=f"{outcome.message}\n{trouble}")


def outcome_without_folder(folder: RunFolder, manifest: Manifest) -> Outcome:
    """Describe an ended job whose run folder is gone."""
    message = "The run folder was removed or moved while the job ran."
    if not manifest.prefix:
        message += " The job has been stopped."
    if manifest.tool == "nsys":
        message += f" {where_reports_are(folder, {})}"
    return Outcome(Ending.PROFILER_FAILED, ExitStatus.PROFILER_FAILED, message)


def _ending(
    folder: RunFolder, manifest: Manifest, statuses: Mapping[int, RankStatus], scheduler_ending: str
) -> Outcome:
    """Say what ended the job."""
    facts = replace(folder.job_facts(), exit_status=folder.exit_status())
    # The launcher's killing of ranks is a consequence, and never the cause.
    first_stop = next((stop for stop in folder.stops() if stop.reason != StopReason.LAUNCHER), None)
    if manifest.prefix:
        first_stop = _first_event_under_prefix(folder) or first_stop
    if first_stop and first_stop.reason != StopReason.SIGNAL:
        return _stopped_by(first_stop, folder, statuses, manifest.tool)
    # A signal does not say who sent it, so the scheduler's word comes first.
    if scheduler_ending in _SCHEDULER_ENDINGS and (first_stop or facts.exit_status != 0):
        return _SCHEDULER_ENDINGS[scheduler_ending]
    if first_stop:
        return Outcome(Ending.CANCELLED, STOPPED, "The job got a signal to end, such as scancel's or the time limit's.")
    if manifest.prefix:
        if killed := _killed_ranks(folder, statuses):
            return killed
    elif facts.started_s is None or facts.exit_status != 0:
        return _script_failure(folder, facts, ranks_started=bool(statuses))

    without_profiler = [rank for rank, status in statuses.items() if status.profiler_exit]
    if without_profiler:
        message = (
            f"The program succeeded, but {manifest.tool} failed on {ranks_phrase(without_profiler)}. "
            f"See {folder.profiler_log(without_profiler[0])}"
        )
        return Outcome(Ending.PROFILER_FAILED, ExitStatus.PROFILER_FAILED, message)
    # The user may have given the prefix to only some ranks.
    if statuses and len(statuses) != manifest.ranks and not manifest.prefix:
        return Outcome(Ending.FAILED, WRONG_USAGE, f"The launcher started {len(statuses)} ranks, not {manifest.ranks}.")
    return Outcome(Ending.COMPLETED, 0)


def _first_event_under_prefix(folder: RunFolder) -> Stop | None:
    """Return the first failure or signal. Under `mpiprof run`, these end only the collection, and not the job."""
    reasons = (CollectionStop.PROGRAM, CollectionStop.SIGNAL)
    return next((stop for stop in folder.collection_stops() if stop.reason in reasons), None)


def _killed_ranks(folder: RunFolder, statuses: Mapping[int, RankStatus]) -> Outcome | None:
    """Describe a run of `mpiprof run` in which some programs were killed without warning, if there are any."""
    killed = [rank for rank, status in statuses.items() if status.program_exit is None]
    if statuses and not killed:
        return None
    who = ranks_phrase(killed) if killed else "the ranks"
    return Outcome(Ending.FAILED, FAILED, f"The launcher killed {who}. Its own output may say why.", is_guess=True)


def _script_failure(folder: RunFolder, facts: JobFacts, ranks_started: bool) -> Outcome:
    """Describe a job script that failed although nobody asked the job to stop."""
    if facts.started_s is None:
        problem = "The job did not get past its set-up, or was cancelled before."
        return Outcome(Ending.FAILED, FAILED, f"{problem} See {folder.log}")
    if facts.exit_status is None:
        return Outcome(Ending.FAILED, FAILED, f"The job script was killed. See {folder.log}", is_guess=True)
    what = "ended the job" if ranks_started else "failed"
    message = f"The launcher {what} with status {facts.exit_status}. See {folder.log}"
    return Outcome(Ending.FAILED, facts.exit_status, message)


def _stopped_by(stop: Stop, folder: RunFolder, statuses: Mapping[int, RankStatus], tool: str) -> Outcome:
    """Describe a job that a line in logs/stop has ended."""
    rank = stop.rank or 0
    where = f"rank {rank} on {statuses[rank].host}" if rank in statuses else f"rank {rank}"
    set_rank_variable = "Set `rank_variable` in site.toml to the variable that holds it."
    match stop.reason:
        case StopReason.PROGRAM:
            return _program_failure(rank, stop.status or FAILED, folder, statuses)
        case StopReason.COLLECTED:
            return Outcome(Ending.COMPLETED, 0)
        case StopReason.CANCEL:
            return Outcome(Ending.CANCELLED, STOPPED, "The job was cancelled.")
        case StopReason.DUMP:
            return Outcome(Ending.CANCELLED, STOPPED, "The job was ended by `mpiprof cores --now`.")
        case StopReason.TIMEOUT:
            advice = f"Its stacks are kept in {folder.stacks}" if folder.stacks.exists() else f"See {folder.log}"
            return Outcome(Ending.OUT_OF_TIME, STOPPED, f"The job was stopped by --timeout. {advice}")
        case StopReason.TIME_LIMIT if stop.rank is not None:
            logs = {rank: tail(folder.profiler_log(rank), _RANK_LOG_TAIL_BYTES) for rank in statuses}
            return Outcome(Ending.OUT_OF_TIME, STOPPED, explain_time_limit(logs))
        case StopReason.TIME_LIMIT:
            message = "The job was stopped just before its time limit, to keep the reports."
            return Outcome(Ending.OUT_OF_TIME, STOPPED, message)
        case StopReason.PROFILER:
            message = f"{tool} failed on {where} before the program started: {_profilers_complaint(folder, rank)}"
            if tool == "nsys" and "mpi" in message.partition(" (more in")[0].lower():
                message += " To name the program's MPI, add --mpi openmpi or --mpi mpich."
            return Outcome(Ending.PROFILER_FAILED, ExitStatus.PROFILER_FAILED, message)
        # In the remaining cases, a rank's supervisor could not do its work.
        case StopReason.VANISHED:
            message = "The job was stopped because its run folder had been removed or moved."
        case StopReason.SCRATCH if rank in statuses and statuses[rank].supervisor:
            message = f"TMPDIR was removed under {where}."
        case StopReason.SCRATCH:
            message = f"No temporary folder has 64 MiB free for {where}. Set TMPDIR under `env` in site.toml."
        case StopReason.DUPLICATE:
            message = f"Two processes were told that they are rank {rank}. {set_rank_variable}"
        case StopReason.UNRANKED:
            message = f"The launcher did not tell the processes their rank. {set_rank_variable}"
        case _:
            message = f"The job was stopped ({stop.reason})."
    return Outcome(Ending.FAILED, ExitStatus.PROFILER_FAILED, message)


def _program_failure(rank: int, exit_status: int, folder: RunFolder, statuses: Mapping[int, RankStatus]) -> Outcome:
    """Describe a job in which this rank was the first to report a failure."""
    known_cause = _known_cause(exit_status, statuses.get(rank))
    later_ranks = [other for other, status in statuses.items() if status.program_exit and other != rank]
    launcher_was_first = any(stop.reason == StopReason.LAUNCHER for stop in folder.stops()[:1])
    has_logs = folder.rank_log(rank).exists()  # under `mpiprof run`, the output goes only to the launcher
    if later_ranks and launcher_was_first and known_cause is None:
        # Once the launcher has killed the step, the order in which the ranks fail says nothing.
        failed = ranks_phrase([rank, *later_ranks])
        message = f"The launcher ended the job, and {failed} failed. Any of them may be the cause."
        where = f" Their output is in {folder.rank_log(rank).parent}"
    elif _WAITED_IN_A_COLLECTIVE.search(tail(folder.rank_log(rank), _JOB_LOG_TAIL_BYTES)):
        message = f"Rank {rank} gave up first, in a collective that had timed out or lost another rank."
        where = f" Its output: {folder.rank_log(rank)}"
    else:
        how = known_cause or f"ended with exit status {exit_status}"
        afterwards = f" After it, {ranks_phrase(later_ranks)} failed." if later_ranks else ""
        message = f"Rank {rank} {how}, the first to fail.{afterwards}"
        where = f" Its output: {folder.rank_log(rank)}"
    if has_logs:
        message += where + _dropped_lines(folder, rank)
    return Outcome(Ending.FAILED, exit_status, message)


def _known_cause(exit_status: int, status: RankStatus | None) -> str | None:
    """Say what happened to a rank, or return None if only its exit status is known."""
    if status and status.gpu_exception:
        return "had a GPU exception"
    if status and status.out_of_memory:
        return "was killed because memory ran out"
    if status and status.unfinalized:
        return "ended without calling MPI_Finalize"
    if exit_status - SIGNAL_BASE in _FATAL_SIGNALS:
        return f"was killed by {signal.Signals(exit_status - SIGNAL_BASE).name}"
    return None


def _dropped_lines(folder: RunFolder, rank: int) -> str:
    """Quote the rank's last lines where the job's log lacks them. A launcher that aborts may not pass them on."""
    job_log = tail(folder.log, _JOB_LOG_TAIL_BYTES)
    last_lines = tail(folder.rank_log(rank), _RANK_LOG_TAIL_BYTES).splitlines()[-_MOST_QUOTED_LINES:]
    return "".join(f"\n    {line[:_MOST_QUOTED_CHARACTERS]}" for line in last_lines if line not in job_log)


def _profilers_complaint(folder: RunFolder, rank: int) -> str:
    """Quote what a profiler printed when it failed to start, without its usage text."""
    path = folder.profiler_log(rank)
    if not tail(path, 1):  # the sanitizer writes to a log of its own
        path = next(folder.path.glob(f"*.{rank}.log"), path)
    printed = tail(path, _RANK_LOG_TAIL_BYTES).partition("usage: nsys")[0].replace("=========", "")
    one_line = " ".join(printed.split())
    return f"{one_line[:_MOST_QUOTED_CHARACTERS]} (more in {path})"


def side_notes(folder: RunFolder) -> list[str]:
    """Return what else the user should know of an ended job, whether or not the job failed."""
    statuses = folder.rank_statuses().values()
    notes = []
    with_leftovers = [status.rank for status in statuses if status.left_processes]
    if with_leftovers:
        notes.append(f"The program left processes running on {ranks_phrase(with_leftovers)}. They were ended.")
    held = [status.rank for status in statuses if status.was_held]
    if held and (folder.path / "result.json").exists():
        notes.append(f"These times include the wait for a debugger on {ranks_phrase(held)}.")
    moved = next((status for status in statuses if status.other_scratch), None)
    if moved:
        notes.append(f"TMPDIR is missing, read-only or full on {moved.host}. The profiler used {moved.other_scratch}.")
    statistics = sorted(folder.path.glob("*.stats.txt"))
    if statistics:
        likewise = ", and likewise for the other ranks." if len(statistics) > 1 else ""
        notes.append(f"nsys's own statistics: {statistics[0]}{likewise}")
    return notes


def why_collection_ended(statuses: Mapping[int, RankStatus]) -> str | None:
    """Say why the collection ended while the program ran on, unless the user had asked for that."""
    reason = next((status.collection_stopped for status in statuses.values() if status.collection_stopped), "")
    return _EARLY_ENDS.get(reason)
