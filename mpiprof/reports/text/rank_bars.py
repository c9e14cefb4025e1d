"""The table of ranks, with a bar that shows where each rank's time goes."""

from collections.abc import Sequence
from typing import NamedTuple

from rich.console import Console
from rich.text import Text

from mpiprof.reports.causes import late_ranks_by_cause
from mpiprof.reports.figures import time_parts
from mpiprof.reports.text.layout import print_table, print_text
from mpiprof.results.timeline import RankTimes, TimelineSummary
from mpiprof.wording import duration

_MOST_RANKS = 8  # without --details
_LEAST_BUSY_RANKS = 3  # of those
_BAR_WIDTH = 30
_EXTRA_COLUMN_WIDTH = 10  # the bar gives up this much for each of I/O, unmatched time and the programs' names
_NOTABLE_PART_RATIO = 100  # each of these two gets a column unless the longest bar is this many times longer


class _BarPart(NamedTuple):
    """How a bar shows one of a rank's `TimeParts`. The parts differ in their mark as well as in their colour."""

    name: str
    mark: str
    colour: str
    is_always_shown: bool = True


_PARTS = [  # in the order of `TimeParts`
    _BarPart("work", "#", "blue"),
    _BarPart("wait", ".", "yellow"),
    _BarPart("transfer", "=", "cyan"),
    _BarPart("I/O", "o", "green", is_always_shown=False),
    _BarPart("unmatched", "?", "magenta", is_always_shown=False),
]


def print_ranks(timeline: TimelineSummary, console: Console, details: bool) -> None:
    """Print the table of ranks, unless no rank communicated."""
    ranks = timeline.per_rank
    if all(rank.mpi_s is None and rank.nccl_s is None for rank in ranks):
        return
    late = {rank for cause_ranks in late_ranks_by_cause(timeline) for rank in cause_ranks}
    shown = ranks if details else most_telling(ranks, late)

    all_times = [time_parts(rank) for rank in ranks]
    longest_s = max(*map(sum, all_times), 1e-12)
    places = [
        place
        for place, part in enumerate(_PARTS)
        if part.is_always_shown or any(times[place] > longest_s / _NOTABLE_PART_RATIO for times in all_times)
    ]
    parts = [_PARTS[place] for place in places]
    width = _BAR_WIDTH - _EXTRA_COLUMN_WIDTH * sum(not part.is_always_shown for part in parts)
    if ranks[0].program:
        width = max(width - _EXTRA_COLUMN_WIDTH, _EXTRA_COLUMN_WIDTH)

    def cells(rank: RankTimes) -> list[str | Text]:
        times_s = [time_parts(rank)[place] for place in places]
        label = Text("late", "bold red") if rank.rank in late else ""
        name = f"{rank.program[:_EXTRA_COLUMN_WIDTH]} {rank.rank}" if rank.program else str(rank.rank)
        return [name, *map(duration, times_s), _bar(times_s, parts, width, longest_s), label]

    time_heads = [Text.assemble(f"{part.name} ", (part.mark, part.colour)) for part in parts]
    bar_column = len(parts) + 1
    print_table(console, ["rank", *time_heads, Text(), ""], map(cells, shown), left=(bar_column, bar_column + 1))
    if len(shown) < len(ranks):
        print_text(console, f"These have the most and the least work. --details lists all {len(ranks)} ranks.", "dim")


def most_telling(ranks: list[RankTimes], late: set[int]) -> list[RankTimes]:
    """Return as many ranks as fit: the late ones, those with the most work, and those with the least."""
    if len(ranks) <= _MOST_RANKS:
        return ranks
    by_work = sorted(ranks, key=lambda rank: (rank.rank not in late, -rank.useful_s))
    chosen = by_work[: _MOST_RANKS - _LEAST_BUSY_RANKS] + by_work[-_LEAST_BUSY_RANKS:]
    return sorted(chosen, key=lambda rank: rank.rank)


def _bar(times_s: Sequence[float], parts: Sequence[_BarPart], width: int, longest_s: float) -> Text:
    """Draw one rank's bar. The end of each part is rounded, not its length, so that the errors do not add up."""
    bar = Text()
    reached_s = 0.0
    for time_s, part in zip(times_s, parts, strict=True):
        reached_s += time_s
        end = round(width * reached_s / longest_s)
        bar.append(part.mark * (end - len(bar)), part.colour)
    return bar
