"""Where the ranks spend their time outside MPI and NCCL, by function.

All times are those of one rank. `min_s`, `mean_s` and `max_s` are taken over the ranks that have samples.
"""

from dataclasses import dataclass, field

from mpiprof.results.json_marks import ABSENT_IF_NONE


@dataclass(frozen=True)
class Hotspot:
    """A function's own time, which leaves out the time in the functions that it calls."""

    function: str | None  # None: all the unnamed code of a module
    file: str | None
    line: int | None  # the function's busiest line, over all ranks
    module: str | None
    mean_s: float
    min_s: float
    max_s: float
    max_rank: int


@dataclass(frozen=True)
class CallTreeRow:
    """A function's time under one chain of callers, with the time in the functions that it calls."""

    depth: int  # 0 for an outermost function. A row's caller is the nearest row above it that is less deep
    function: str | None  # None: unnamed code of the module
    file: str | None
    module: str | None
    mean_s: float
    min_s: float
    max_s: float
    max_rank: int


@dataclass(frozen=True)
class Profile:
    """The profile of a run. A run without samples has an empty one."""

    hotspots: list[Hotspot] = field(default_factory=list)  # by `mean_s`, the longest first
    call_tree: list[CallTreeRow] = field(default_factory=list)  # each row is followed by its callees, the longest first
    sampled_ranks: list[int] = field(default_factory=list)
    sampled_s: float | None = None  # the mean rank's time in all functions, listed or not
    sample_count: int = 0  # on all ranks together
    # True if the times were measured at each entry and exit of a function, and not sampled.
    instrumented: bool | None = field(default=None, metadata=ABSENT_IF_NONE)
