"""Tell from the name of an MPI, NCCL or gloo operation what the operation does."""

import functools
import re
from enum import IntEnum


class Pattern(IntEnum):
    """Who must wait for whom in a collective."""

    LOOSE = 0  # it depends on the arguments or the library
    ALL = 1  # nobody leaves before all have entered
    FROM_ROOT = 2  # the others wait for the root
    TO_ROOT = 3  # the root waits for the others


_PATTERNS = {
    **dict.fromkeys(
        ("barrier", "allreduce", "allgather", "alltoall", "reducescatter", "reducescatterblock"), Pattern.ALL
    ),
    **dict.fromkeys(("bcast", "broadcast", "scatter", "scatterv"), Pattern.FROM_ROOT),
    **dict.fromkeys(("reduce", "gather", "gatherv"), Pattern.TO_ROOT),
    **dict.fromkeys(("allgatherv", "alltoallv", "alltoallw", "scan", "exscan"), Pattern.LOOSE),
}
_LOCAL = re.compile(
    r"""MPI_(
        Init.* | Finalize
        | Start.* | .*_init                                       # persistent requests
        | I(?!m?probe).*                                          # calls that only post a transfer
        | Mrecv                                                   # its probe has already waited for the message
        | Pack.* | Unpack.* | Reduce_local
        | R?(Put|Get|Accumulate)
        | Comm_free | Comm_idup.* | Win_post
        | File_(?!.*(_all|_ordered|open|close|sync|set_view)).*   # all but the collective calls of MPI-IO
        | File_i.* | File_.*_end
    )""",
    re.IGNORECASE | re.VERBOSE,
)
_POSTS_TO_GLOO = "c10d::"  # the operators of PyTorch's that hand a transfer to gloo's threads

_FILE_COLLECTIVE = re.compile(
    r"""MPI_File_(
        open | close | sync | preallocate | seek_shared | set_(view|size|info|atomicity)
        | (read|write)(_at_all|_all|_ordered)(_begin)?
    )""",
    re.VERBOSE,
)


@functools.lru_cache(4096)
def stem(name: str) -> str:
    """Return what an operation's variants share.

    That is 'allreduce' for MPI_Allreduce, MPI_Iallreduce, MPI_Allreduce_init, ncclAllReduce and gloo:all_reduce.
    """
    bare = re.sub(r"^(mpi_i?|nccl|gloo:)|_init$", "", name.lower())
    return bare.replace("_", "")


def is_collective(name: str) -> bool:
    return stem(name) in _PATTERNS


def is_file_collective(name: str) -> bool:
    """Return whether this is a blocking call that all ranks which share a file must make."""
    return _FILE_COLLECTIVE.fullmatch(name) is not None


def involves_other_ranks(name: str) -> bool:
    """Return whether a call shows how its rank stands to the others, as a collective file call does too."""
    return uses_network(name) or is_file_collective(name)


def between_groups(name: str) -> str:
    """Name a collective on an intercommunicator. Its pattern is LOOSE, since a rank waits only for the other group."""
    return f"{name} between groups"


def pattern(name: str) -> Pattern:
    """Return who must wait for whom in this collective."""
    return _PATTERNS.get(stem(name), Pattern.LOOSE)


@functools.lru_cache(4096)
def is_local(name: str) -> bool:
    """Return whether this call, where it completes no transfer, returns without the help of another rank."""
    return _LOCAL.fullmatch(name) is not None or name.startswith(_POSTS_TO_GLOO)


def progresses_alone(name: str) -> bool:
    """Whether a library's own threads carry out this operation, so that it needs no further call of its rank."""
    return name.startswith("gloo:")


def is_mpi(name: str) -> bool:
    """Whether an operation is MPI's, and not NCCL's or gloo's."""
    return name.startswith("MPI_")


def is_init(name: str) -> bool:
    return name in ("MPI_Init", "MPI_Init_thread")


def is_finalize(name: str) -> bool:
    return name == "MPI_Finalize"


def uses_network(name: str) -> bool:
    """Whether a call's time is communication between ranks. That of MPI_Init, MPI_Finalize and MPI-IO is not."""
    return not (is_init(name) or is_finalize(name) or "File" in name)


def bus_factor(name: str, ranks: int) -> float:
    """Return the factor from algorithm bandwidth to bus bandwidth, as the NCCL tests define it."""
    if stem(name) == "allreduce":
        return 2 * (ranks - 1) / ranks
    if stem(name).startswith(("allgather", "reducescatter", "alltoall")) or stem(name) in ("gather", "scatter"):
        return (ranks - 1) / ranks
    return 1.0


def has_size_of_one_block(name: str) -> bool:
    """Whether the size that a trace gives for this collective is that of one rank's block, not of the whole buffer."""
    is_gather_or_scatter = stem(name).startswith("allgather") or stem(name) in ("gather", "scatter")
    return is_gather_or_scatter or name in ("ncclReduceScatter", "ncclAlltoAll")
