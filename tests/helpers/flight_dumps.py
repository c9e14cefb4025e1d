"""Make dumps of PyTorch's flight recorder, in the layout of version 2.11."""

import pickle

START_NS = 1_800_000_000 * 10**9


class Job:
    """The ranks' queues. A call is added to the ranks that make it, and is pending unless it is said to be done."""

    def __init__(self, size, groups=None, backend="nccl"):
        self.groups = {"0": list(range(size)), **(groups or {})}
        self.backend = backend
        self.entries = {rank: [] for rank in range(size)}
        self._counts = {}

    def warm_up(self, calls=3):
        """Finish some collectives in every group."""
        for group, members in self.groups.items():
            for _ in range(calls):
                self.call(members, group=group, done=True)
        return self

    def call(self, ranks, operation="all_reduce", group="0", done=False, size=8, state="scheduled"):
        for rank in ranks:
            self._count(rank, group, "collective")
            self._add(rank, operation, group, done, size, state)

    def message(self, rank, operation, peer, group="0", done=False):
        self._count(rank, group, "p2p")
        self._add(rank, self._message_name(rank, operation, peer, group), group, done)

    def batch(self, rank, messages, group="0", done=False):
        """Add a batch_isend_irecv. Only the entry that ends it ever changes its state."""
        self._count(rank, group, "p2p")
        for operation, peer in messages:
            self._add(rank, self._message_name(rank, operation, peer, group), group, done=False)
        self._add(rank, "coalesced", group, done)

    def _message_name(self, rank, operation, peer, group):
        members = self.groups[group]
        return f"{operation} {members.index(rank)}{'->' if operation == 'send' else '<-'}{members.index(peer)}"

    def _count(self, rank, group, kind):
        self._counts[rank, group, kind] = self._counts.get((rank, group, kind), 0) + 1

    def _add(self, rank, operation, group, done, size=8, state="scheduled"):
        entries = self.entries[rank]
        entries.append(
            {
                "record_id": len(entries),
                "pg_id": self._own_groups(rank).index(group),
                "process_group": (group, "default_pg" if group == "0" else "undefined"),
                "collective_seq_id": self._counts.get((rank, group, "collective"), 0),
                "p2p_seq_id": self._counts.get((rank, group, "p2p"), 0),
                "profiling_name": f"{self.backend}:{operation}",
                "time_created_ns": START_NS + len(entries) * 10**6,
                "input_sizes": [[size]],
                "input_dtypes": ["Float"],
                "state": "completed" if done and self.backend == "nccl" else state,
                "retired": done,
            }
        )

    def _own_groups(self, rank):
        return [name for name, members in self.groups.items() if rank in members]

    def dump(self, rank, only_pending=False):
        entries = self.entries[rank]
        own_groups = self._own_groups(rank)
        config = {name: {"name": name, "desc": "", "ranks": str(self.groups[name])} for name in own_groups}
        finished = {entry["pg_id"]: entry["collective_seq_id"] for entry in entries if entry["retired"]}
        return {
            "version": "2.10",
            "pg_config": config if self.backend == "nccl" else {"": {"name": "", "desc": "", "ranks": "[]"}},
            "pg_status": {
                str(number): {"last_completed_collective": finished.get(number, -1)}
                for number in range(len(own_groups))
            },
            "entries": [entry for entry in entries if not (only_pending and entry["retired"])],
        }

    def write(self, folder, without=(), only_pending=False, **more_keys):
        """Write the dumps, apart from those of some ranks, and return the folder."""
        folder.mkdir(exist_ok=True)
        for rank in self.entries.keys() - set(without):
            (folder / f"trace_{rank}").write_bytes(pickle.dumps(self.dump(rank, only_pending) | more_keys, protocol=2))
        return folder
