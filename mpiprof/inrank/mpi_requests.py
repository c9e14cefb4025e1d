"""Record where each of mpi4py's requests is started and completed.

As in mpi_wrappers.py, the wrappers run on every call, so they avoid Python calls and use plain tuples.
"""

from __future__ import annotations

import functools
import itertools
import time
from types import ModuleType
from typing import Any, Callable, NamedTuple, Sequence, Tuple

from .patching import Method, wrap_method
from .recording import CALL, DONE, RECV, Recording, clock

Transfer = Tuple[int, int, int, int]  # the kind of its row, its peer, its tag and its size

# Failed polls closer than this are a loop that only waits. They become one row.
_POLL_GAP_NS = 10_000
_WAKE_NS = 300_000  # the CPU time that going to sleep between two polls and waking up may take
_UNKNOWN_REQUEST = (0, False)  # a null request, or one that a C library made


# These three read from a call's result which requests it has completed. The forms that pickle return a tuple, which
# starts with the same value and goes on with the objects.
def _completed_by_flag(result: Any, request_count: int) -> Sequence[int]:
    flag = result[0] if isinstance(result, tuple) else result
    return range(request_count if flag else 0)


def _completed_by_index(result: Any, _request_count: int) -> Sequence[int]:
    index = result[0] if isinstance(result, tuple) else result
    return [index] if index >= 0 else []


def _completed_by_indices(result: Any, _request_count: int) -> Sequence[int]:
    indices = result[0] if isinstance(result, tuple) else result
    return indices or []


class _Variant(NamedTuple):
    """One of the four variants of Wait and Test."""

    suffix: str
    takes_list: bool  # it is a class method, which takes a list of requests
    has_many_statuses: bool
    completed: Callable[[Any, int], Sequence[int]]


_VARIANTS = (
    _Variant("", takes_list=False, has_many_statuses=False, completed=_completed_by_flag),
    _Variant("any", takes_list=True, has_many_statuses=False, completed=_completed_by_index),
    _Variant("all", takes_list=True, has_many_statuses=True, completed=_completed_by_flag),
    _Variant("some", takes_list=True, has_many_statuses=True, completed=_completed_by_indices),
)


