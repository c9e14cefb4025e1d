"""Count a polling loop as one call, and find which message a probe waited for.

The archive has a visit for each test or probe, but before Score-P 9 no record of what a probe found.
"""

from typing import NamedTuple

import numpy as np

from mpiprof.columnar.arrays import find, pick
from mpiprof.trace.events import Calls, Names, Role, Transfers
from mpiprof.trace.mpi_symbols import is_poll, is_probe

# Between two polls of a loop that does nothing else lies only the tool's own work, which takes 0.1 to 2 microseconds.
_LONGEST_GAP_NS = 5_000
_ENDS_LOOP = ("MPI_Wait", "MPI_Recv", "MPI_Mrecv", "MPI_Probe", "MPI_Mprobe")


class Polled(NamedTuple):
    calls: Calls
    transfers: Transfers
    has_loose_polls: bool  # some failed polls have work or sleep between them, which the archive cannot tell apart


def join_polls(calls: Calls, transfers: Transfers, names: Names) -> Polled:
    """Join each run of failed polls to the call that ends it. The calls are sorted by thread and start."""
    completes = np.bincount(transfers.done[transfers.done >= 0], minlength=len(calls)) > 0
    has_failed = names.map(is_poll)[calls.name] & ~completes
    if not has_failed.any():
        return Polled(calls, _with_probes(calls, transfers, names), has_loose_polls=False)
    can_end_loop = names.map(lambda name: is_poll(name) or name.startswith(_ENDS_LOOP))[calls.name]
    is_next = np.append(calls.thread[1:] == calls.thread[:-1], False) & np.roll(can_end_loop, -1)
    goes_on = has_failed & is_next & (np.roll(calls.start, -1) - calls.end <= _LONGEST_GAP_NS)

    begins_call = ~np.roll(goes_on, 1)
    new_row = np.cumsum(begins_call) - 1
    joined = calls[~goes_on].but(start=calls.start[begins_call])
    transfers = transfers.but(posted=new_row[transfers.posted], done=pick(new_row, transfers.done))
    return Polled(joined, _with_probes(joined, transfers, names), bool((has_failed & is_next & ~goes_on).any()))


def _with_probes(calls: Calls, transfers: Transfers, names: Names) -> Transfers:
    """Let a blocking probe that has no record wait for the message of the receive that directly follows it."""
    is_blocking_probe = names.map(lambda name: is_probe(name) and not is_poll(name))
    probes = np.flatnonzero(is_blocking_probe[calls.name[:-1]] & (calls.thread[:-1] == calls.thread[1:]))
    probes = probes[~np.isin(probes, transfers.posted)]
    receives = transfers[transfers.role == Role.RECEIVE]
    receive = find(receives.posted, probes + 1)
    probes = probes[receive >= 0]
    found = receives[receive[receive >= 0]].but(
        posted=probes, done=probes, role=Role.PROBE, operation=calls.name[probes]
    )
    return Transfers.concat([transfers, found])
