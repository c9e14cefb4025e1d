"""Record the calls on mpi4py's communicators, in buffer and pickle form."""

from __future__ import annotations

import functools
from types import ModuleType
from typing import Any, Callable

from .communicators import Communicators
from .mpi_requests import Requests
from .patching import Method, wrap_method
from .recording import CALL, COLLECTIVE, PROBE, RECV, SEND, Recording, clock

# The position of each collective's root among its arguments, in buffer and in pickle form.
_ROOTS = {
    "Bcast": (1, 1), "Gather": (2, 1), "Gatherv": (2, None), "Scatter": (2, 1), "Scatterv": (2, None),
    "Reduce": (3, 2),
}  # fmt: skip
_UNROOTED = (
    "Barrier Allgather Allgatherv Alltoall Alltoallv Alltoallw Allreduce Reduce_scatter Reduce_scatter_block "
    "Scan Exscan Neighbor_allgather Neighbor_allgatherv Neighbor_alltoall Neighbor_alltoallv "
    "Neighbor_alltoallw"
)
_MAKERS = {
    "Dup": "Comm_dup", "Clone": "Comm_dup", "Dup_with_info": "Comm_dup_with_info", "Idup": "Comm_idup",
    "Idup_with_info": "Comm_idup_with_info", "Create": "Comm_create", "Split": "Comm_split",
    "Split_type": "Comm_split_type", "Create_group": "Comm_create_group", "Create_cart": "Cart_create",
    "Create_graph": "Graph_create", "Create_dist_graph": "Dist_graph_create", "Sub": "Cart_sub",
    "Create_dist_graph_adjacent": "Dist_graph_create_adjacent", "Create_intercomm": "Intercomm_create",
    "Merge": "Intercomm_merge",
}  # fmt: skip
_FILE = "Open Close Sync Read Write Read_at Write_at Read_all Write_all Read_at_all Write_at_all"
_WINDOW = "Fence Start Complete Wait Lock Unlock Lock_all Unlock_all Flush Flush_all"


def trace_calls(mpi: ModuleType, recording: Recording, comms: Communicators, requests: Requests) -> None:
    tracer = _Tracer(mpi, recording, comms, requests)

    def wrap(names: str, make: Callable[..., Method], *details: Any) -> None:
        for name in names.split():
            call = "MPI_" + _MAKERS.get(name, name.capitalize())
            for owner in (mpi.Comm, mpi.Intracomm, mpi.Topocomm, mpi.Cartcomm, mpi.Intercomm):
                wrap_method(owner, name, functools.partial(make, call, name.islower(), *details))

    wrap("Send Bsend Ssend Rsend send bsend ssend", tracer.send, None)
    wrap("Isend Ibsend Issend Irsend isend ibsend issend", tracer.send, requests.posted)
    wrap("Send_init Bsend_init Ssend_init Rsend_init", tracer.send, requests.prepared)
    wrap("Irecv irecv", tracer.post_receive, requests.posted)
    wrap("Recv_init", tracer.post_receive, requests.prepared)
    wrap("Recv recv", tracer.receive, RECV, 1)
    wrap("Mprobe mprobe", tracer.receive, RECV, 0)  # it takes the message off the queue
    wrap("Probe probe", tracer.receive, PROBE, 0)
    wrap("Improbe improbe", tracer.poll, RECV)
    wrap("Iprobe iprobe", tracer.poll, PROBE)
    wrap("Sendrecv sendrecv", tracer.exchange, 4, None)
    wrap("Sendrecv_replace", tracer.exchange, 3, None)
    wrap("Isendrecv", tracer.exchange, 4, requests.posted)
    wrap("Isendrecv_replace", tracer.exchange, 3, requests.posted)
    for name in [*_ROOTS, *_UNROOTED.split()]:
        root, pickle_root = _ROOTS.get(name, (None, None))
        wrap(name, tracer.collective, root, None)
        wrap(name.lower(), tracer.collective, pickle_root, None)
        wrap("I" + name.lower(), tracer.collective, root, requests.posted)
        wrap(name + "_init", tracer.collective, root, requests.prepared)
    wrap(" ".join(_MAKERS), tracer.make_communicator)
    wrap("Free Disconnect", tracer.free_communicator)
    for owner, prefix, names in (
        (mpi.Message, "MPI_M", "Recv recv"),
        (mpi.File, "MPI_File_", _FILE),
        (mpi.Win, "MPI_Win_", _WINDOW),
    ):
        for name in names.split():
            wrap_method(owner, name, functools.partial(tracer.plain, prefix + name.lower()))
    for name, kind in (("Probe", tracer.receive), ("Iprobe", tracer.poll)):
        details = (RECV, 0) if name == "Probe" else (RECV,)
        call = "MPI_Mprobe" if name == "Probe" else "MPI_Improbe"
        for spelling in (name, name.lower()):
            wrap_method(mpi.Message, spelling, _on_second(functools.partial(kind, call, False, *details)))


