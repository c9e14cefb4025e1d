"""logs/board/: the messages between a job's script, its ranks and mpiprof's commands.

Each message is the name of an empty file, with dots between its words. launch/support/board.sh says why.
"""

import contextlib
import os
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Board:
    """The board of one run. Runs of release 0.1.0 have none."""

    path: Path

    def open(self) -> None:
        """Make the board, with the entry by which the job tells that its run folder is still there."""
        self.path.mkdir()
        self.post("board", "open")

    def post(self, *words: str) -> None:
        with (self.path / ".".join(words)).open("a"):
            pass

    def names(self) -> list[str]:
        try:
            return os.listdir(self.path)
        except OSError:
            return []

    def messages(self, kind: str) -> list[str]:
        """Return the messages of one kind, the oldest first, as words with spaces between them and without the kind."""
        dated = []
        for name in self.names():
            if name.startswith(f"{kind}."):
                with contextlib.suppress(OSError):
                    dated.append(((self.path / name).stat().st_mtime_ns, name))
        return [name.removeprefix(f"{kind}.").replace(".", " ") for _, name in sorted(dated)]
