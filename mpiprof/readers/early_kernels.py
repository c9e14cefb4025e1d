"""Place the NCCL kernels that were launched before a capture began.

A host runs ahead of its GPU, so a capture begins with kernels whose launches it lacks. Only a launch names the group.
"""

import numpy as np

from mpiprof.columnar.table import Array
from mpiprof.trace.events import GpuOps, Role, Transfers


def with_early_kernels_placed(transfers: Transfers, kernels: GpuOps, is_named: Array) -> Transfers:
    """Give each such kernel the group of the later ones of its operation on its stream, or else drop its transfer.

    `transfers.posted` are rows of `kernels`, and `is_named` says which of the transfers name their communicator.
    """
    is_early = (kernels.thread[transfers.posted] < 0) & ~is_named
    if not is_early.any() or not is_named.any():
        return transfers
    stream = kernels.stream[transfers.posted]
    comm = transfers.comm.copy()
    is_collective = is_named & (transfers.role == Role.COLLECTIVE)
    for early_stream, operation in set(
        zip(stream[is_early].tolist(), transfers.operation[is_early].tolist(), strict=True)
    ):
        is_alike = (stream == early_stream) & (transfers.operation == operation)
        groups = np.unique(transfers.comm[is_alike & is_collective])
        comm[is_alike & is_early] = groups[0] if len(groups) == 1 else -1
    return transfers.but(comm=comm)[comm >= 0]
