"""Recover the size of a collective's buffer from the scaled sizes that nsys stores."""

import numpy as np

from mpiprof.columnar.table import Array
from mpiprof.readers.nsys.columns import Columns
from mpiprof.readers.nsys.communicators import Communicators
from mpiprof.readers.scaled_sizes import unscaled
from mpiprof.trace import operations
from mpiprof.trace.events import Names

_BLOCK_FOR_EACH_RANK = ("alltoall", "reducescatter", "reducescatterblock")
_NEVER_THE_ROOT = -2


def buffer_bytes(rows: Columns, names: Names, comms: Communicators) -> tuple[Array, Array]:
    """Return, for each row of a collective, the bytes in one rank's buffer, and whether there could be more."""
    comm = comms.number(rows["commHandle"], rows["start"])
    sent = rows["size"]
    received = rows["recvSize"]

    # In both lookup arrays, the last entry is for an unknown communicator.
    ranks = np.array([*(member.size or 1 for member in comms.memberships), 1])[comm]
    local_rank = np.array([*(member.local_rank or 0 for member in comms.memberships), _NEVER_THE_ROOT])[comm]

    block, maybe_larger = unscaled(sent, ranks)
    has_block_for_each_rank = names.map(lambda name: operations.stem(name) in _BLOCK_FOR_EACH_RANK)[rows["name"]]
    n_to_n_bytes = np.where(sent >= 0, block * np.where(has_block_for_each_rank, ranks, 1), -1)

    # At a root, one of the two sizes is scaled. If the call is in place, the root has only that size.
    rooted_bytes = np.where(rows["rootRank"] == local_rank, np.minimum(sent, received), np.maximum(sent, received))

    is_n_to_n = names.map(operations.pattern, np.int8)[rows["name"]] == operations.Pattern.ALL
    return np.where(is_n_to_n, n_to_n_bytes, rooted_bytes), is_n_to_n & maybe_larger