class Requests:
    """This rank's requests.

    A request is known by the id of its Python object, because MPI libraries give all finished sends the same handle.
    """

    def __init__(self, mpi: ModuleType, recording: Recording) -> None:
        self._mpi = mpi
        self._recording = recording
        self.numbers = itertools.count(1)
        # For each started request: its number, and whether its completion needs the status, as a wildcard's does.
        self.active: dict[int, tuple[int, bool]] = {}
        # For each persistent request: its communicator, its transfers, and the name of the call that made it.
        self._persistent: dict[int, tuple[int, Sequence[Transfer], int]] = {}

    def trace(self) -> None:
        """Wrap the methods that start, complete and cancel requests."""
        for verb, polls in (("Wait", False), ("Test", True)):
            for variant in _VARIANTS:
                name = verb + variant.suffix
                wrap = functools.partial(self._wrap_completion, f"MPI_{name}", variant, polls)
                wrap_method(self._mpi.Request, name, wrap)
                wrap_method(self._mpi.Request, name.lower(), wrap)
        wrap_method(self._mpi.Prequest, "Start", functools.partial(self._wrap_start, "MPI_Start", takes_list=False))
        wrap_method(
            self._mpi.Prequest, "Startall", functools.partial(self._wrap_start, "MPI_Startall", takes_list=True)
        )
        wrap_method(self._mpi.Request, "Cancel", self._wrap_cancel)
        wrap_method(self._mpi.Request, "cancel", self._wrap_cancel)

    def note_persistent(self, request: Any, name: int, comm: int, transfers: Sequence[Transfer]) -> None:
        """Remember what a persistent request will transfer each time that it is started."""
        self._persistent[id(request)] = (comm, transfers, name)

    def record_start(
        self, request: Any, name: int, start: int, comm: int, transfers: Sequence[Transfer], operation: int = -1
    ) -> None:
        """Record the transfers that a request has begun. `operation` names the call that made a persistent one."""
        number = next(self.numbers)
        needs_status = False
        for kind, peer, tag, size in transfers:
            self._recording.add(kind, name, start, comm, peer, tag, size, number, operation)
            needs_status = kind == RECV and (peer < 0 or tag < 0)
        self.active[id(request)] = (number, needs_status)

    def record_poll(self, name: int, start: int, succeeded: bool) -> int:
        """Record a poll that has just returned, and give the start of its row.

        A poll that closely follows a failed one extends the failed one's row, so that a polling loop is one long wait.
        """
        recording = self._recording
        now = clock()
        cpu_now = time.thread_time_ns()
        failed_polls = recording.thread.failed_polls
        row = None
        if failed_polls and recording.is_last(failed_polls[0]):
            loop_row, loop_start, loop_end, spin_ns, cpu_at_loop_end = failed_polls
            gap_ns = start - loop_end
            if gap_ns < _POLL_GAP_NS:
                row = loop_row
                start = loop_start
                spin_ns += now - loop_end
            else:
                # A long gap need not be work. The thread may have slept or been preempted, which takes no CPU time.
                # It may also have been interrupted, which is allowed for at most as long as it was seen to spin.
                busy_ns = min(gap_ns, cpu_now - cpu_at_loop_end)
                was_only_preempted = recording.thread.was_only_preempted()
                has_slept = gap_ns - busy_ns >= _POLL_GAP_NS and not was_only_preempted
                if busy_ns < (_WAKE_NS if has_slept else _POLL_GAP_NS) + spin_ns:
                    row = loop_row
                    start = loop_start
                    spin_ns = max(spin_ns - busy_ns, 0)
        if row is None:
            row = recording.add(CALL, name, start)
            spin_ns = 0
        recording.end(row, now)
        recording.thread.failed_polls = None if succeeded else (row, start, now, spin_ns, cpu_now)
        return start

    def _wrap_start(self, call_name: str, method: Method, takes_list: bool) -> Method:
        """Wrap Start or Startall of persistent requests."""
        recording = self._recording
        persistent = self._persistent

        def wrapper(request_or_class: Any, *args: Any, **kwargs: Any) -> Any:
            name = recording.name_number(call_name)
            start = clock()
            words, end = recording.add(CALL, name, start)
            try:
                result = method(request_or_class, *args, **kwargs)
                if not takes_list:
                    requests = [request_or_class]
                elif args:
                    requests = args[0]
                else:
                    requests = kwargs["requests"]
                for request in requests:
                    if id(request) in persistent:
                        comm, transfers, operation = persistent[id(request)]
                        self.record_start(request, name, start, comm, transfers, operation)
                return result
            finally:
                words[end] = clock()

        return wrapper

    def _wrap_cancel(self, method: Method) -> Method:
        def wrapper(request: Any) -> Any:
            result = method(request)
            if id(request) in self.active:
                number, _ = self.active[id(request)]
                self.active[id(request)] = (number, True)  # only the status can tell whether Cancel came in time
            return result

        return wrapper

    def _wrap_completion(self, call_name: str, variant: _Variant, polls: bool, method: Method) -> Method:
        """Wrap a Wait, or with `polls` a Test. The call gets one row, and each request that it completes another."""
        add_row = self._recording.add
        name = self._recording.name_number(call_name)
        active = self.active
        _, takes_list, has_many_statuses, completed = variant
        status_at = 1 if takes_list else 0
        status_keyword = "statuses" if has_many_statuses else "status"
        # Wait and Waitall complete every request. Their results need not say so, as `wait` returns the object.
        completes_all = not polls and completed is _completed_by_flag

        def wrapper(request_or_class: Any, *args: Any, **kwargs: Any) -> Any:
            if takes_list:
                requests = args[0] if args else kwargs.get("requests", ())
                if type(requests) is not list and type(requests) is not tuple:
                    requests = list(requests) if hasattr(requests, "__len__") else ()  # an iterator must not be used up
            else:
                requests = (request_or_class,)

            # Ask for the status if a request needs it, and the program has not asked.
            status: Any = args[status_at] if status_at < len(args) else kwargs.get(status_keyword)
            if status is None:
                for request in requests:
                    if active.get(id(request), _UNKNOWN_REQUEST)[1]:
                        args = args[:status_at]
                        status = kwargs[status_keyword] = [] if has_many_statuses else self._mpi.Status()
                        break

            start = clock()
            if polls:
                result = method(request_or_class, *args, **kwargs)
            else:
                words, end = add_row(CALL, name, start)
                try:
                    result = method(request_or_class, *args, **kwargs)
                finally:
                    words[end] = clock()
            indices = range(len(requests)) if completes_all else completed(result, len(requests))
            if polls:
                start = self.record_poll(name, start, bool(indices))

            # A row's fields after the start are the communicator, the peer, the tag, the size and the request.
            for position, index in enumerate(indices):
                number, needs_status = active.pop(id(requests[index]), _UNKNOWN_REQUEST)
                if not needs_status:
                    add_row(DONE, name, start, -1, -1, -1, -1, number)
                    continue
                request_status = status[position] if has_many_statuses else status
                if request_status.Is_cancelled():
                    add_row(DONE, name, start, size=0, request=number)
                else:
                    add_row(DONE, name, start, -1, request_status.Get_source(), request_status.Get_tag(), -1, number)
            return result

        return wrapper
