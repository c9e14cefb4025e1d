"""All ranks' queues of calls side by side: how far each rank has got in each process group."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from mpiprof.analysis.hang.failed_calls import with_failed_calls_pending
from mpiprof.trace.flight_record import CallState, FlightRecord, RecordedCall


@dataclass
class Position:
    """How far one rank has got with the collectives of one group."""

    calls: dict[int, RecordedCall] = field(default_factory=dict)  # by their numbers
    last_finished: int = 0  # as far as the dump shows

    @property
    def last_queued(self) -> int:
        return max([self.last_finished, *self.calls])


@dataclass(frozen=True)
class Wait:
    """Ranks whose oldest pending call is the same. The later ones most often only queue behind it."""

    ranks: tuple[int, ...]
    call: RecordedCall
    awaited: frozenset[int]  # the ranks that the call needs, and that have neither finished it nor got to it


class Queues:
    """The dumps of one job."""

    def __init__(self, records: Sequence[FlightRecord], world_size: int) -> None:
        self.members = _members_of_groups(records, world_size)
        records = with_failed_calls_pending(records, self.members)
        self.records = {record.rank: record for record in records}
        with_messages = {call.group for record in records for call in record.calls if call.is_message}
        self._positions = {record.rank: _positions(record, with_messages) for record in records}
        self.pending = {record.rank: self._still_pending(record) for record in records}
        self.waits = [*self._waits_in_collectives(), *self._waits_in_messages()]

    def position(self, rank: int, group: str) -> Position:
        return self._positions.get(rank, {}).get(group) or Position()

    def _still_pending(self, record: FlightRecord) -> list[RecordedCall]:
        """Return a rank's pending calls. A collective is over once a later one of its group has finished."""
        unfinished = (call for call in record.calls if call.state is not CallState.FINISHED)
        return [
            call
            for call in unfinished
            if call.is_message or call.sequence > self.position(record.rank, call.group).last_finished
        ]

    def _waits_in_collectives(self) -> list[Wait]:
        ranks_in: dict[tuple[str, int], list[int]] = defaultdict(list)
        for rank, calls in sorted(self.pending.items()):
            if calls and not calls[0].is_message:
                ranks_in[calls[0].group, calls[0].sequence].append(rank)
        waits = []
        for (group, sequence), ranks in ranks_in.items():
            others = self.members[group].difference(ranks)
            awaited = frozenset(rank for rank in others if self.position(rank, group).last_finished < sequence)
            by_kind: dict[tuple[str, str], list[int]] = defaultdict(list)
            for rank in ranks:
                by_kind[self.pending[rank][0].kind].append(rank)
            for alike in by_kind.values():
                calls = [self.pending[rank][0] for rank in alike]
                with_line = (call for call in calls if call.file)  # not every dump has stacks
                waits.append(Wait(tuple(alike), next(with_line, calls[0]), awaited))
        return waits

    def _waits_in_messages(self) -> list[Wait]:
        waits = []
        for rank in sorted(self.pending):
            if messages := self._oldest_messages(rank):
                unanswered = [call for call in messages if not self._is_answered(rank, call)]
                awaited = frozenset(call.peer for call in unanswered if call.peer is not None)
                waits.append(Wait((rank,), (unanswered or messages)[0], awaited))
        return waits

    def _oldest_messages(self, rank: int) -> list[RecordedCall]:
        """Return a rank's oldest pending call if that is a message, with the others of its batch."""
        calls = self.pending.get(rank)
        if not calls or not calls[0].is_message:
            return []
        batch = (calls[0].group, calls[0].sequence)
        return [call for call in calls if call.is_message and (call.group, call.sequence) == batch]

    def _is_answered(self, rank: int, message: RecordedCall) -> bool:
        """Whether a message's peer has got to the matching receive or send."""
        return message.peer is not None and any(
            other.peer == rank and other.group == message.group and other.operation != message.operation
            for other in self._oldest_messages(message.peer)
        )


def _members_of_groups(records: Sequence[FlightRecord], world_size: int) -> dict[str, set[int]]:
    """Return each group's ranks. Where no dump lists them, they are the ranks whose dumps know the group."""
    members: dict[str, set[int]] = defaultdict(set)
    listed = set()
    for record in records:
        for name, group in record.groups.items():
            members[name].add(record.rank)
            if name not in listed and (group.members or group.is_world):
                members[name].update(group.members or range(world_size))
                listed.add(name)
    return members


def _positions(record: FlightRecord, groups_with_messages: set[str]) -> dict[str, Position]:
    positions: dict[str, Position] = defaultdict(Position)
    for call in record.calls:
        if call.is_message:
            continue
        position = positions[call.group]
        position.calls[call.sequence] = call
        if call.state is CallState.FINISHED:
            position.last_finished = max(position.last_finished, call.sequence)
    if record.span_ns is not None:
        return positions
    # This dump holds only pending calls, so a call that it lacks may have finished.
    for name, group in record.groups.items():
        position = positions[name]
        if position.calls:
            position.last_finished = min(position.calls) - 1
        elif name not in groups_with_messages:
            position.last_finished = group.last_finished or 0
    return positions
