"""Number the process groups in which a rank communicates."""

from collections.abc import Hashable

from mpiprof.readers.kineto.schema import CommunicationArguments, DistributedInfo, ProcessGroup
from mpiprof.trace.events import Membership


class Groups:
    """One rank's communicators, numbered by their places in `memberships`. Peers are numbered as in the world."""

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
        return self._number(("nccl", "all ranks"), None)

    def of_gloo(self, group: ProcessGroup) -> int:
        """Return the communicator of one of the groups that the trace lists."""
        return self._number(("gloo", str(group.name), str(group.ranks)), group.size)

    def _number(self, key: Hashable, size: int | None) -> int:
        if key not in self._numbers:
            self._numbers[key] = len(self.memberships)
            self.memberships.append(Membership(key, None, size))
        return self._numbers[key]
