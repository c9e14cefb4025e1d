"""Where mpiprof keeps what it can make again."""

import os
from pathlib import Path


def user_folder() -> Path:
    """Return the folder of the user's own cache."""
    if chosen := os.environ.get("MPIPROF_CACHE"):
        return Path(chosen).absolute()
    base = os.environ.get("XDG_CACHE_HOME", "")
    if not os.path.isabs(base):
        base = os.path.expanduser("~/.cache")
    return Path(base) / "mpiprof"


def make_private_folder(folder: Path) -> None:
    """Make a folder of the cache, and the cache around it, for this user alone."""
    folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.mkdir(mode=0o700, exist_ok=True)
