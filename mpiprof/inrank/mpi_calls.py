"""Record the calls on mpi4py's communicators, in buffer and pickle form."""

from __future__ import annotations

import functools
from types import ModuleType
from typing import Any, Callable

from .communicators import Communicators
from .mpi_requests import Requests
from .patching import Method, wrap_method
from .recording import CALL, COLLECTIVE, EXCHANGE, PROBE, RECV, SEND, Recording, clock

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

    wrap("Send Bsend Ssend Rsend send bsend ssend", tracer.message, SEND, BLOCKING)
    wrap("Isend Ibsend Issend Irsend isend ibsend issend", tracer.message, SEND, IMMEDIATE)
    wrap("Send_init Bsend_init Ssend_init Rsend_init", tracer.message, SEND, PERSISTENT)
    wrap("Irecv irecv", tracer.message, RECV, IMMEDIATE)
    wrap("Recv_init", tracer.message, RECV, PERSISTENT)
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


def _bytes(buffer: Any) -> int:
    """The size of a buffer or of mpi4py's list for one, as far as it can be told cheaply. Else -1."""
    size = getattr(buffer, "nbytes", None)
    if size is None and isinstance(buffer, (list, tuple)) and buffer:
        if len(buffer) == 3 and isinstance(buffer[1], int) and hasattr(buffer[2], "size"):
            return int(buffer[1] * buffer[2].size)
        buffer = buffer[0]
        size = getattr(buffer, "nbytes", None)
    if type(size) is int:
        return size
    return len(buffer) if isinstance(buffer, (bytes, bytearray)) else -1


