"""What PyTorch's flight recorder knows of one rank: the collectives that it has queued, and which have finished."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto


class CallState(Enum):
    """How far a queued call has got."""

    QUEUED = auto()  # it may have started too: by default PyTorch does not look
    STARTED = auto()
    FINISHED = auto()
    OVER = auto()  # it has finished or failed: gloo does not say which


@dataclass(frozen=True)
class RecordedCall:
    """A collective, a send or a receive."""

    group: str  # the process group's key in `FlightRecord.groups`
    sequence: int  # a group numbers its collectives alike on all members, and its sends and receives apart from them
    operation: str  # such as all_reduce
    state: CallState
    queued_ns: int  # since the epoch, by the host's clock
    data: str = ""  # such as "1024 Float", for an operation to which all members must give as much of the same type
    is_message: bool = False  # a send or a receive. Those of one batch share their sequence number
    peer: int | None = None  # of a message, as a rank of the world
    # The innermost line of the user's Python.
    file: str | None = None
    line: int | None = None

    @property
    def kind(self) -> tuple[str, str]:
        """What the members' calls must agree in, to be one collective."""
        return self.operation, self.data


@dataclass(frozen=True)
class GroupRecord:
    """A process group, as one of its members knows it."""

    description: str  # such as default_pg, or else its name
    is_world: bool  # it has all ranks
    members: tuple[int, ...]  # as ranks of the world; empty if the dump does not tell
    # The number of the last call that has finished, by PyTorch's own counter, which counts messages in their own way.
    last_finished: int | None = None


@dataclass(frozen=True)
class FlightRecord:
    """One rank's dump."""

    rank: int
    groups: Mapping[str, GroupRecord]  # by keys on which the members agree
    calls: tuple[RecordedCall, ...]  # the oldest first: all that are pending, and each group's last finished ones
    span_ns: tuple[int, int] | None  # when its first and last call were queued. None: it holds no finished calls
    last_active_ns: int  # when it last queued or finished a call
    goes_back_to_start: bool  # the recorder had not yet dropped its oldest calls
    # Set where mpiprof asked for the dump, so the job need not hang. PyTorch itself dumps only after a failure.
    asked_at_ns: int | None = None
