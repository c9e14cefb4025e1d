"""Sample every rank of a running job, and keep the result."""

import contextlib
import json
import os
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import datetime

from mpiprof.debug.grouping import merge_sightings
from mpiprof.debug.nodes import Nodes
from mpiprof.debug.rank_stack import RankStack
from mpiprof.errors import MpiprofError
from mpiprof.ingest.kept_stacks import read_stacks
from mpiprof.launch.jobs import state_of
from mpiprof.results.hang import Hang
from mpiprof.results.json_form import from_json, to_json
from mpiprof.results.stacks import SCHEMA, Stacks
from mpiprof.run.folder import RunFolder
from mpiprof.run.manifest import Manifest, read_manifest
from mpiprof.run.rank_status import RankStatus

_NODE_PATIENCE_S = 240  # how long a node may take to answer, beyond the time that it watches for


def stacks(folder: RunFolder, seconds: int, notify: Callable[[str], None]) -> Stacks:
    """Watch a job's ranks for some seconds. For a job that has ended, return the stacks that were kept."""
    manifest = read_manifest(folder.path)
    state = state_of(folder)
    # The stacks of ranks that are being stopped would only spoil those that were kept.
    if state.phase == "ended" or (folder.stops() and folder.stacks.exists()):
        return _of_an_ended_job(folder, notify)
    statuses = folder.rank_statuses()
    if not any(status.pid for status in statuses.values()):
        raise MpiprofError(
            f"No rank of {folder.path.name} has started; the job is {state}.",
            fix="Try again later. Under a tool that wraps the launcher, the ranks cannot be found.",
        )

    notify(f"Watching {manifest.ranks} {'ranks' if manifest.ranks > 1 else 'rank'} for {seconds} s.")
    taken = datetime.now().astimezone()
    rank_stacks = _watch(nodes_of(folder, manifest, statuses), statuses, manifest.ranks, seconds)
    rank_stacks = _with_late_endings(rank_stacks, folder)
    if any(stack.place or stack.held for stack in rank_stacks):
        result = _grouped(rank_stacks, folder, taken, seconds)
        _keep(folder, result)
        return result
    if problems := [stack.problem for stack in rank_stacks if stack.problem]:
        raise MpiprofError(f"No rank could be sampled: {problems[0]}.")
    return _of_an_ended_job(folder, notify)


def has_ended(status: RankStatus) -> bool:
    """Whether a rank's program has ended, even if its profiler is still at work."""
    return status.program_exit is not None or status.done


def nodes_of(folder: RunFolder, manifest: Manifest, statuses: Mapping[int, RankStatus]) -> Nodes:
    """Return the way to run commands on the job's nodes."""
    facts = folder.job_facts()
    # A site's own launch line makes its allocation, which only the ranks know. Older runs' ranks did not note it.
    allocation = next((status.slurm_job for status in statuses.values() if status.slurm_job), None)
    if allocation is None and manifest.scheduler == "slurm":
        allocation = facts.allocation
    return Nodes(allocation, facts.cluster)


def _of_an_ended_job(folder: RunFolder, notify: Callable[[str], None]) -> Stacks:
    kept = read_stacks(folder)
    if kept is None:
        raise MpiprofError(
            f"{folder.path.name} has ended, and no stacks were taken while it ran.",
            fix="To catch a hang, submit it again with --timeout T.",
        )
    notify("The job has ended. These stacks were taken while it ran.")
    return kept


def _watch(nodes: Nodes, statuses: Mapping[int, RankStatus], rank_count: int, seconds: int) -> list[RankStack]:
    """Have each node sample its running ranks. The other ranks get a stack that says why they were not sampled."""
    rank_stacks = []
    running_by_host: dict[str, list[tuple[int, int]]] = defaultdict(list)  # pairs of rank and process id
    for rank in range(rank_count):
        status = statuses.get(rank)
        if status and has_ended(status):
            rank_stacks.append(RankStack(rank, ended=True))
        elif status and status.hold:
            rank_stacks.append(RankStack(rank, held=str(status.hold)))
        elif status and status.host and status.pid:
            running_by_host[status.host].append((rank, status.pid))
        else:
            rank_stacks.append(RankStack(rank, problem="it has not started"))
    if not running_by_host:
        return rank_stacks

    requests = {host: {"watch": seconds, "pids": running} for host, running in running_by_host.items()}
    for host, answer in nodes.ask(requests, seconds + _NODE_PATIENCE_S).items():
        if isinstance(answer, str):  # it says why the node gave no stacks
            rank_stacks += [RankStack(rank, problem=answer) for rank, _ in running_by_host[host]]
        else:
            rank_stacks += [RankStack(**fields) for fields in answer]
    return rank_stacks


def _with_late_endings(rank_stacks: list[RankStack], folder: RunFolder) -> list[RankStack]:
    """Mark as ended the ranks that could not be sampled because they ended meanwhile."""
    ended = {rank for rank, status in folder.rank_statuses().items() if has_ended(status)}
    return [
        RankStack(stack.rank, ended=True) if stack.problem and stack.rank in ended else stack for stack in rank_stacks
    ]


def _grouped(rank_stacks: list[RankStack], folder: RunFolder, taken: datetime, seconds: int) -> Stacks:
    """Group the ranks' stacks, and add when they were taken."""
    started_s = folder.job_facts().started_s
    when = {
        "schema": SCHEMA,
        "run": folder.path.name,
        "taken": taken.isoformat(timespec="seconds"),
        "after_s": max(round(taken.timestamp() - started_s), 0) if started_s else None,
        "watched_s": seconds,
    }
    hang = _hang(rank_stacks)
    return replace(from_json(Stacks, when | to_json(merge_sightings(rank_stacks, seconds, hang))), hang=hang)


def _hang(rank_stacks: list[RankStack]) -> Hang | None:
    """Return who waits for whom by the ranks' flight recorders, if this is a PyTorch job in which some rank does."""
    dumps = {stack.rank: stack.flight_dump for stack in rank_stacks if stack.flight_dump}
    if not dumps:
        return None
    from mpiprof.workflows.hang import hang_of_running_job  # it loads the readers, which takes a while

    return hang_of_running_job(dumps, len(rank_stacks), [stack.rank for stack in rank_stacks if stack.ended])


def _keep(folder: RunFolder, result: Stacks) -> None:
    """Write stacks.json in one step, since another mpiprof may be reading or writing it."""
    draft = folder.stacks.with_name(f".stacks.{os.getpid()}.{time.time_ns()}")
    with contextlib.suppress(OSError):  # the stacks are printed in any case
        draft.write_text(json.dumps(to_json(result), indent=2) + "\n", encoding="utf-8")
        draft.replace(folder.stacks)
