"""Let long work report its progress. The command line listens, and the Python API does not."""

import contextlib
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import TypeVar

Item = TypeVar("Item")

# This function is called with a label for the work, the number of items that are done, and the number of all items.
listener: ContextVar[Callable[[str, int, int], None] | None] = ContextVar("listener", default=None)
# This function is called with each message of `notice`.
noticer: ContextVar[Callable[[str], None] | None] = ContextVar("noticer", default=None)


def notice(message: str) -> None:
    """Tell the user of something that slows the work down but does not change its result."""
    show = noticer.get() or warnings.warn
    show(message)


def counted(label: str, items: Iterable[Item], total: int) -> Generator[Item, None, None]:
    """Yield the items, and tell the listener how many are done. The last call says all, even after an error."""
    report = listener.get()
    if report is None:
        yield from items
        return
    report(label, 0, total)
    try:
        for done, item in enumerate(items, start=1):
            yield item
            if done < total:
                report(label, done, total)
    finally:
        report(label, total, total)


@contextlib.contextmanager
def in_stages(label: str, stages: Sequence[Item]) -> Iterator[Callable[[Item], None]]:
    """Give a function to call as each stage begins. It tells the listener the stage, and how many are done."""
    report = listener.get() or (lambda *_: None)
    try:
        yield lambda stage: report(f"{label} ({stage})", stages.index(stage), len(stages))
    finally:
        report(label, len(stages), len(stages))
