"""Tell gloo's failed collectives from its finished ones. Its flight recorder marks both alike.

Once one rank has given up, the others' calls fail too, so the dumps of a failed job may show nothing pending. But a
collective cannot have finished unless all members have queued it, and have queued it alike.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from mpiprof.trace.flight_record import CallState, FlightRecord, RecordedCall


def with_failed_calls_pending(records: Sequence[FlightRecord], members: Mapping[str, set[int]]) -> list[FlightRecord]:
    """Return the records with each call of the state OVER either finished or pending."""
    first_failed: dict[str, int] = {}
    if any(record.asked_at_ns is None for record in records):
        groups = {call.group for record in records for call in record.calls if call.state is CallState.OVER}
        record_of = {record.rank: record for record in records}
        first_failed = {group: _first_failed(group, members[group], record_of) for group in groups}

    def settled(call: RecordedCall) -> RecordedCall:
        if call.state is not CallState.OVER:
            return call
        has_failed = call.group in first_failed and call.sequence >= first_failed[call.group]
        return replace(call, state=CallState.QUEUED if has_failed else CallState.FINISHED)

    return [replace(record, calls=tuple(map(settled, record.calls))) for record in records]


def _first_failed(group: str, members: Collection[int], record_of: Mapping[int, FlightRecord]) -> int:
    """Return the number of a group's first collective that cannot have finished."""
    records = [record_of[rank] for rank in members if rank in record_of]
    doubtful = []
    kinds: dict[int, set[tuple[str, str]]] = defaultdict(set)
    for record in records:
        calls = [call for call in record.calls if call.group == group]
        if calls or record.goes_back_to_start:
            doubtful.append(max((call.sequence for call in calls), default=0) + 1)  # it has not queued this one
        doubtful += [call.sequence for call in calls if call.state is CallState.QUEUED]
        if calls and calls[-1] is record.calls[-1] and record.asked_at_ns is None and len(records) < len(members):
            doubtful.append(calls[-1].sequence)  # it failed here, and a member may be gone
        for call in calls:
            kinds[call.sequence].add(call.kind)
    doubtful += [sequence for sequence, seen in kinds.items() if len(seen) > 1]
    return min(doubtful)
