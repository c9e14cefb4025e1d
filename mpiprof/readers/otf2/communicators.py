"""Give a rank's transfers their communicators, and their collectives the sizes that the other readers give."""

from typing import NamedTuple

import numpy as np

from mpiprof.columnar.arrays import for_each_value
from mpiprof.columnar.table import Array
from mpiprof.readers.otf2.definitions import Communicator, Definitions, Process, Writer
from mpiprof.readers.otf2.transfers import RecordedTransfers
from mpiprof.readers.scaled_sizes import unscaled
from mpiprof.trace import operations
from mpiprof.trace.events import Membership, Names, Role, Transfers

_SCALED_BLOCKS = ("allreduce", "allgather", "allgatherv")  # Score-P counts the block once for each rank


class Placed(NamedTuple):
    transfers: Transfers
    comms: tuple[Membership, ...]


def place_in_communicators(
    recorded: RecordedTransfers, process: Process, definitions: Definitions, names: Names
) -> Placed:
    """Return the transfers on MPI's communicators, and the rank's membership of each communicator that it uses."""
    rank = process.rank

    def is_member(number: int) -> bool:
        communicator = definitions.communicators.get(number)
        return communicator is not None and (rank in communicator.local_ranks or not communicator.local_ranks)

    kept = for_each_value(recorded.transfers.comm, is_member, bool)
    numbers, comm = np.unique(recorded.transfers.comm[kept], return_inverse=True)
    transfers = recorded.transfers[kept].but(comm=comm)
    communicators = [definitions.communicators[number] for number in numbers.tolist()]
    comms = tuple(_membership(*pair, rank) for pair in zip(numbers.tolist(), communicators, strict=True))

    if definitions.writer is not Writer.MPIPROF:
        sizes = np.array([membership.size for membership in comms], np.int64)[comm]
        local_rank = np.array([membership.local_rank for membership in comms], np.int64)[comm]
        is_scaled = definitions.writer is Writer.SCORE_P
        transfers = _with_buffer_sizes(transfers, recorded.received[kept], sizes, local_rank, is_scaled, names)
    return Placed(_with_local_peers(transfers, communicators, rank, names), comms)


def _membership(number: int, communicator: Communicator, rank: int) -> Membership:
    if not communicator.local_ranks:
        return Membership(("self", number, rank), 0, 1)
    return Membership(number, communicator.local_ranks[rank], len(communicator.local_ranks))


def _with_local_peers(transfers: Transfers, communicators: list[Communicator], rank: int, names: Names) -> Transfers:
    """Renumber the peers on those communicators whose records do not number them as `Membership` does."""
    peer = np.array(transfers.peer)
    operation = np.array(transfers.operation)
    for comm, communicator in enumerate(communicators):
        if communicator.has_world_numbering:
            rows = np.flatnonzero(transfers.comm == comm)
            peer[rows] = [communicator.local_ranks.get(world_rank, -1) for world_rank in peer[rows].tolist()]
        elif communicator.first_group_size is not None:
            rows = np.flatnonzero(transfers.comm == comm)
            if communicator.local_ranks[rank] < communicator.first_group_size:  # a peer is in the other group
                peer[rows] += communicator.first_group_size
            rows = rows[transfers.role[rows] == Role.COLLECTIVE]
            peer[rows] = -1
            operation[rows] = for_each_value(
                operation[rows], lambda name: names.add(operations.between_groups(names[name]))
            )
    return transfers.but(peer=peer, operation=operation)


def _with_buffer_sizes(
    transfers: Transfers, received: Array, ranks: Array, local_rank: Array, is_scaled: bool, names: Names
) -> Transfers:
    """Replace the bytes that each collective sent with the bytes of one rank's buffer.

    Score-P counts the bytes as if each rank sent its data to each of its receivers separately.
    """
    sent = transfers.size
    stem = names.map(operations.stem, object)[transfers.operation]
    is_root = transfers.peer == local_rank
    # A root counts all ranks' blocks on one side, and its own on the other. In place, it has no block of its own.
    root_bytes = np.where(np.minimum(sent, received) > 0, np.minimum(sent, received), np.maximum(sent, received))
    size = np.where(is_root, root_bytes, np.maximum(sent, received))
    maybe_larger = np.zeros(len(transfers), bool)
    if is_scaled:
        size = np.where(is_root & (np.minimum(sent, received) == 0), size // np.maximum(ranks - 1, 1), size)
        block, is_lower_bound = unscaled(sent, ranks)
        is_block = np.isin(stem, _SCALED_BLOCKS)
        size = np.where(is_block, block, size)
        maybe_larger = is_block & is_lower_bound
        # In a prefix sum, a rank sends to those after it and receives from those before. MPI_Scan adds itself to both.
        size = np.where(stem == "scan", (sent + received) // (ranks + 1), size)
        size = np.where(stem == "exscan", (sent + received) // np.maximum(ranks - 1, 1), size)
    # The analysis lets a collective of 0 bytes return early. A barrier never does, and has no size.
    has_size = names.map(operations.is_collective)[transfers.operation] & (stem != "barrier")
    is_collective = transfers.role == Role.COLLECTIVE
    return transfers.but(size=np.where(is_collective, np.where(has_size, size, -1), sent), maybe_larger=maybe_larger)
