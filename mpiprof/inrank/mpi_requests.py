"""Record where each of mpi4py's requests is started and completed."""

from __future__ import annotations

import functools
import itertools
import time
from types import ModuleType
from typing import Any, Sequence

from .patching import Method, wrap_method
from .recording import CALL, DONE, RECV, Recording, clock

# Failed polls closer than this are a loop that only waits. They become one row.
_POLL_GAP_NS = 10_000
_UNKNOWN = (0, False)  # a null request, or one that a C library made


class Requests:
    """Requests are known by the Python object: libraries give all finished sends one handle."""

    def __init__(self, mpi: ModuleType, recording: Recording) -> None:
        self._mpi, self._recording = mpi, recording
        self.numbers = itertools.count(1)
        self.active: dict[int, tuple[int, bool]] = {}  # its number, and whether it is a wildcard receive
        self._persistent: dict[int, tuple[int, Any, int]] = {}

    def posted(self, request: Any, name: int, start: int, comm: int, parts: Any, operation: int = -1) -> None:
        number, wildcard = next(self.numbers), False
        for kind, peer, tag, size in parts:
            self._recording.add(kind, name, start, comm, peer, tag, size, number, operation)
            wildcard = kind == RECV and (peer < 0 or tag < 0)
        self.active[id(request)] = (number, wildcard)

    def prepared(self, request: Any, name: int, comm: int, parts: Any) -> None:
        self._persistent[id(request)] = (comm, parts, name)

    def polled(self, name: int, start: int, success: bool) -> int:
        """Record a poll that has just returned, and give the start of the loop that it belongs to."""
        recording, now, cpu = self._recording, clock(), time.thread_time_ns()
        last, place, spun = recording.thread.poll, None, 0
        if last and recording.is_last(last[0]):
            row, first, ended, spun, cpu_then = last
            gap = start - ended
            if gap < _POLL_GAP_NS:
                place, start, spun = row, first, spun + now - ended
            elif spun:
                # A loop that spins is also preempted, and interrupted for at most as long as it was seen to spin.
                busy = min(gap, cpu - cpu_then)
                if busy < _POLL_GAP_NS + spun:
                    place, start, spun = row, first, max(spun - busy, 1)
        if place is None:
            place, spun = recording.add(CALL, name, start), 0
        recording.end(place, now)
        recording.thread.poll = None if success else (place, start, now, spun, cpu)
        return start

    def trace(self) -> None:
        for verb in ("Wait", "Test"):
            for which in ("", "any", "all", "some"):
                wrap = functools.partial(self._completion, f"MPI_{verb}{which}", which)
                wrap_method(self._mpi.Request, verb + which, wrap)
                wrap_method(self._mpi.Request, verb.lower() + which, wrap)
        wrap_method(self._mpi.Prequest, "Start", functools.partial(self._start, "MPI_Start"))
        wrap_method(self._mpi.Prequest, "Startall", functools.partial(self._start, "MPI_Startall"))
        wrap_method(self._mpi.Request, "Cancel", self._cancel)
        wrap_method(self._mpi.Request, "cancel", self._cancel)

    def _start(self, call: str, method: Method) -> Method:
        def wrapper(first: Any, *args: Any, **kwargs: Any) -> Any:
            name, start = self._recording.name(call), clock()
            place = self._recording.add(CALL, name, start)
            try:
                result = method(first, *args, **kwargs)
                for request in [first] if call == "MPI_Start" else (args or [kwargs["requests"]])[0]:
                    if id(request) in self._persistent:
                        self.posted(request, name, start, *self._persistent[id(request)])
                return result
            finally:
                self._recording.end(place)

        return wrapper

    def _cancel(self, method: Method) -> Method:
        def wrapper(request: Any) -> Any:
            result = method(request)
            if id(request) in self.active:  # only the status can tell whether it was in time
                self.active[id(request)] = (self.active[id(request)][0], True)
            return result

        return wrapper

    def _completion(self, call: str, which: str, method: Method) -> Method:
        recording, active, polls = self._recording, self.active, "Test" in call
        name, many, at = recording.name(call), which in ("all", "some"), 1 if which else 0
        status_name, completes_all = "statuses" if many else "status", not polls and which in ("", "all")
        add = recording.add

        def wrapper(first: Any, *args: Any, **kwargs: Any) -> Any:
            requests = (args[0] if args else kwargs.get("requests", ())) if which else (first,)
            if type(requests) is not list and type(requests) is not tuple:
                requests = list(requests) if hasattr(requests, "__len__") else ()
            status: Any = args[at] if at < len(args) else kwargs.get(status_name)
            if status is None:
                for request in requests:
                    if active.get(id(request), _UNKNOWN)[1]:
                        args, status = args[:at], [] if many else self._mpi.Status()
                        kwargs[status_name] = status
                        break
            start = clock()
            place = None if polls else add(CALL, name, start)
            try:
                result = method(first, *args, **kwargs)
            finally:
                if place:
                    place[0][place[1]] = clock()
            indices = range(len(requests)) if completes_all else _completed(result, which, len(requests))
            if polls:
                start = self.polled(name, start, bool(indices))
            for order, index in enumerate(indices):
                number, wildcard = active.pop(id(requests[index]), _UNKNOWN)
                if not wildcard:
                    add(DONE, name, start, -1, -1, -1, -1, number)
                    continue
                heard = status[order] if many else status
                if heard.Is_cancelled():
                    add(DONE, name, start, size=0, request=number)
                else:
                    add(DONE, name, start, -1, heard.Get_source(), heard.Get_tag(), -1, number)
            return result

        return wrapper


def _completed(result: Any, which: str, count: int) -> Sequence[int]:
    """Which requests a call completed. The pickling forms put the objects after the same values."""
    first = result[0] if isinstance(result, tuple) else result
    if which == "any":
        return [first] if first >= 0 else []
    if which == "some":
        return first or []
    return range(count if first else 0)
