"""From the blame on each piece of work to the few causes worth telling."""

from dataclasses import dataclass

import numpy as np

from mpiprof.analysis.blame import Blame
from mpiprof.analysis.suspects import Suspect, find_suspects
from mpiprof.analysis.time_slicing import TimeSlicing
from mpiprof.analysis.timeline import Kind, Timeline
from mpiprof.analysis.workload import Workload
from mpiprof.trace.arrays import containing, group_sum
from mpiprof.trace.merged import Trace
from mpiprof.trace.table import Array

# Shares of the window, in the waiting of the mean rank.
IMBALANCED = 0.05
_HEADLINE = 0.025
_MINOR = 0.01
_MOST_ACTIVITIES = 20
_MOST_CAUSES = 8
_EARLY = 0.15  # of a rank's calls


@dataclass(frozen=True)
class Ranking:
    headline: list[Suspect]
    minor: list[Suspect]


def rank_suspects(trace: Trace, timeline: Timeline, blame: Blame, slicing: TimeSlicing, window_ns: float) -> Ranking:
    whole = window_ns * trace.size
    cost = blame.by_activity * (timeline.activities.kind <= Kind.TRANSFER)
    suspects = []
    for activity in np.argsort(-cost)[:_MOST_ACTIVITIES].tolist():
        if cost[activity] >= _MINOR * whole / 2 and cost[activity] > 0:
            workload = Workload(timeline, activity, blame.by_piece, trace.size)
            if len(workload.occurrences):
                suspects += find_suspects(
                    workload, _early(trace, timeline, workload), _unseen_waiters(timeline, workload)
                )
    suspects.sort(key=lambda suspect: -suspect.cost)

    # A long start-up must not dwarf a fault that would go on for as long as the job does.
    start_up_wait = sum(suspect.cost for suspect in suspects if suspect.pattern == "start-up")
    steady_whole = max(whole - start_up_wait * trace.size / max(trace.size - 1, 1), whole / 10)
    suspects = [s for s in suspects if s.cost >= _MINOR * (whole if s.pattern == "start-up" else steady_whole)]
    real = [suspect for suspect in suspects if not slicing.could_explain(suspect)][:_MOST_CAUSES]
    steady = [s for s in real if s.pattern != "start-up" and s.cost >= _HEADLINE * steady_whole]
    if sum(suspect.cost for suspect in steady) < IMBALANCED * steady_whole:
        steady = [suspect for suspect in real if suspect.cost >= _HEADLINE * whole]
    headline = [suspect for suspect in steady if suspect.cost >= steady[0].cost / 10]
    # Ranks with different roles always differ a little in their time inside calls.
    minor = [s for s in real if s not in headline and timeline.activities.kind[s.workload.activity] != Kind.TRANSFER]
    return Ranking(headline, minor)


def _early(trace: Trace, timeline: Timeline, workload: Workload) -> Array:
    """Occurrences that begin before a rank has made more than the first few of its calls."""
    calls, tape = trace.events.calls, timeline.tape
    begins = np.zeros(len(workload.occurrences), np.int64)
    begins[workload.of_piece[::-1]] = timeline.pieces.start[workload.pieces[::-1]]
    rank = workload.occurrences.rank
    total = np.bincount(calls.rank, minlength=trace.size)
    made = np.searchsorted(tape.at(calls.rank, calls.start), tape.at(rank, begins)) - (np.cumsum(total) - total)[rank]
    return (made <= np.maximum(_EARLY * total[rank], 3)) & (total[rank] - made >= 10)


def _unseen_waiters(timeline: Timeline, workload: Workload) -> Array:
    pieces = timeline.pieces[workload.pieces]
    hidden = containing(timeline.hidden.start, timeline.hidden.end, timeline.tape.at(pieces.rank, pieces.start)) >= 0
    unseen, total = (group_sum(pieces.rank, pieces.duration * rows, workload.ranks) for rows in (hidden, 1))
    return unseen > total / 2