def _on_second(wrap: Callable[[Method], Method]) -> Callable[[Method], Method]:
    """For class methods that take the communicator after the class."""

    def adapt(method: Method) -> Method:
        def wrapper(cls: type, comm: Any, *args: Any, **kwargs: Any) -> Any:
            return wrap(functools.partial(method, cls))(comm, *args, **kwargs)

        return wrapper

    return adapt


def _argument(args: tuple[Any, ...], kwargs: dict[str, Any], position: int, name: str, default: Any) -> Any:
    return args[position] if position < len(args) else kwargs.get(name, default)


def _bytes(args: tuple[Any, ...]) -> int:
    """The size of the first buffer, as far as it can be told cheaply."""
    for buffer in args[:2]:  # the first may be MPI.IN_PLACE
        if isinstance(buffer, (list, tuple)) and buffer:
            if len(buffer) == 3 and isinstance(buffer[1], int) and hasattr(buffer[2], "size"):
                return buffer[1] * buffer[2].size
            buffer = buffer[0]
        size = getattr(buffer, "nbytes", None)
        if isinstance(size, int):
            return size
        if isinstance(buffer, (bytes, bytearray)):
            return len(buffer)
    return -1


class _Tracer:
    """Each method makes the wrapper for one family of calls. `track` is None for blocking ones."""

    def __init__(self, mpi: ModuleType, recording: Recording, comms: Communicators, requests: Requests):
        self.mpi, self.recording, self.comms, self.requests = mpi, recording, comms, requests

    def _call(self, method: Method, name: int, comm: Any, args: Any, kwargs: Any, track: Any, *parts: Any) -> Any:
        """Run a call that sends, receives or joins a collective. `parts` are (kind, peer, tag, bytes)."""
        recording, number, start = self.recording, self.comms.number(comm), clock()
        if track is None:
            for kind, peer, tag, size in parts:
                place = recording.add(self._kind(kind, peer), name, start, number, peer, tag, size)
        else:
            place = recording.add(CALL, name, start)
        try:
            result = method(comm, *args, **kwargs)
            if track is not None:
                track(result, name, start, number, [p for p in parts if self._kind(p[0], p[1]) != CALL])
            return result
        finally:
            recording.end(place)

    def _kind(self, kind: int, peer: Any) -> int:
        return CALL if kind != COLLECTIVE and peer == self.mpi.PROC_NULL else kind

    def _source(self, args: Any, kwargs: Any, position: int, tag_name: str) -> tuple[Any, Any]:
        """Source and tag. Libraries differ in their wildcards' values; the reader takes any negative one."""
        return (
            _argument(args, kwargs, position, "source", self.mpi.ANY_SOURCE),
            _argument(args, kwargs, position + 1, tag_name, self.mpi.ANY_TAG),
        )

    def _with_status(self, args: Any, kwargs: Any, position: int) -> tuple[Any, Any]:
        """The arguments with a status among them, and that status."""
        status = _argument(args, kwargs, position, "status", None)
        if status is None:
            args, status = args[:position], self.mpi.Status()
            kwargs["status"] = status
        return args, status

    def send(self, call: str, pickles: bool, track: Any, method: Method) -> Method:
        def wrapper(comm: Any, *args: Any, **kwargs: Any) -> Any:
            dest, tag = _argument(args, kwargs, 1, "dest", -1), _argument(args, kwargs, 2, "tag", 0)
            part = (SEND, dest, tag, -1 if pickles else _bytes(args))
            return self._call(method, self.recording.name(call), comm, args, kwargs, track, part)

        return wrapper

    def post_receive(self, call: str, pickles: bool, track: Any, method: Method) -> Method:
        def wrapper(comm: Any, *args: Any, **kwargs: Any) -> Any:
            part = (RECV, *self._source(args, kwargs, 1, "tag"), -1)
            return self._call(method, self.recording.name(call), comm, args, kwargs, track, part)

        return wrapper

    def collective(self, call: str, pickles: bool, root_at: int | None, track: Any, method: Method) -> Method:
        def wrapper(comm: Any, *args: Any, **kwargs: Any) -> Any:
            root = -1 if root_at is None else _argument(args, kwargs, root_at, "root", 0)
            part = (COLLECTIVE, root, -1, -1 if pickles else _bytes(args))
            return self._call(method, self.recording.name(call), comm, args, kwargs, track, part)

        return wrapper

    def _receive(self, method: Method, row: Any, comm: Any, args: Any, kwargs: Any, at: int, tag_name: str) -> Any:
        recording, (kind, name, start) = self.recording, row
        source, tag = self._source(args, kwargs, at, tag_name)
        kind = self._kind(kind, source)
        place = recording.add(kind, name, start, self.comms.number(comm), source, tag)
        try:
            if kind == CALL or (source != self.mpi.ANY_SOURCE and tag != self.mpi.ANY_TAG):
                return method(comm, *args, **kwargs)
            args, status = self._with_status(args, kwargs, at + 2)
            result = method(comm, *args, **kwargs)
            recording.resolve(place, status.Get_source(), status.Get_tag())
            return result
        finally:
            recording.end(place)

    def receive(self, call: str, pickles: bool, kind: int, source_at: int, method: Method) -> Method:
        def wrapper(comm: Any, *args: Any, **kwargs: Any) -> Any:
            row = (kind, self.recording.name(call), clock())
            return self._receive(method, row, comm, args, kwargs, source_at, "tag")

        return wrapper

    def exchange(self, call: str, pickles: bool, source_at: int, track: Any, method: Method) -> Method:
        def wrapper(comm: Any, *args: Any, **kwargs: Any) -> Any:
            dest, tag = _argument(args, kwargs, 1, "dest", -1), _argument(args, kwargs, 2, "sendtag", 0)
            name, size = self.recording.name(call), -1 if pickles else _bytes(args)
            if track is not None:
                receive = (RECV, *self._source(args, kwargs, source_at, "recvtag"), -1)
                return self._call(method, name, comm, args, kwargs, track, (SEND, dest, tag, size), receive)
            start = clock()
            self.recording.add(self._kind(SEND, dest), name, start, self.comms.number(comm), dest, tag, size)
            return self._receive(method, (RECV, name, start), comm, args, kwargs, source_at, "recvtag")

        return wrapper

    def poll(self, call: str, pickles: bool, kind: int, method: Method) -> Method:
        def wrapper(comm: Any, *args: Any, **kwargs: Any) -> Any:
            args, status = self._with_status(args, kwargs, 2)
            name, start = self.recording.name(call), clock()
            found = method(comm, *args, **kwargs)
            start = self.requests.polled(name, start, bool(found))
            if found:
                source, number = status.Get_source(), self.comms.number(comm)
                self.recording.add(self._kind(kind, source), name, start, number, source, status.Get_tag())
            return found

        return wrapper

    def make_communicator(self, call: str, pickles: bool, method: Method) -> Method:
        later = "idup" in call
        track = (lambda made, *post: self.requests.posted(made[1], *post)) if later else None
        # Only a group's members make these, so they are no collectives on the parent.
        part = (CALL if call == "MPI_Comm_create_group" else COLLECTIVE, -1, -1, -1)

        def wrapper(comm: Any, *args: Any, **kwargs: Any) -> Any:
            made = self._call(method, self.recording.name(call), comm, args, kwargs, track, part)
            if later:
                self.comms.add(made[0], like=comm)  # it may not be asked about itself yet
            elif made:
                self.comms.add(made)
            return made

        return wrapper

    def free_communicator(self, call: str, pickles: bool, method: Method) -> Method:
        def wrapper(comm: Any) -> Any:
            self.comms.forget(comm)
            return method(comm)

        return wrapper

    def plain(self, call: str, method: Method) -> Method:
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            place = self.recording.add(CALL, self.recording.name(call), clock())
            try:
                return method(*args, **kwargs)
            finally:
                self.recording.end(place)

        return wrapper
