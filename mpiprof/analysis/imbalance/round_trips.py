"""Tell whether a delay lies in round trips: a host's waits for small results from a GPU that is otherwise idle."""

import numpy as np

from mpiprof.analysis.imbalance.candidates import CauseCandidate
from mpiprof.analysis.thresholds import imbalance as thresholds
from mpiprof.analysis.timeline.activities import Timeline
from mpiprof.columnar.arrays import covered, group_sum, union


def is_in_round_trips(timeline: Timeline, candidate: CauseCandidate) -> bool:
    """Whether the late ranks' extra time in round trips is most of their excess."""
    trips = timeline.blocking_calls[timeline.blocking_calls.is_round_trip]
    profile = candidate.profile
    if len(trips) == 0 or candidate.on_gpu:
        return False
    is_segment = profile.pieces < len(timeline.segments)
    segments = profile.pieces[is_segment]
    in_trips = covered(*union(trips.start, trips.end), timeline.bounds[segments], timeline.bounds[segments + 1])
    by_rank = profile.by_rank(group_sum(profile.of_piece[is_segment], in_trips, len(profile.occurrences)))
    extra = (by_rank[candidate.group] - by_rank[profile.peers].min()).sum()
    return bool(extra > candidate.excess.sum() / 2)


def makes_more_round_trips(timeline: Timeline, candidate: CauseCandidate) -> bool:
    """Whether the late ranks make far more round trips than any other rank."""
    trips = timeline.blocking_calls[timeline.blocking_calls.is_round_trip]
    counts = np.bincount(trips.start // timeline.axis.span, minlength=candidate.profile.ranks)
    others = counts[~candidate.group]
    return len(others) > 0 and bool(counts[candidate.group].min() > thresholds.MORE_ROUND_TRIPS_FACTOR * others.max())
