"""Record the collectives of torch.distributed over gloo, which no profiler traces.

The methods of ProcessGroup are wrapped, so it does not matter how the program has imported the functions that call
them. Each wrapper passes its arguments and its result on unchanged.
"""

from __future__ import annotations

import functools
import itertools
import weakref
from types import ModuleType
from typing import Any, NamedTuple

from . import nvtx_client
from .patching import Method
from .recording import COLLECTIVE, DONE, RECV, SEND, Recording, RowHandle, clock

NOT_GLOO = -1  # in place of a group's number


class Operation(NamedTuple):
    """What a method of ProcessGroup does."""

    name: str  # as torch.profiler has it, without "gloo:"
    sized_argument: int | None = 0  # the place of the tensors that give its size
    has_root: bool = False
    kind: int = COLLECTIVE


# PyTorch has renamed some of the methods, and each version has only some of these.
_OPERATIONS = {
    **dict.fromkeys(("allreduce", "allreduce_coalesced"), Operation("all_reduce")),
    **dict.fromkeys(
        ("allgather", "_allgather_base", "all_gather_single", "allgather_coalesced"), Operation("all_gather", 1)
    ),
    **dict.fromkeys(("reduce_scatter", "_reduce_scatter_base", "reduce_scatter_single"), Operation("reduce_scatter")),
    **dict.fromkeys(("alltoall", "alltoall_base", "all_to_all_single"), Operation("all_to_all", 1)),
    "broadcast": Operation("broadcast", has_root=True),
    "reduce": Operation("reduce", has_root=True),
    "gather": Operation("gather", 1, has_root=True),
    "scatter": Operation("scatter", has_root=True),
    "barrier": Operation("barrier", None),
    "send": Operation("send", kind=SEND),
    "recv": Operation("recv", kind=RECV),
    "recv_anysource": Operation("recv", kind=RECV),
}


class Posted(NamedTuple):
    """An operation that the program has yet to wait for."""

    row: RowHandle
    request: int
    name: int  # the operation's, as a number of the recording
    wants_source: bool


def is_gloo(group: Any) -> bool:
    """Tell whether gloo carries all of a process group's tensors."""
    try:
        return {group._get_backend(device).name() for device in group._device_types} == {"gloo"}
    except (AttributeError, RuntimeError):
        return False


def bytes_in(tensors: Any) -> int:
    """Give the size of a tensor, or of all tensors in nested lists."""
    if isinstance(tensors, (list, tuple)):
        return sum(map(bytes_in, tensors))
    return int(tensors.numel() * tensors.element_size()) if hasattr(tensors, "numel") else 0


class GlooCalls:
    """Writes the rows of gloo's operations."""

    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self._numbers: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()  # of the groups
        self._posted: weakref.WeakKeyDictionary[Any, Posted] = weakref.WeakKeyDictionary()  # by their Work objects
        self._requests = itertools.count(1 << 40)  # apart from those of mpi4py, which may share the file
        self._nsys = nvtx_client.connect()

    def trace(self, distributed: ModuleType) -> None:
        for name, operation in _OPERATIONS.items():
            if method := getattr(distributed.ProcessGroup, name, None):
                setattr(distributed.ProcessGroup, name, self._recorded(method, operation))
        distributed.Work.wait = self._recorded_wait(distributed.Work.wait)

    def number(self, group: Any) -> int:
        """Give a group's number in the recording, or NOT_GLOO."""
        if group not in self._numbers:
            self._numbers[group] = self.define(group, purpose="") if is_gloo(group) else NOT_GLOO
        return self._numbers[group]

    def define(self, group: Any, purpose: str) -> int:
        """Number a sequence of collectives on a group. PyTorch gives a group the same name on all its members."""
        return self.recording.define(comm=f"gloo {group.group_name}{purpose}", rank=group.rank(), size=group.size())

    def begin_collective(self, name: str, comm: int, size: int, root: int = -1, start: int = 0) -> RowHandle:
        """Add the row of a collective that blocks. It starts now, unless `start` is given."""
        self._show_nsys_the_rank()
        return self.recording.add(
            COLLECTIVE, self.recording.name_number(f"gloo:{name}"), start or clock(), comm, root, size=size
        )

    def post(self, operation: Operation, comm: int, size: int, peer: int = -1, tag: int = -1) -> Posted:
        """Add the row of a call that only hands an operation to gloo's threads."""
        self._show_nsys_the_rank()
        recording = self.recording
        request = next(self._requests)
        name = recording.name_number(f"gloo:{operation.name}")
        call_name = recording.name_number(f"c10d::{operation.name}")
        row = recording.add(operation.kind, call_name, clock(), comm, peer, tag, size, request, name)
        return Posted(row, request, name, wants_source=operation.kind == RECV and peer < 0)

    def begin_wait(self, posted: Posted) -> RowHandle:
        """Add the row of the wait for a posted operation."""
        return self.recording.add(DONE, posted.name, clock(), request=posted.request)

    def _show_nsys_the_rank(self) -> None:
        """Mark this process and thread. On a CPU, nothing else in nsys's report tells them from a data loader's."""
        if self._nsys:
            self._nsys.mark("mpiprof gloo")

    def _recorded(self, method: Method, operation: Operation) -> Method:
        recording = self.recording

        @functools.wraps(method)
        def wrapper(group: Any, *args: Any, **kwargs: Any) -> Any:
            comm = self.number(group)
            if comm == NOT_GLOO:
                return method(group, *args, **kwargs)
            options = kwargs.get("opts", args[-1] if args else None)
            peer, tag = _peer_and_tag(operation, args, options)
            is_sized = operation.sized_argument is not None and operation.sized_argument < len(args)
            size = bytes_in(args[operation.sized_argument or 0]) if is_sized else -1

            # PyTorch waits for such an operation next, so the two are one call.
            if getattr(options, "asyncOp", True) is False:
                row = self.begin_collective(operation.name, comm, size, peer)
                work = method(group, *args, **kwargs)
                if work is not None:
                    work.wait()
                recording.end(row)
                return work

            posted = self.post(operation, comm, size, peer, tag)
            work = method(group, *args, **kwargs)
            recording.end(posted.row)
            if work is not None:
                self._posted[work] = posted
            return work

        return wrapper

    def _recorded_wait(self, wait: Method) -> Method:
        recording = self.recording

        @functools.wraps(wait)
        def wrapper(work: Any, *args: Any, **kwargs: Any) -> Any:
            posted = self._posted.pop(work, None)
            if posted is None:
                return wait(work, *args, **kwargs)
            row = self.begin_wait(posted)
            result = wait(work, *args, **kwargs)
            recording.end(row)
            if posted.wants_source:
                recording.resolve_wildcards(row, work._source_rank(), -1)
            return result

        return wrapper


def _peer_and_tag(operation: Operation, args: tuple[Any, ...], options: Any) -> tuple[int, int]:
    """Give a collective's root, or a message's peer and tag. The ranks are the group's own, and -1 stands for none."""
    if operation.kind != COLLECTIVE:
        peer_and_tag = (-1, -1, *args[1:])  # a receive from any source has only the tag
        return peer_and_tag[-2], peer_and_tag[-1]
    return (getattr(options, "rootRank", -1) if operation.has_root else -1), -1
