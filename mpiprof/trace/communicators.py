"""Put together the communicators of a run from what each rank knows about its own."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

import numpy as np

from mpiprof.columnar.arrays import pick
from mpiprof.columnar.table import Array
from mpiprof.trace.events import WORLD, Membership, RankTrace, Transfers
from mpiprof.trace.merged import ABSENT, ANY

UNNAMED_NCCL = ("nccl", "all ranks")  # the key for NCCL's operations that name no communicator
_GLOO_THREAD = "gloo thread"


def unnamed_gloo(thread: int) -> Hashable:
    """Return the key for the operations that one of gloo's threads runs. They are of one group, but of which?"""
    return _GLOO_THREAD, thread


def is_unnamed(key: Hashable) -> bool:
    """Whether a key only stands in for communicators that the analysis has to find."""
    return key == UNNAMED_NCCL or (isinstance(key, tuple) and key[0] == _GLOO_THREAD)


def is_nccl(key: Hashable) -> bool:
    """Whether a key is that of a communicator which NCCL or PyTorch has named."""
    return isinstance(key, tuple) and key[0] == "nccl" and key != UNNAMED_NCCL


class RunCommunicators:
    """The communicators of all ranks, numbered from 0, and their members.

    No report lists the members of a communicator, but each rank reports that it is one. A "rank" here is an index into
    `rank_traces`.
    """

    def __init__(self, rank_traces: Sequence[RankTrace], expected: int) -> None:
        comm_of_key: dict[Hashable, int] = {}
        members: dict[int, dict[int, Membership]] = defaultdict(dict)  # by communicator and rank
        stated_sizes: dict[int, int] = {}
        self._comms_of_rank: list[Array] = []  # from an index into `RankTrace.comms` to a communicator's number
        for rank, rank_trace in enumerate(rank_traces):
            comms = [comm_of_key.setdefault(membership.key, len(comm_of_key)) for membership in rank_trace.comms]
            self._comms_of_rank.append(np.array(comms, np.int32))
            for comm, membership in zip(comms, rank_trace.comms, strict=True):
                members[comm][rank] = membership
                if membership.size:
                    stated_sizes[comm] = membership.size
                elif membership.key == WORLD:
                    stated_sizes[comm] = expected
        local_ranks = {
            (comm, rank): local_rank
            for comm, memberships in members.items()
            for rank, local_rank in self._local_ranks(comm, memberships, rank_traces).items()
        }

        member_comm, member_rank = np.array(list(local_ranks), np.int64).reshape(-1, 2).T
        self.member_keys = np.sort(member_comm * len(rank_traces) + member_rank)

        local_keys = _local_keys(member_comm, np.array(list(local_ranks.values()), np.int64))
        order = np.argsort(local_keys, kind="stable")
        # A last entry above all keys lets every search end on an entry.
        self._sorted_local_keys = np.append(local_keys[order], np.iinfo(np.int64).max)
        self._rank_of_local_key = np.append(member_rank[order], ABSENT).astype(np.int32)

        counted_sizes = np.bincount(member_comm, minlength=len(comm_of_key))
        if expected > len(rank_traces):
            counted_sizes += 1  # a missing rank may be a member, so no communicator of unknown size is complete
        self.sizes = np.array([stated_sizes.get(comm) or size for comm, size in enumerate(counted_sizes)], np.int64)

    def _local_ranks(self, comm: int, members: dict[int, Membership], traces: Sequence[RankTrace]) -> dict[int, int]:
        """Return each member's number in a communicator. Where the reports do not state it, it is worked out."""
        stated = {rank: each.local_rank for rank, each in members.items() if each.local_rank is not None}
        if len(stated) == len(members):
            return stated
        if all(each.split_order for each in members.values()):
            in_order = sorted(members, key=lambda rank: members[rank].split_order or ())
            return {rank: number for number, rank in enumerate(in_order)} | stated
        # The communicator was made before the capture. Most programs keep the world's order in their groups.
        is_like_world = len(members) == len(traces) or any(
            self._highest_peer(comm, rank, traces[rank]) >= len(members) for rank in members
        )
        if is_like_world:
            return {rank: traces[rank].rank or 0 for rank in members} | stated
        return {rank: number for number, rank in enumerate(members)} | stated

    def _highest_peer(self, comm: int, rank: int, rank_trace: RankTrace) -> int:
        transfers = rank_trace.events.transfers
        return int(transfers.peer[:][pick(self._comms_of_rank[rank], transfers.comm[:]) == comm].max(initial=-1))

    def renumber(self, transfers: Transfers, rank: int) -> Transfers:
        """Return one rank's transfers with the run's numbers for their communicators, and ranks for their peers."""
        comm = pick(self._comms_of_rank[rank], transfers.comm)
        keys = _local_keys(comm, np.maximum(transfers.peer, 0))
        place = np.searchsorted(self._sorted_local_keys, keys)
        has_report = self._sorted_local_keys.take(place) == keys
        peer = np.where(has_report, self._rank_of_local_key.take(place), ABSENT)
        return transfers.but(comm=comm, peer=np.where(transfers.peer < 0, ANY, peer))


def _local_keys(comm: Array, local_rank: Array) -> Array:
    """Pack each communicator and a rank within it into one number."""
    return comm.astype(np.int64) << 32 | local_rank
