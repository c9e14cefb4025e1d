"""Number the process groups in which a rank communicates."""

from collections.abc import Hashable

import numpy as np

from mpiprof.columnar.table import Array
from mpiprof.readers.kineto.schema import CommunicationArguments, DistributedInfo
from mpiprof.trace.communicators import UNNAMED_NCCL, is_unnamed, unnamed_gloo
from mpiprof.trace.events import Membership


class Groups:
    """One rank's communicators, numbered by their places in `memberships`. In a named one, a rank keeps its number."""

    def __init__(self, info: DistributedInfo) -> None:
        self.info = info
        self.memberships: list[Membership] = []
        self._numbers: dict[Hashable, int] = {}

    def of_record(self, record: CommunicationArguments) -> int:
        """Return the group that an operation of NCCL's names."""
        if record.group_name is None:
            return self.unnamed()
        # The groups that one split makes can share a name.
        return self._number(("nccl", str(record.group_name), str(record.group_ranks)), record.group_size)

    def unnamed(self) -> int:
        """Return the communicator for NCCL's kernels that name none."""
        return self._number(UNNAMED_NCCL, None)

    def of_gloo_thread(self, thread: int) -> int:
        """Return the communicator of the operations that a thread runs. Only with a single group is that known."""
        gloo_groups = [group for group in self.info.groups if "gloo" in group.backends]
        if gloo_groups and all(group.size == self.info.world_size for group in gloo_groups):
            return self._number(("gloo", "world"), self.info.world_size)
        return self._number(unnamed_gloo(thread), None)

    def is_named(self, comm: Array) -> Array:
        """Return for each of these communicators whether the trace says which group it is."""
        return np.array([not is_unnamed(membership.key) for membership in self.memberships], bool)[comm]

    def _number(self, key: Hashable, size: int | None) -> int:
        if key not in self._numbers:
            self._numbers[key] = len(self.memberships)
            self.memberships.append(Membership(key, None if is_unnamed(key) else self.info.rank, size))
        return self._numbers[key]
