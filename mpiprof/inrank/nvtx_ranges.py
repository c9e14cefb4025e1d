"""Record the ranges of the `nvtx` package."""

from __future__ import annotations

import functools
import itertools
from types import ModuleType
from typing import Any

from .recording import RANGE, Place, Recording, clock


def trace(nvtx: ModuleType, recording: Recording) -> None:
    """Replace the package's range functions. With no profiler attached, the real ones do nothing."""
    started: dict[int, Place] = {}
    numbers, add, names, thread = itertools.count(1), recording.add, recording.names, recording.thread

    def begin(message: Any) -> Place:
        return add(RANGE, recording.name(str(message or "unnamed range")), clock())

    def push_range(message: Any = None, color: Any = None, domain: Any = None, *_: Any, **__: Any) -> None:
        thread.ranges[domain].append(begin(message))

    def pop_range(domain: Any = None) -> None:
        stack = thread.ranges[domain]
        if stack:
            words, end = stack.pop()
            words[end] = clock()

    def start_range(message: Any = None, *_: Any, **__: Any) -> tuple[int, int]:
        number = next(numbers)
        started[number] = begin(message)
        return number, 0

    def end_range(range_id: tuple[int, int] | None) -> None:
        if range_id and range_id[0] in started:
            recording.end(started.pop(range_id[0]))

    class annotate:
        def __init__(self, message: Any = None, color: Any = None, domain: Any = None, *_: Any, **__: Any):
            self.message, self.domain = message, domain

        def __reduce__(self) -> tuple[Any, ...]:
            return annotate, (self.message, None, self.domain)

        # These two repeat push_range and pop_range, since a Python call costs as much as the rest.
        def __enter__(self) -> annotate:
            try:
                place = add(RANGE, names[self.message], clock())
            except (KeyError, TypeError):
                place = begin(self.message)
            thread.ranges[self.domain].append(place)
            return self

        def __exit__(self, kind: object, error: object, traceback: object) -> None:
            stack = thread.ranges[self.domain]
            if stack:
                words, end = stack.pop()
                words[end] = clock()

        def __call__(self, function: Any) -> Any:
            named = annotate(self.message or function.__name__, None, self.domain)

            @functools.wraps(function)
            def wrapper(*args: Any, **kwargs: Any) -> Any:
                with named:
                    return function(*args, **kwargs)

            return wrapper

    annotate.__module__, annotate.__qualname__ = "nvtx", "annotate"  # so that it pickles
    vars(nvtx).update(
        annotate=annotate,
        push_range=push_range,
        pop_range=pop_range,
        start_range=start_range,
        end_range=end_range,
    )
