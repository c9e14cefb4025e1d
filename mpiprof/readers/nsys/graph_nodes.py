"""Find when each kernel of a CUDA graph was captured.

NCCL's API calls run only once for a graph, while it is captured. The kernel's node is made during such a call, and each
launch of the graph then runs a copy of that node.
"""

from typing import NamedTuple

import numpy as np

from mpiprof.columnar.arrays import find, pick
from mpiprof.columnar.table import Array
from mpiprof.readers.nsys.columns import Columns

_MOST_COPYINGS = 16  # a graph can be a copy of a copy


class Origins(NamedTuple):
    """For each GPU operation, the thread that asked for it and when. For most, that is the launch."""

    thread: Array
    time: Array


def origins_of(launches: Origins, node_ids: Array, node_events: Columns) -> Origins:
    """Replace the launches of a graph's operations by their captures. `node_events` are one process's."""
    is_copy = node_events["originalGraphNodeId"] > 0
    copies = node_events["graphNodeId"][is_copy]
    originals = node_events["originalGraphNodeId"][is_copy]
    for _ in range(_MOST_COPYINGS):
        row = find(copies, node_ids)
        if (row < 0).all():
            break
        node_ids = np.where(row >= 0, originals[row], node_ids)
    creation = np.where(node_ids > 0, find(node_events["graphNodeId"], node_ids), -1)
    return Origins(
        thread=np.where(creation >= 0, pick(node_events["thread"], creation), launches.thread),
        time=np.where(creation >= 0, pick(node_events["start"], creation), launches.time),
    )