class _Tracer:
    """Each method makes the wrapper for one family of calls, given the call's name and its form.

    Every Python call in a wrapper costs the program time, so they look their arguments up themselves. The positions
    that they are given do not count the communicator.
    """

    def __init__(self, mpi: ModuleType, recording: Recording, comms: Communicators, requests: Requests):
        self.mpi, self.recording, self.comms, self.requests = mpi, recording, comms, requests
        self.nobody = mpi.PROC_NULL

    def _with_status(self, args: Any, kwargs: Any, at: int) -> tuple[Any, Any]:
        """The arguments with a status among them, and that status."""
        status = args[at] if len(args) > at else kwargs.get("status")
        if status is None:
            args, status = args[:at], self.mpi.Status()
            kwargs["status"] = status
        return args, status

    def message(self, call: str, pickles: bool, role: int, form: str, method: Method) -> Method:
        """Sends, and receives that return at once."""
        add, name, comms = self.recording.add, self.recording.name(call), self.comms
        world, nobody, numbers, active = self.mpi.COMM_WORLD, self.nobody, self.requests.numbers, self.requests.active
        peer_name, any_peer, any_tag = (
            ("dest", -1, 0) if role == SEND else ("source", self.mpi.ANY_SOURCE, self.mpi.ANY_TAG)
        )
        sized, immediate, persistent = role == SEND and not pickles, form == IMMEDIATE, form == PERSISTENT

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            given = len(args)
            peer = args[2] if given > 2 else kwargs.get(peer_name, any_peer)
            tag = args[3] if given > 3 else kwargs.get("tag", any_tag)
            size = _bytes(args[1]) if sized and given > 1 else -1
            comm = comms.world_number if args[0] is world else comms.number(args[0])
            kind, request = CALL if peer == nobody else role, next(numbers) if immediate else 0
            words, end = add(CALL if persistent else kind, name, clock(), comm, peer, tag, size, request)
            try:
                result = method(*args, **kwargs)
            finally:
                words[end] = clock()
            if request:
                active[id(result)] = (request, kind == RECV and (peer < 0 or tag < 0))
            elif persistent:
                self.requests.prepared(result, name, comm, [] if kind == CALL else [(kind, peer, tag, size)])
            return result

        return wrapper

    def collective(self, call: str, pickles: bool, root_at: int | None, form: str, method: Method) -> Method:
        add, name, comms, requests = self.recording.add, self.recording.name(call), self.comms, self.requests
        world, in_place = self.mpi.COMM_WORLD, self.mpi.IN_PLACE
        immediate, persistent = form == IMMEDIATE, form == PERSISTENT
        # Only a group's members make its communicator, so that is no collective on the parent.
        kind = CALL if persistent or call == "MPI_Comm_create_group" else COLLECTIVE

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            given, size = len(args) - 1, -1
            root = -1 if root_at is None else args[root_at + 1] if given > root_at else kwargs.get("root", 0)
            if given and not pickles:
                if args[1] is not in_place:
                    size = _bytes(args[1])
                if size < 0 and given > 1:
                    size = _bytes(args[2])
            comm = comms.world_number if args[0] is world else comms.number(args[0])
            request = next(requests.numbers) if immediate else 0
            words, end = add(kind, name, clock(), comm, root, -1, size, request)
            try:
                result = method(*args, **kwargs)
            finally:
                words[end] = clock()
            if request:
                made = result[1] if type(result) is tuple else result  # Idup gives the communicator first
                requests.active[id(made)] = (request, False)
            elif persistent:
                requests.prepared(result, name, comm, [(COLLECTIVE, root, -1, size)])
            return result

        return wrapper

    def receive(self, call: str, pickles: bool, kind: int, at: int, method: Method) -> Method:
        """Blocking receives, probes and Sendrecv, whose source is argument `at`."""
        add, name, comms, world = self.recording.add, self.recording.name(call), self.comms, self.mpi.COMM_WORLD
        nobody, any_source, any_tag = self.nobody, self.mpi.ANY_SOURCE, self.mpi.ANY_TAG
        tag_name, source_at, tag_at = "recvtag" if kind == EXCHANGE else "tag", at + 1, at + 2

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            given, dest = len(args), nobody
            source = args[source_at] if given > source_at else kwargs.get("source", any_source)
            tag = args[tag_at] if given > tag_at else kwargs.get(tag_name, any_tag)
            comm = comms.world_number if args[0] is world else comms.number(args[0])
            if kind == EXCHANGE:
                dest = args[2] if given > 2 else kwargs.get("dest", -1)
            if dest == nobody:
                alone = CALL if source == nobody else RECV if kind == EXCHANGE else kind
                words, end = add(alone, name, clock(), comm, source, tag)
            else:
                sent = args[3] if given > 3 else kwargs.get("sendtag", 0)
                size = -1 if pickles or given < 2 else _bytes(args[1])
                if source == nobody:
                    words, end = add(SEND, name, clock(), comm, dest, sent, size)
                else:
                    words, end = add(EXCHANGE, name, clock(), comm, source, tag, size, dest, sent)
            try:
                if (source != any_source and tag != any_tag) or source == nobody:
                    return method(*args, **kwargs)
                args, status = self._with_status(args, kwargs, tag_at + 1)
                result = method(*args, **kwargs)
                self.recording.resolve((words, end), status.Get_source(), status.Get_tag())
                return result
            finally:
                words[end] = clock()

        return wrapper

    def post_exchange(self, call: str, pickles: bool, source_at: int, method: Method) -> Method:
        recording, name = self.recording, self.recording.name(call)
        keys = [(1, ("dest", -1)), (2, ("sendtag", 0))]
        keys += [(source_at, ("source", self.mpi.ANY_SOURCE)), (source_at + 1, ("recvtag", self.mpi.ANY_TAG))]

        def wrapper(comm: Any, *args: Any, **kwargs: Any) -> Any:
            dest, out, source, into = (args[at] if len(args) > at else kwargs.get(*key) for at, key in keys)
            size = _bytes(args[0]) if args else -1
            parts = [part for part in ((SEND, dest, out, size), (RECV, source, into, -1)) if part[1] != self.nobody]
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
        run = self.collective(call, True, None, IMMEDIATE if later else BLOCKING, method)  # True: it has no buffer

        def wrapper(comm: Any, *args: Any, **kwargs: Any) -> Any:
            made = run(comm, *args, **kwargs)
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
