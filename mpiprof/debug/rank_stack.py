"""What watching one rank has shown. It travels from the rank's node as JSON."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class RankStack:
    """Where a rank was, and whether it made progress. A rank with a problem, an end or a hold has no samples."""

    rank: int
    problem: str | None = None  # why it was not sampled
    ended: bool = False
    held: str | None = None  # why it waits for a debugger, as in "after SIGSEGV"

    # Where the rank was most often. places.Place explains these fields.
    place: str | None = None  # in words, as in "in MPI_Recv at app.c:5"
    kind: str | None = None  # the value of a CallKind
    call: str | None = None
    function: str | None = None  # this, the file and the line are the call site's
    file: str | None = None
    line: int | None = None
    path: Sequence[str] = ()
    frames: Sequence[str] = ()

    samples: int = 0
    samples_in_mpi: int = 0
    communicates: bool = False  # it completed an MPI call
    polls: bool = False  # it was in a call such as MPI_Test, whose return proves nothing
    works: bool = False  # it used the CPU outside MPI, or moved
    counted: bool = False  # the returns from its call were counted
    flight_dump: str | None = None  # of a PyTorch program, as flight_dumps.py sends it

    @property
    def waits_in_mpi(self) -> bool:
        """Whether every sample found the rank in MPI, and it completed no call."""
        return self.samples_in_mpi == self.samples and not self.communicates
