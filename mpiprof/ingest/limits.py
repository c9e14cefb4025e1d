"""Refuse a run whose analysis would not end in a useful time, as soon as one of its reports shows that."""

import numpy as np

from mpiprof.columnar.arrays import is_sorted
from mpiprof.errors import MpiprofError
from mpiprof.trace.events import RankTrace, Spans

MOST_OPEN_RANGES = 1_000_000  # on one rank at one time
MOST_NAMES = 500_000  # of ranges and kernels, on all ranks together
MOST_COMMUNICATORS = 500_000  # on one rank


def check_rank(rank_trace: RankTrace) -> None:
    """Refuse a rank that is past a limit by itself."""
    if len(rank_trace.comms) > MOST_COMMUNICATORS:
        raise MpiprofError(
            f"{rank_trace.file} has over {MOST_COMMUNICATORS:,} communicators, which is more than mpiprof merges.",
            fix="Trace fewer iterations, or make each communicator only once.",
        )
    if _nest_deeper_than(rank_trace.events.ranges, MOST_OPEN_RANGES):
        raise MpiprofError(
            f"In {rank_trace.file}, over {MOST_OPEN_RANGES:,} ranges are open at once, which is more than "
            "mpiprof merges.",
            fix="Look for a push without its pop.",
        )


def names_in(rank_trace: RankTrace) -> set[str]:
    """Return the names of a rank's ranges and kernels."""
    events = rank_trace.events
    names: set[str] = set()
    for table in (events.ranges, events.gpu_ops):
        used = np.flatnonzero(np.bincount(table.name + 1)[1:])
        names.update(events.names[name] for name in used.tolist())
    return names


def check_names(names: set[str]) -> None:
    """Refuse a run whose ranks so far have too many names of ranges and kernels."""
    if len(names) > MOST_NAMES:
        raise MpiprofError(
            f"The ranges and kernels have over {MOST_NAMES:,} different names, which is more than mpiprof merges.",
            fix="Give a range the same name in each iteration, or trace fewer iterations.",
        )


def _nest_deeper_than(ranges: Spans, depth: int) -> bool:
    if len(ranges) <= depth:
        return False
    # More than `depth` are open if a range begins before all but `depth` of the earlier ones have ended.
    starts = ranges.start if is_sorted(ranges.start) else np.sort(ranges.start)
    return bool((starts[depth:] < np.sort(ranges.end)[:-depth]).any())
