"""From the dumps of a job's ranks to the section `hang` of its result."""

import statistics
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from mpiprof.analysis.hang.queues import Queues, Wait
from mpiprof.analysis.hang.suspects import Suspicion, find_suspects
from mpiprof.analysis.thresholds.hang import LEAST_SILENCE_S, LEAST_UNEXPLAINED_SILENCE_S, OTHER_RUN_GAP_S
from mpiprof.results.hang import Hang, HangCall, HangReason, HangSuspect, WaitingRanks
from mpiprof.trace.flight_record import FlightRecord, RecordedCall


def analyse_hang(records: Sequence[FlightRecord], world_size: int, ended: Collection[int] = ()) -> Hang | None:
    """Say who waits for whom. Return None for dumps that mpiprof has taken of a job that was getting on."""
    queues = Queues(records, world_size)
    suspects = find_suspects(queues, ended)
    if all(record.asked_at_ns is not None for record in records):
        least_s = LEAST_SILENCE_S if suspects else LEAST_UNEXPLAINED_SILENCE_S
        if not queues.waits or min(map(_silence_s, records)) < least_s:
            return None

    stalled = {rank for rank, suspicion in suspects.items() if suspicion.reason is HangReason.STALLED}
    waiting = [
        WaitingRanks(ranks, _described(queues, ranks[0], wait.call), sorted(wait.awaited), _waited_s(queues, wait))
        for wait in queues.waits
        if (ranks := [rank for rank in wait.ranks if rank not in stalled])
    ]

    def place_in_list(row: WaitingRanks) -> tuple[bool, bool, int, int]:
        are_suspects = row.ranks[0] in suspects
        waits_only_for_victims = bool(row.waits_for) and suspects.keys().isdisjoint(row.waits_for)
        return are_suspects, waits_only_for_victims, -len(row.ranks), row.ranks[0]

    return Hang(sorted(suspects), sorted(waiting, key=place_in_list), _grouped(queues, suspects))


def world_size_of(records: Sequence[FlightRecord]) -> int:
    """Return the least number of ranks that the job can have had."""
    worlds = (group.members for record in records for group in record.groups.values() if group.is_world)
    return max([*map(len, worlds), *(record.rank + 1 for record in records)], default=0)


def from_another_run(records: Sequence[FlightRecord]) -> list[int]:
    """Return the ranks whose dumps are left over from an earlier run. By default each run writes to the same files."""
    spans = {record.rank: record.span_ns for record in records if record.span_ns}
    if not spans:
        return []
    usual_start_ns = statistics.median_high(start_ns for start_ns, _ in spans.values())
    return [rank for rank, (_, end_ns) in spans.items() if end_ns < usual_start_ns - OTHER_RUN_GAP_S * 1e9]


def _silence_s(record: FlightRecord) -> float:
    """Return how long before its dump a rank last queued or finished a call."""
    return ((record.asked_at_ns or 0) - record.last_active_ns) / 1e9


def _waited_s(queues: Queues, wait: Wait) -> float | None:
    """Return for how long the first of these ranks had waited, if the dumps say when they were taken."""
    waits_ns = [
        asked_at_ns - queues.pending[rank][0].queued_ns
        for rank in wait.ranks
        if (asked_at_ns := queues.records[rank].asked_at_ns) is not None
    ]
    return round(max(waits_ns) / 1e9, 3) if len(waits_ns) == len(wait.ranks) else None


def _described(queues: Queues, rank: int, call: RecordedCall) -> HangCall:
    group = queues.records[rank].groups[call.group].description
    return HangCall(call.operation, call.sequence, group, call.data or None, call.file, call.line)


def _grouped(queues: Queues, suspects: Mapping[int, Suspicion]) -> list[HangSuspect]:
    """Join the ranks that have the same reason and call. The surest reason comes first."""
    ranks_of: dict[tuple[HangReason, HangCall | None], list[int]] = defaultdict(list)
    for rank, (reason, call) in sorted(suspects.items()):
        ranks_of[reason, _described(queues, rank, call) if call else None].append(rank)
    grouped = [HangSuspect(ranks, reason, call) for (reason, call), ranks in ranks_of.items()]
    return sorted(grouped, key=lambda suspect: list(HangReason).index(suspect.reason))
