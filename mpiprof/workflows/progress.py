"""Long work says how far it is to whoever listens. In the Python API nobody does."""

from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import TypeVar

Item = TypeVar("Item")
# Is told what is being done, how much of it is done, and of how much.
listener: ContextVar[Callable[[str, int, int], None] | None] = ContextVar("listener", default=None)


def counted(label: str, items: Iterable[Item], total: int) -> Iterator[Item]:
    tell = listener.get() or (lambda *_: None)
    tell(label, 0, total)
    try:
        for done, item in enumerate(items, start=1):
            yield item
            if done < total:
                tell(label, done, total)
    finally:
        tell(label, total, total)
