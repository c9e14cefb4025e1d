"""Where the ranks of a running job were."""

from dataclasses import dataclass, field
from enum import StrEnum

from mpiprof.results.hang import Hang
from mpiprof.results.json_marks import ABSENT_IF_NONE

SCHEMA = 1


class StacksVerdict(StrEnum):
    """Whether the job gets on."""

    MOVING = "moving"
    SLOW = "slow"
    PROBABLY_STUCK = "probably stuck"
    STUCK = "stuck"
    HELD = "held"  # the job waits for a debugger
    UNCLEAR = "unclear"


class GroupState(StrEnum):
    """What a group of ranks did while it was watched."""

    MOVING = "moving"
    POLLING = "polling"
    STILL = "still"
    HELD = "held"
    ENDED = "ended"
    NOT_SAMPLED = "not sampled"


@dataclass(frozen=True)
class StackGroup:
    """Ranks that have the same stack."""

    ranks: list[int]
    summary: str
    state: GroupState
    call: str | None  # the library call that the ranks are in
    # The place in the program's own code.
    function: str | None
    file: str | None
    line: int | None
    frames: list[str]  # the innermost first


@dataclass(frozen=True)
class Stacks:
    """The result of `mpiprof stacks`, which the run folder keeps as stacks.json."""

    schema: int
    run: str
    taken: str  # ISO 8601, with the UTC offset
    after_s: int | None  # since the job's start
    watched_s: int
    verdict: StacksVerdict
    summary: str
    odd_ranks: list[int]  # the ranks to look at first
    groups: list[StackGroup]  # the largest first
    hang: Hang | None = field(default=None, metadata=ABSENT_IF_NONE)  # by PyTorch's flight recorder
