"""Record the calls on mpi4py's communicators, in buffer and pickle form."""

from __future__ import annotations

import functools
from types import ModuleType
from typing import Any, Callable

from .communicators import Communicators
from .mpi_requests import Requests
from .patching import Method, wrap_method
from .recording import CALL, COLLECTIVE, EXCHANGE, PROBE, RECV, SEND, Recording, clock, pack_end

BLOCKING, IMMEDIATE, PERSISTENT = "blocking", "immediate", "persistent"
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

    wrap("Send Bsend Ssend Rsend send bsend ssend", tracer.send, BLOCKING)
    wrap("Isend Ibsend Issend Irsend isend ibsend issend", tracer.send, IMMEDIATE)
    wrap("Send_init Bsend_init Ssend_init Rsend_init", tracer.send, PERSISTENT)
    wrap("Irecv irecv", tracer.post_receive, IMMEDIATE)
    wrap("Recv_init", tracer.post_receive, PERSISTENT)
    wrap("Recv recv", tracer.receive, RECV, 1)
    wrap("Mprobe mprobe", tracer.receive, RECV, 0)  # it takes the message off the queue
    wrap("Probe probe", tracer.receive, PROBE, 0)
    wrap("Improbe improbe", tracer.poll, RECV)
    wrap("Iprobe iprobe", tracer.poll, PROBE)
    wrap("Sendrecv sendrecv", tracer.receive, EXCHANGE, 4)
    wrap("Sendrecv_replace", tracer.receive, EXCHANGE, 3)
    wrap("Isendrecv", tracer.post_exchange, 4)
    wrap("Isendrecv_replace", tracer.post_exchange, 3)
    for name in [*_ROOTS, *_UNROOTED.split()]:
        root, pickle_root = _ROOTS.get(name, (None, None))
        wrap(name, tracer.collective, root, BLOCKING)
        wrap(name.lower(), tracer.collective, pickle_root, BLOCKING)
        wrap("I" + name.lower(), tracer.collective, root, IMMEDIATE)
        wrap(name + "_init", tracer.collective, root, PERSISTENT)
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


def _bytes(args: tuple[Any, ...]) -> int:
    """The size of the first buffer, as far as it can be told cheaply."""
    size = getattr(args[0], "nbytes", None) if args else None
    if type(size) is int:
        return size
    for buffer in args[:2]:  # the first may be MPI.IN_PLACE
        size = getattr(buffer, "nbytes", None)
        if size is None and isinstance(buffer, (list, tuple)) and buffer:
            if len(buffer) == 3 and isinstance(buffer[1], int) and hasattr(buffer[2], "size"):
                return buffer[1] * buffer[2].size
            buffer = buffer[0]
            size = getattr(buffer, "nbytes", None)
        if type(size) is int:
            return size
        if isinstance(buffer, (bytes, bytearray)):
            return len(buffer)
    return -1


