"""Find the ranks that hold up the others. A rank that itself waits for another is only a victim."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

from mpiprof.analysis.hang.queues import Queues, Wait
from mpiprof.results.hang import HangReason
from mpiprof.trace.flight_record import CallState, RecordedCall

# No member can finish one of these before all have started it. The root of a broadcast, say, can.
_NEED_ALL_MEMBERS = ("allreduce", "allgather", "reducescatter", "alltoall", "barrier")


class Suspicion(NamedTuple):
    """Why one rank is suspected, and the call of its own that shows it."""

    reason: HangReason
    call: RecordedCall | None = None


Suspicions = Iterator[tuple[int, Suspicion]]


def find_suspects(queues: Queues, ended: Collection[int]) -> dict[int, Suspicion]:
    """Return the suspects by their ranks. `ended` are the ranks whose programs are known to have ended."""
    suspects = dict(_in_another_call(queues))
    # Once the members of a group disagree on a collective, what they finish there says nothing.
    confused_groups = {suspicion.call.group for suspicion in suspects.values() if suspicion.call}
    suspects = dict(_stalled(queues, confused_groups)) | suspects
    # What a suspect has queued is no evidence against another rank.
    trusted = [rank for rank in queues.pending if rank not in suspects]
    waits = [wait for wait in queues.waits if not suspects.keys() >= set(wait.ranks)]
    for found in (_behind(queues, trusted), _not_started(queues, waits), _absent(queues, waits, ended)):
        suspects = dict(found) | suspects
    return suspects or dict(_in_a_deadlock(queues))


def _first_pending_collectives(queues: Queues, rank: int) -> list[RecordedCall]:
    """Return a rank's oldest pending collective of each group."""
    oldest: dict[str, RecordedCall] = {}
    for call in queues.pending[rank]:
        if not call.is_message:
            oldest.setdefault(call.group, call)
    return list(oldest.values())


def _in_another_call(queues: Queues) -> Suspicions:
    """Find the members that disagree with most of their group on its first collective that has not finished."""
    first_pending: dict[str, int] = {}
    for rank in queues.pending:
        for call in _first_pending_collectives(queues, rank):
            first_pending[call.group] = min(call.sequence, first_pending.get(call.group, call.sequence))
    for group, sequence in first_pending.items():
        by_kind: dict[tuple[str, str], list[int]] = defaultdict(list)
        for rank in queues.members[group]:
            if own_call := queues.position(rank, group).calls.get(sequence):
                by_kind[own_call.kind].append(rank)
        if len(by_kind) > 1:
            for rank in _minority(by_kind.values()):
                yield rank, Suspicion(HangReason.OTHER_CALL, queues.position(rank, group).calls[sequence])


def _minority(parties: Collection[list[int]]) -> list[int]:
    """Return the ranks outside the largest party, or all ranks if no party is the largest."""
    largest, *others = sorted(parties, key=len, reverse=True)
    is_tied = not others or len(others[0]) == len(largest)
    return [rank for party in (parties if is_tied else others) for rank in party]


def _stalled(queues: Queues, confused_groups: Collection[str]) -> Suspicions:
    """Find the ranks whose GPUs have stopped: the others have finished a collective that is still pending there."""
    # By group, how far each member with a dump has finished, in rising order.
    finished = {
        group: sorted(queues.position(rank, group).last_finished for rank in members if rank in queues.records)
        for group, members in queues.members.items()
    }

    def shows_a_stall(call: RecordedCall, is_oldest: bool) -> bool:
        counts = finished[call.group]
        has_all_dumps = len(counts) == len(queues.members[call.group])
        if any(name in call.operation.replace("_", "") for name in _NEED_ALL_MEMBERS):
            # A member without a dump may have died in the middle of the call, but then nobody gets past the next.
            return counts[-1] >= call.sequence + (0 if has_all_dumps else 1)
        all_others_finished = has_all_dumps and len(counts) > 1 and counts[1] >= call.sequence
        return is_oldest and all_others_finished

    for rank, pending in queues.pending.items():
        for call in _first_pending_collectives(queues, rank):
            if call.group not in confused_groups and shows_a_stall(call, is_oldest=call is pending[0]):
                yield rank, Suspicion(HangReason.STALLED, call)
                break


def _behind(queues: Queues, trusted: Collection[int]) -> Suspicions:
    """Find the ranks that have nothing pending, and have not queued a call that a trusted rank has."""
    peers = set()
    last_queued: dict[str, int] = defaultdict(int)
    for rank in trusted:
        for call in queues.pending[rank]:
            if call.is_message:
                peers.add(call.peer)
            else:
                last_queued[call.group] = max(last_queued[call.group], call.sequence)

    for rank, record in queues.records.items():
        if queues.pending[rank]:
            continue
        lacks_a_collective = any(
            rank in queues.members[group] and queues.position(rank, group).last_queued < sequence
            for group, sequence in last_queued.items()
        )
        if lacks_a_collective or rank in peers:
            yield rank, Suspicion(HangReason.BEHIND, record.calls[-1] if record.calls else None)


def _not_started(queues: Queues, waits: Collection[Wait]) -> Suspicions:
    """Find the ranks whose GPUs have not reached a collective that the others' have. That needs PyTorch's timing."""
    for wait in waits:
        calls = {rank: queues.pending[rank][0] for rank in wait.ranks}
        if not wait.awaited and any(call.state is CallState.STARTED for call in calls.values()):
            for rank, call in calls.items():
                if call.state is CallState.QUEUED:
                    yield rank, Suspicion(HangReason.NOT_STARTED, call)


def _absent(queues: Queues, waits: Collection[Wait], ended: Collection[int]) -> Suspicions:
    """Find the ranks without a dump that somebody waits for."""
    for wait in waits:
        for rank in wait.awaited - queues.records.keys():
            yield rank, Suspicion(HangReason.ENDED if rank in ended else HangReason.ABSENT)


def _in_a_deadlock(queues: Queues) -> Suspicions:
    """Find ranks that wait for each other in different calls. Of these, the few are suspected and not the many."""
    in_cycles = set(queues.waits)
    while True:
        awaited = {rank for wait in in_cycles for rank in wait.awaited}
        waiting = {rank for wait in in_cycles for rank in wait.ranks}
        # A wait in a cycle both holds somebody up and is held up.
        remaining = {wait for wait in in_cycles if awaited.intersection(wait.ranks) and wait.awaited & waiting}
        if remaining == in_cycles:
            break
        in_cycles = remaining
    if in_cycles:
        for rank in _minority([list(awaited.intersection(wait.ranks)) for wait in in_cycles]):
            yield rank, Suspicion(HangReason.DEADLOCK, queues.pending[rank][0])
