"""Record where each of mpi4py's requests is started and completed."""

from __future__ import annotations

import functools
import itertools
from types import ModuleType
from typing import Any, Sequence

from .patching import Method, wrap_method
from .recording import CALL, DONE, RECV, Recording, clock

# Failed polls closer than this are a loop that only waits. They become one row.
_POLL_GAP_NS = 10_000


class Requests:
    """Requests are known by the Python object: libraries give all finished sends one handle."""

    def __init__(self, mpi: ModuleType, recording: Recording) -> None:
        self._mpi, self._recording = mpi, recording
        self._numbers = itertools.count(1)
        self._active: dict[int, tuple[int, bool]] = {}  # its number, and whether it is a wildcard receive
        self._persistent: dict[int, tuple[int, Any, int]] = {}

    def posted(self, request: Any, name: int, start: int, comm: int, parts: Any, operation: int = -1) -> None:
        number, wildcard = next(self._numbers), False
        for kind, peer, tag, size in parts:
            self._recording.add(kind, name, start, comm, peer, tag, size, number, operation)
            wildcard = kind == RECV and (peer < 0 or tag < 0)
        self._active[id(request)] = (number, wildcard)

    def prepared(self, request: Any, name: int, start: int, comm: int, parts: Any) -> None:
        self._persistent[id(request)] = (comm, parts, name)

    def polled(self, name: int, start: int, success: bool) -> int:
        """Record a poll that has just returned, and give the start of the loop that it belongs to."""
        recording, now = self._recording, clock()
        last = recording.thread.poll
        if last and start - last[2] < _POLL_GAP_NS + last[3]:
            place, first, ended, spun = last
            # Interrupts leave longer gaps in such a loop. They may add up to as much as it was seen to spin.
            spun += now - ended if start - ended < _POLL_GAP_NS else ended - start
            start = first
        else:
            place, spun = recording.add(CALL, name, start), 0
        recording.end(place, now)
        recording.thread.poll = None if success else (place, start, now, max(spun, 0))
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
            if id(request) in self._active:  # only the status can tell whether it was in time
                self._active[id(request)] = (self._active[id(request)][0], True)
            return result

        return wrapper

    def _completion(self, call: str, which: str, method: Method) -> Method:
        recording, active, polls = self._recording, self._active, "Test" in call
        many = which in ("all", "some")
        status_name = "statuses" if many else "status"

        def wrapper(first: Any, *args: Any, **kwargs: Any) -> Any:
            at = 1 if which else 0
            requests = (args[0] if args else kwargs.get("requests", ())) if which else (first,)
            if not isinstance(requests, (list, tuple)):
                requests = list(requests) if hasattr(requests, "__len__") else ()
            status = args[at] if at < len(args) else kwargs.get(status_name)
            if status is None and any(active.get(id(request), (0, False))[1] for request in requests):
                args, status = args[:at], [] if many else self._mpi.Status()
                kwargs[status_name] = status
            name, start = recording.name(call), clock()
            place = None if polls else recording.add(CALL, name, start)
            try:
                result = method(first, *args, **kwargs)
            finally:
                if place:
                    recording.end(place)
            indices = _completed(result, which, polls, len(requests))
            if polls:
                start = self.polled(name, start, bool(indices))
            for order, index in enumerate(indices):
                self._done(requests[index], name, start, status[order] if many and status else status)
            return result

        return wrapper

    def _done(self, request: Any, name: int, start: int, status: Any) -> None:
        number, wildcard = self._active.pop(id(request), (0, False))
        if wildcard and status.Is_cancelled():
            self._recording.add(DONE, name, start, size=0, request=number)
        elif wildcard:
            self._recording.add(DONE, name, start, -1, status.Get_source(), status.Get_tag(), -1, number)
        else:
            self._recording.add(DONE, name, start, request=number)


def _completed(result: Any, which: str, polls: bool, count: int) -> Sequence[int]:
    """Which requests a call completed. The pickling forms put the objects after the same values."""
    if not polls and which in ("", "all"):
        return range(count)
    first = result[0] if isinstance(result, tuple) else result
    if which == "any":
        return [first] if first >= 0 else []
    if which == "some":
        return first or []
    return range(count if first else 0)