class _Tracer:
    """Each method makes the wrapper for one family of calls, given the call's name and its form.

    Every Python call in a wrapper costs the program time, so they look their arguments up themselves.
    """

    def __init__(self, mpi: ModuleType, recording: Recording, comms: Communicators, requests: Requests):
        self.mpi, self.recording, self.comms, self.requests = mpi, recording, comms, requests
        self.nobody = mpi.PROC_NULL

    def _runner(self, call: str, form: str, method: Method) -> Callable[..., Any]:
        """A function that runs and records a call with one part: a send, a receive or a collective."""
        add, number_of, nobody = self.recording.add, self.comms.number, self.nobody
        name, requests = self.recording.name(call), self.requests
        immediate, persistent = form == IMMEDIATE, form == PERSISTENT

        def run(comm: Any, args: Any, kwargs: Any, kind: int, peer: Any, tag: Any, size: int) -> Any:
            if peer == nobody and kind != COLLECTIVE:
                kind = CALL
            request = next(requests.numbers) if immediate else 0
            chunk, offset = add(CALL if persistent else kind, name, clock(), number_of(comm), peer, tag, size, request)
            try:
                result = method(comm, *args, **kwargs)
            finally:
                pack_end(chunk, offset + 8, clock())
            if request:
                made = result[1] if type(result) is tuple else result  # Idup gives the communicator first
                requests.active[id(made)] = (request, kind == RECV and (peer < 0 or tag < 0))
            elif persistent:
                requests.prepared(result, name, number_of(comm), [] if kind == CALL else [(kind, peer, tag, size)])
            return result

        return run

    def _with_status(self, args: Any, kwargs: Any, at: int) -> tuple[Any, Any]:
        """The arguments with a status among them, and that status."""
        status = args[at] if len(args) > at else kwargs.get("status")
        if status is None:
            args, status = args[:at], self.mpi.Status()
            kwargs["status"] = status
        return args, status

    def send(self, call: str, pickles: bool, form: str, method: Method) -> Method:
        run = self._runner(call, form, method)

        def wrapper(comm: Any, *args: Any, **kwargs: Any) -> Any:
            dest = args[1] if len(args) > 1 else kwargs.get("dest", -1)
            tag = args[2] if len(args) > 2 else kwargs.get("tag", 0)
            return run(comm, args, kwargs, SEND, dest, tag, -1 if pickles else _bytes(args))

        return wrapper

    def post_receive(self, call: str, pickles: bool, form: str, method: Method) -> Method:
        run, any_source, any_tag = self._runner(call, form, method), self.mpi.ANY_SOURCE, self.mpi.ANY_TAG

        def wrapper(comm: Any, *args: Any, **kwargs: Any) -> Any:
            source = args[1] if len(args) > 1 else kwargs.get("source", any_source)
            tag = args[2] if len(args) > 2 else kwargs.get("tag", any_tag)
            return run(comm, args, kwargs, RECV, source, tag, -1)

        return wrapper

    def collective(self, call: str, pickles: bool, root_at: int | None, form: str, method: Method) -> Method:
        run = self._runner(call, form, method)

        def wrapper(comm: Any, *args: Any, **kwargs: Any) -> Any:
            root = -1 if root_at is None else args[root_at] if len(args) > root_at else kwargs.get("root", 0)
            return run(comm, args, kwargs, COLLECTIVE, root, -1, -1 if pickles or not args else _bytes(args))

        return wrapper

    def receive(self, call: str, pickles: bool, kind: int, at: int, method: Method) -> Method:
        """Blocking receives, probes and Sendrecv, whose source is argument `at`."""
        add, name, number_of = self.recording.add, self.recording.name(call), self.comms.number
        nobody, any_source, any_tag = self.nobody, self.mpi.ANY_SOURCE, self.mpi.ANY_TAG
        tag_name = "recvtag" if kind == EXCHANGE else "tag"

        def wrapper(comm: Any, *args: Any, **kwargs: Any) -> Any:
            given, dest = len(args), nobody
            source = args[at] if given > at else kwargs.get("source", any_source)
            tag = args[at + 1] if given > at + 1 else kwargs.get(tag_name, any_tag)
            if kind == EXCHANGE:
                dest = args[1] if given > 1 else kwargs.get("dest", -1)
            if dest == nobody:
                alone = CALL if source == nobody else RECV if kind == EXCHANGE else kind
                place = add(alone, name, clock(), number_of(comm), source, tag)
            else:
                sent, size = args[2] if given > 2 else kwargs.get("sendtag", 0), -1 if pickles else _bytes(args)
                if source == nobody:
                    place = add(SEND, name, clock(), number_of(comm), dest, sent, size)
                else:
                    place = add(EXCHANGE, name, clock(), number_of(comm), source, tag, size, dest, sent)
            try:
                if source == nobody or (source != any_source and tag != any_tag):
                    return method(comm, *args, **kwargs)
                args, status = self._with_status(args, kwargs, at + 2)
                result = method(comm, *args, **kwargs)
                self.recording.resolve(place, status.Get_source(), status.Get_tag())
                return result
            finally:
                pack_end(place[0], place[1] + 8, clock())

        return wrapper

    def post_exchange(self, call: str, pickles: bool, source_at: int, method: Method) -> Method:
        recording, name = self.recording, self.recording.name(call)
        keys = [(1, ("dest", -1)), (2, ("sendtag", 0))]
        keys += [(source_at, ("source", self.mpi.ANY_SOURCE)), (source_at + 1, ("recvtag", self.mpi.ANY_TAG))]

        def wrapper(comm: Any, *args: Any, **kwargs: Any) -> Any:
            dest, out, source, into = (args[at] if len(args) > at else kwargs.get(*key) for at, key in keys)
            parts = [
                part for part in ((SEND, dest, out, _bytes(args)), (RECV, source, into, -1)) if part[1] != self.nobody
            ]
            start = clock()
            place = recording.add(CALL, name, start)
            try:
                request = method(comm, *args, **kwargs)
                self.requests.posted(request, name, start, self.comms.number(comm), parts)
                return request
            finally:
                recording.end(place)

        return wrapper

    def poll(self, call: str, pickles: bool, kind: int, method: Method) -> Method:
        name = self.recording.name(call)

        def wrapper(comm: Any, *args: Any, **kwargs: Any) -> Any:
            args, status = self._with_status(args, kwargs, 2)
            start = clock()
            found = method(comm, *args, **kwargs)
            start = self.requests.polled(name, start, bool(found))
            if found and status.Get_source() != self.nobody:
                self.recording.add(kind, name, start, self.comms.number(comm), status.Get_source(), status.Get_tag())
            return found

        return wrapper

    def make_communicator(self, call: str, pickles: bool, method: Method) -> Method:
        later = "idup" in call
        run = self._runner(call, IMMEDIATE if later else BLOCKING, method)
        # Only a group's members make these, so they are no collectives on the parent.
        kind = CALL if call == "MPI_Comm_create_group" else COLLECTIVE

        def wrapper(comm: Any, *args: Any, **kwargs: Any) -> Any:
            made = run(comm, args, kwargs, kind, -1, -1, -1)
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
        recording, name = self.recording, self.recording.name(call)

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            place = recording.add(CALL, name, clock())
            try:
                return method(*args, **kwargs)
            finally:
                recording.end(place)

        return wrapper
