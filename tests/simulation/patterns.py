"""One iteration's communication, in the styles that real programs use."""

import math

from mpiprof.trace.events import Role

SEND, RECEIVE = Role.SEND, Role.RECEIVE


def _ring(rank, name, size=64):
    left, right = (rank.number - 1) % rank.size, (rank.number + 1) % rank.size
    return [
        (rank.part(SEND, to, name[0], tag=tag, size=size), rank.part(RECEIVE, source, name[1], tag=tag, size=size))
        for tag, (to, source) in enumerate(((left, right), (right, left)))
    ]


def allreduce(rank):
    yield from rank.collective("MPI_Allreduce")


def ring(rank):
    for pair in _ring(rank, ("MPI_Sendrecv", "MPI_Sendrecv")):
        yield from rank.blocking("MPI_Sendrecv", *pair)


def large_halo_then_allreduce(rank):
    parts = [part for pair in _ring(rank, ("MPI_Isend", "MPI_Irecv"), size=200_000) for part in pair]
    for part in parts:
        yield from rank.call(part.operation, posts=[part])
    yield from rank.call("MPI_Waitall", completes=parts)
    yield from allreduce(rank)


def open_grid(rank):
    """Two dimensions without wrap-around, so ranks differ in their number of calls."""
    width, parts = math.isqrt(rank.size), []
    for step in (-width, -1, 1, width) if width > 1 else (-1, 1):
        other = rank.number + step
        if 0 <= other < rank.size and (abs(step) == width or other // width == rank.number // width):
            parts += [rank.part(RECEIVE, other, "MPI_Irecv"), rank.part(SEND, other, "MPI_Isend")]
    for part in parts:
        yield from rank.call(part.operation, posts=[part])
    yield from rank.call("MPI_Waitall", completes=parts)


def odd_even(rank):
    """Blocking calls along a chain, in opposite orders on odd and even ranks."""
    for step in (1, -1):
        todo = [(SEND, rank.number + step, "MPI_Send"), (RECEIVE, rank.number - step, "MPI_Recv")]
        for role, other, name in todo[:: 1 if rank.number % 2 else -1]:
            if 0 <= other < rank.size:
                yield from rank.blocking(name, rank.part(role, other, name, size=100_000))
    yield from rank.collective("MPI_Barrier")


def reduce_then_broadcast(rank):
    yield from rank.collective("MPI_Reduce", root=0)
    yield from rank.collective("MPI_Bcast", root=0)


def rows_and_columns(rank):
    """Split communicators, numbered against the world's order."""
    width = max(math.isqrt(rank.size), 2)
    for same in (lambda other: other // width, lambda other: other % width):
        comm = tuple(other for other in reversed(rank.world) if same(other) == same(rank.number))
        yield from rank.collective("MPI_Allreduce", comm)


def overlapped_allreduce(rank):
    part = rank.part(Role.COLLECTIVE, -1, "MPI_Iallreduce")
    yield from rank.call("MPI_Iallreduce", posts=[part])
    rank.work(50_000)
    yield from rank.call("MPI_Wait", completes=[part])


def wildcard_gather(rank):
    """Rank 0 takes a message from each of the others by MPI_ANY_SOURCE, and answers."""
    if rank.number:
        yield from rank.blocking("MPI_Send", rank.part(SEND, 0, "MPI_Send", tag=99))
        yield from rank.blocking("MPI_Recv", rank.part(RECEIVE, 0, "MPI_Recv"))
        return
    parts = [rank.part(RECEIVE, other, "MPI_Irecv", tag=99) for other in rank.world[1:]]
    for part in parts:
        yield from rank.call("MPI_Irecv", posts=[part])
    yield from rank.call("MPI_Waitall", completes=parts)
    for other in rank.world[1:]:
        yield from rank.blocking("MPI_Send", rank.part(SEND, other, "MPI_Send"))


def cuda_aware_ring(rank):
    yield from rank.synchronize()
    yield from ring(rank)
    yield from allreduce(rank)


def nccl_without_sync(rank):
    """The host runs far ahead of its GPU."""
    rank.launch("ncclAllReduce", parts=[rank.part(Role.COLLECTIVE, -1, "ncclAllReduce", size=100_000)])
    yield from ()


def nccl_halo(rank):
    parts = [part for pair in _ring(rank, ("ncclSend", "ncclRecv"), size=100_000) for part in pair]
    rank.launch("ncclSendRecv", parts=parts)
    yield from nccl_without_sync(rank)
    yield from rank.synchronize()


ON_HOST = (
    allreduce, ring, large_halo_then_allreduce, open_grid, odd_even, reduce_then_broadcast, rows_and_columns,
    overlapped_allreduce, wildcard_gather,
)  # fmt: skip
ON_GPU = (cuda_aware_ring, nccl_without_sync, nccl_halo)
