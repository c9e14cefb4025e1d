"""Choose the rank to attach to, and reach its node."""

import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass

from mpiprof.debug.attach_target import AttachRequest
from mpiprof.debug.backtrace import Backtrace
from mpiprof.debug.nodes import Nodes
from mpiprof.errors import MpiprofError
from mpiprof.launch.jobs import state_of
from mpiprof.run.folder import RunFolder
from mpiprof.run.manifest import Manifest, read_manifest
from mpiprof.run.rank_status import RankStatus
from mpiprof.workflows.stacks import has_ended, nodes_of

_NODE_TIMEOUT_S = 600
_ASK_SCHEDULER_EVERY_S = 10
# Each look reads a status file for every rank, so a large job is looked at less often.
_MOST_RANKS_OF_A_SMALL_JOB = 64
_SMALL_JOB_PAUSE_S = 0.3
_LARGE_JOB_PAUSE_S = 2
_CUDA_TOOLS = ("nsys", "ncu", "sanitizer")


@dataclass(frozen=True)
class ChosenRank:
    """The rank to attach to, and the way to its node."""

    status: RankStatus
    nodes: Nodes
    request: AttachRequest
    also_held: list[int]  # the other ranks that wait for a debugger

    def __str__(self) -> str:
        state = f"is held {self.status.hold}" if self.status.hold else "is running"
        return f"Rank {self.status.rank} on {self.status.host} (pid {self.request.pid}) {state}."

    def open_debugger(self) -> int:
        """Run a debugger on the rank's node with the user's terminal, and give the exit status."""
        return self.nodes.run_interactively(self.status.host or "", asdict(self.request))

    def backtrace(self) -> Backtrace:
        """Fetch the rank's backtrace. That releases a rank that is held, unless it has failed."""
        host = self.status.host or ""
        answer = self.nodes.ask({host: asdict(self.request)}, _NODE_TIMEOUT_S)[host]
        if isinstance(answer, str):  # the node was not reached
            raise MpiprofError(f"{answer}.")
        if "error" in answer:
            raise MpiprofError(answer["error"])
        return Backtrace(**answer["backtrace"])


def choose_rank(folder: RunFolder, rank: int | None, debugger: str | None, notify: Callable[[str], None]) -> ChosenRank:
    """Find this rank, or with None, a held one. This waits if the job has not started yet, or a hold is expected."""
    manifest = read_manifest(folder.path)
    if rank is not None and rank >= manifest.ranks:
        raise MpiprofError(f"There is no rank {rank}: the ranks are 0 to {manifest.ranks - 1}.")
    status, statuses = _wait_for_rank(folder, manifest, rank, notify)
    hold = status.hold
    request = AttachRequest(
        rank=status.rank,
        pid=hold.pid if hold else status.pid or 0,
        hold_reason=hold.reason if hold else None,
        debugger=debugger,
        beside_a_cuda_tool=manifest.tool in _CUDA_TOOLS,
    )
    also_held = [other.rank for other in _held(statuses) if other is not status]
    return ChosenRank(status, nodes_of(folder, manifest, statuses), request, also_held)


def _wait_for_rank(
    folder: RunFolder, manifest: Manifest, rank: int | None, notify: Callable[[str], None]
) -> tuple[RankStatus, dict[int, RankStatus]]:
    """Wait until a rank can be attached to. Give its status, and the statuses of all ranks at that moment."""
    pause_s = _SMALL_JOB_PAUSE_S if manifest.ranks <= _MOST_RANKS_OF_A_SMALL_JOB else _LARGE_JOB_PAUSE_S
    next_check = 0.0
    has_notified = False
    while True:
        if time.monotonic() >= next_check or folder.job_facts().exit_status is not None:
            _check_that_job_runs(folder, manifest)
            next_check = time.monotonic() + _ASK_SCHEDULER_EVERY_S
        statuses = folder.rank_statuses()
        status = _first_held(statuses, manifest) if rank is None else _if_ready(rank, statuses, manifest)
        if status:
            return status, statuses
        if not has_notified:
            awaited = "a rank to be held" if rank is None else f"rank {rank}"
            notify(f"Waiting for {awaited}. Ctrl-C leaves the job running.")
            has_notified = True
        time.sleep(pause_s)


def _check_that_job_runs(folder: RunFolder, manifest: Manifest) -> None:
    state = state_of(folder)
    if state.phase == "ended":
        if manifest.on_exception == "core":
            advice = "See `mpiprof cores`."
        elif manifest.on_exception:
            advice = "See `mpiprof status`."
        else:
            advice = "To hold a rank that fails, submit it again with --on-exception wait."
        raise MpiprofError(f"{folder.path.name} has ended, so there is nothing to attach to. {advice}")
    if state.phase == "unknown" and not folder.rank_statuses():
        raise MpiprofError(f"No rank of {folder.path.name} has started; its state is {state}.")


def _first_held(statuses: Mapping[int, RankStatus], manifest: Manifest) -> RankStatus | None:
    """Choose a held rank, preferably one that has failed. None means that a hold may yet come."""
    if held := _held(statuses):
        failed = [status for status in held if status.hold and status.hold.has_failed]
        return (failed or held)[0]
    if _yet_to_be_held(statuses, manifest) or manifest.on_exception == "wait":
        return None
    raise MpiprofError(
        "No rank is held. If one is yet to reach a breakpoint(), try again once the job's output says so. "
        "Or choose one with --rank R; `mpiprof stacks` shows where each is."
    )


def _if_ready(rank: int, statuses: Mapping[int, RankStatus], manifest: Manifest) -> RankStatus | None:
    """Give a rank's status once the rank has started, and has reached its hold at start-up if it has one."""
    status = statuses.get(rank)
    if status is None:
        return None
    if has_ended(status):
        raise MpiprofError(f"Rank {rank} has ended. `mpiprof stacks` shows where the others are.")
    return status if status.pid and rank not in _yet_to_be_held(statuses, manifest) else None


def _held(statuses: Mapping[int, RankStatus]) -> list[RankStatus]:
    return [status for status in statuses.values() if status.hold and not has_ended(status)]


def _yet_to_be_held(statuses: Mapping[int, RankStatus], manifest: Manifest) -> list[int]:
    """List the ranks of --wait-for-attach that have not reached their hold."""
    return [rank for rank in manifest.held_ranks or () if rank not in statuses or not statuses[rank].was_held]
