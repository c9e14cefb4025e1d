"""What one rank of `mpiprof run` knows before its program starts."""

import hashlib
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mpiprof.config.site import Site
from mpiprof.run.placement import Placement

# Tells the user of a new run: its folder, its tool, and whether its job.log has notes.
Announce = Callable[[Path, str, bool], None]


@dataclass(frozen=True)
class PrefixOptions:
    """The arguments and flags of `run`, as they were typed."""

    command: Sequence[str]
    output: Path = Path("reports")
    site: str | None = None
    site_file: Path | None = None
    ranks: int | None = None
    step_id: str | None = None
    drill_record: Path | None = None
    # Only the rank that prepares the folder looks into these. They are those of `submit`, by the names of its flags.
    others: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class StartingRank:
    """One rank, before its program starts."""

    options: PrefixOptions
    site: Site
    place: Placement

    @property
    def script_name(self) -> str:
        """The name of the rank's script. Ranks share a script if their commands differ only in numbers."""
        command = [re.sub(r"\d+", "", word) for word in self.options.command]
        return f"rank.{digest((command, sorted(self.options.others.items())))}.sh"


def digest(facts: object) -> str:
    """Return a short word for a file's name, which is the same in all processes that have the same facts."""
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:12]
