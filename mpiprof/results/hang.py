"""Who waits for whom in a PyTorch job that hangs, by its flight recorder."""

from dataclasses import dataclass, field
from enum import StrEnum

from mpiprof.results.json_marks import INLINE


class HangReason(StrEnum):
    """Why a rank is suspected. The surest reasons come first."""

    OTHER_CALL = "other call"  # under the same number, it has queued another collective than the rest of its group
    STALLED = "stalled"  # it has not finished a collective that others have finished
    BEHIND = "behind"  # it waits for nobody, and has not queued a call that others wait in
    NOT_STARTED = "not started"  # it has queued the call, but its GPU has not started it, and the others' GPUs have
    ENDED = "ended"  # it left no dump, and its program had ended
    ABSENT = "absent"  # it left no usable dump
    DEADLOCK = "deadlock"  # it waits in another call, for ranks that wait for it


@dataclass(frozen=True)
class HangCall:
    """A collective, a send or a receive."""

    operation: str
    sequence: int
    group: str  # the process group's description, or else its name
    data: str | None  # such as "1024 Float", where all members must give the same
    # The line of the user's Python that made the call, if the dump has stacks.
    file: str | None
    line: int | None


@dataclass(frozen=True)
class WaitingRanks:
    """Ranks whose oldest pending call is the same."""

    ranks: list[int]
    call: HangCall = field(metadata=INLINE)
    waits_for: list[int]  # the members that have not got to this call
    waited_s: float | None  # known only where mpiprof asked for the dumps


@dataclass(frozen=True)
class HangSuspect:
    """Ranks that hold up the others, all for one reason."""

    ranks: list[int]
    reason: HangReason
    call: HangCall | None  # their oldest pending call. If they are behind, their last call


@dataclass(frozen=True)
class Hang:
    """What the ranks' flight-recorder dumps show together."""

    suspect_ranks: list[int]
    waiting: list[WaitingRanks]  # those who wait for a suspect come first
    suspects: list[HangSuspect]

    def is_victim(self, rank: int) -> bool:
        """Whether this rank only waited for others."""
        return rank not in self.suspect_ranks and any(rank in row.ranks for row in self.waiting)
