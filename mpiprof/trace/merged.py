"""The events of all ranks in one set of tables."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mpiprof.trace.arrays import find, pick
from mpiprof.trace.events import WORLD, Calls, Events, Names, Process, Transfers
from mpiprof.trace.table import Array
from mpiprof.trace.wording import ranks_phrase

ANY = -1
ABSENT = -2  # a rank whose report is missing


@dataclass(frozen=True)
class Rank:
    number: int
    host: str
    cores: float | None
    cut_short: bool


@dataclass(frozen=True)
class Trace:
    """Here `rank` and `peer` columns are indices into `ranks`, and calls are sorted by rank and start."""

    ranks: tuple[Rank, ...]
    expected: int
    events: Events
    comm_sizes: Array
    member_keys: Array  # comm * len(ranks) + rank, for each member that was found
    warnings: tuple[str, ...]

    @property
    def size(self) -> int:
        return len(self.ranks)

    def numbers(self, indices: Any) -> list[int]:
        return sorted(self.ranks[index].number for index in indices)

    def is_member(self, comm: Array, rank: Array) -> Array:
        return find(self.member_keys, comm.astype(np.int64) * self.size + rank) >= 0

    def hosts(self) -> tuple[list[str], Array]:
        """The hosts, that of the lowest rank first, and each rank's index among them."""
        index: dict[str, int] = {}
        of_rank = [index.setdefault(rank.host, len(index)) for rank in self.ranks]
        return list(index), np.array(of_rank)


def merge_processes(processes: Sequence[Process], expected: int) -> Trace:
    """Join processes whose ranks are known and distinct."""
    processes = sorted(processes, key=lambda process: process.rank or 0)
    comms = _Communicators(processes, expected)
    names = Names()
    tables: dict[str, list[Any]] = defaultdict(list)
    first_call = first_op = 0
    for index, process in enumerate(processes):
        events = process.events
        renamed = np.array([*map(names.add, events.names), -1])
        for kind, table in events.span_tables().items():
            tables[kind].append(table.but(rank=index, name=renamed[table.name]))
        tables["gpu_ops"][-1] = tables["gpu_ops"][-1].but(device=renamed[events.gpu_ops.device])
        calls: Calls = tables["calls"][-1]
        order = np.argsort(calls.start, kind="stable")
        tables["calls"][-1] = calls.but(gpu_op=np.where(calls.gpu_op < 0, -1, calls.gpu_op + first_op))[order]
        moved = np.empty(len(order), np.int64)
        moved[order] = np.arange(len(order)) + first_call
        transfers = events.transfers
        transfers = transfers.but(
            posted=moved[transfers.posted],
            done=pick(moved, transfers.done),
            operation=renamed[transfers.operation],
            comm=pick(comms.numbers[index], transfers.comm),
        )
        tables["transfers"].append(transfers[np.argsort(transfers.posted, kind="stable")])
        first_call, first_op = first_call + len(calls), first_op + len(events.gpu_ops)
    joined: dict[str, Any] = {kind: type(parts[0]).concat(parts) for kind, parts in tables.items()}
    joined["transfers"] = comms.with_world_peers(joined["transfers"])
    return Trace(
        ranks=tuple(Rank(p.rank or 0, p.host, p.cores, p.cut_short) for p in processes),
        expected=expected,
        events=Events(names, **joined),
        comm_sizes=comms.sizes,
        member_keys=comms.member_keys,
        warnings=_notes(processes),
    )


class _Communicators:
    """No report lists a communicator's members, so they are put together from each rank's own number."""

    def __init__(self, processes: Sequence[Process], expected: int) -> None:
        numbers: dict[Hashable, int] = {}
        members: dict[tuple[int, int], int] = {}
        sizes: dict[int, int] = {}
        self.numbers = []
        for index, process in enumerate(processes):
            own = [numbers.setdefault(comm.key, len(numbers)) for comm in process.comms]
            self.numbers.append(np.array(own, np.int32))
            for number, comm in zip(own, process.comms, strict=True):
                # Where a report does not say, the communicator is taken to be numbered like the world.
                members[number, index] = (process.rank or 0) if comm.local_rank is None else comm.local_rank
                sizes[number] = comm.size or (expected if comm.key == WORLD else sizes.get(number, 0))
        owner, self._rank = np.array(list(members), np.int64).reshape(-1, 2).T
        self._local_keys = owner << 32 | np.array(list(members.values()), np.int64)
        self.member_keys = owner * len(processes) + self._rank
        # One of unknown size is complete only if no rank is missing.
        seen = np.bincount(owner, minlength=len(numbers)) + (expected > len(processes))
        self.sizes = np.array([sizes[number] or seen[number] for number in range(len(numbers))], np.int64)

    def with_world_peers(self, transfers: Transfers) -> Transfers:
        keys = transfers.comm.astype(np.int64) << 32 | np.maximum(transfers.peer, 0)
        peer = pick(self._rank, find(self._local_keys, keys), ABSENT)
        return transfers.but(peer=np.where(transfers.peer < 0, ANY, peer))


def _notes(processes: Sequence[Process]) -> tuple[str, ...]:
    ranks: dict[str, list[int]] = defaultdict(list)
    for process in processes:
        for note in process.notes:
            ranks[note].append(process.rank or 0)
    return tuple(f"{ranks_phrase(numbers).capitalize()}: {note}" for note, numbers in ranks.items())
