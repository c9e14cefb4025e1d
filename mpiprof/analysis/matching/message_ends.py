"""The table on which messages are paired."""

from dataclasses import dataclass

import numpy as np

from mpiprof.columnar.arrays import pick, take
from mpiprof.columnar.table import Array, Table, column
from mpiprof.trace.merged import Trace


@dataclass(frozen=True)
class MessageEnds(Table):
    """Sends, receives and probes. Each rank's rows are in the order in which it posted them."""

    row: Array = column(np.int32)  # in the trace's transfers
    rank: Array = column(np.int32)
    role: Array = column(np.int8)
    comm: Array = column(np.int32)
    peer: Array = column(np.int32)
    tag: Array = column(np.int32)
    posted_at: Array = column(np.int64)  # the start of the call that posts it
    done_at: Array = column(np.int64)  # the end of the call that completes it, or -1

    @classmethod
    def from_transfers(cls, trace: Trace, rows: Array) -> "MessageEnds":
        """Return these rows of the transfers. All times are -1, and take no memory."""
        transfers = trace.events.transfers
        return cls.of(
            row=rows,
            rank=take(trace.events.calls.rank, transfers.posted.take(rows)),
            role=take(transfers.role, rows),
            comm=take(transfers.comm, rows),
            peer=take(transfers.peer, rows),
            tag=take(transfers.tag, rows),
        )

    def with_times(self, trace: Trace) -> "MessageEnds":
        calls = trace.events.calls
        transfers = trace.events.transfers
        return self.but(
            posted_at=calls.start.take(transfers.posted.take(self.row)),
            done_at=pick(calls.end, transfers.done.take(self.row)),
        )
