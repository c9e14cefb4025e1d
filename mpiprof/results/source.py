"""Lines of the program's source, which the page shows and which a pack holds only on request."""

from dataclasses import dataclass
from typing import NamedTuple


class SourcePlace(NamedTuple):
    """One line of one function. The function tells apart the files that share a name."""

    function: str | None
    file: str | None
    line: int | None


@dataclass(frozen=True)
class Excerpt:
    """The lines around a place in the source. Packs store these field names, so the names must not change."""

    function: str | None
    file: str
    line: int
    first_line: int  # the number of the first of `lines`
    lines: list[str]  # empty if the file has changed since the run

    @property
    def place(self) -> SourcePlace:
        return SourcePlace(self.function, self.file, self.line)
