"""Give each communicator an identity on which all its ranks agree, without communicating."""

from __future__ import annotations

import hashlib
import operator
from collections import Counter
from types import ModuleType
from typing import Any

from .recording import Recording


class Communicators:
    def __init__(self, mpi: ModuleType, recording: Recording) -> None:
        self._mpi, self._recording = mpi, recording
        self._handle = operator.attrgetter("handle") if hasattr(mpi.Comm, "handle") else mpi._handleof
        self._world, self.world_number = mpi.COMM_WORLD, -1
        self._numbers: dict[int, int] = {}
        self._made: Counter[str] = Counter()

    def add_predefined(self) -> None:
        self.world_number = self._define(self._world, self._world, "world")
        self.add(self._mpi.COMM_SELF)

    def number(self, comm: Any) -> int:
        if comm is self._world:
            return self.world_number
        try:
            return self._numbers[self._handle(comm)]
        except KeyError:
            # Made by a C library, at a time that we did not see: its members must do as its identity.
            return self._define(comm, comm, self._members(comm))

    def add(self, comm: Any, like: Any = None) -> None:
        """A new communicator is the n-th with its members: making one is collective, so all count alike."""
        like = like or comm
        members = self._members(like)
        if members:
            self._made[members] += 1
        self._define(comm, like, members and f"{members}.{self._made[members]}")

    def forget(self, comm: Any) -> None:
        self._numbers.pop(self._handle(comm), None)

    def _define(self, comm: Any, like: Any, identity: str | None) -> int:
        number = -1
        if identity:
            number = self._recording.define(comm=identity, rank=like.Get_rank(), size=like.Get_size())
        self._numbers[self._handle(comm)] = number
        return number

    def _members(self, comm: Any) -> str | None:
        if not comm or comm.Is_inter():
            return None
        group, world = comm.Get_group(), self._mpi.COMM_WORLD.Get_group()
        ranks = self._mpi.Group.Translate_ranks(group, list(range(group.Get_size())), world)
        group.Free()
        world.Free()
        return hashlib.sha256(repr(ranks).encode()).hexdigest()[:16]
