"""Ask the ranks on this node for dumps of PyTorch's flight recorder. inrank/flight_recorder.py answers."""

import base64
import contextlib
import os
import time
import zlib
from collections.abc import Mapping
from pathlib import Path

from mpiprof.debug.processes import children_by_parent, program_of

_PATIENCE_S = 10  # a rank whose Python is stuck never answers
_TICK_S = 0.05


def take_dumps(pids: Mapping[int, int]) -> dict[int, str]:
    """Return the dumps as text, by rank. `pids` has, for each rank, the process that was started for it."""
    children = children_by_parent()
    asked = {}
    for rank, pid in pids.items():
        process = program_of(rank, pid, children)
        if process and (path := _ask(process.environment.get("MPIPROF_SCRATCH"))):
            asked[rank] = path
    deadline = time.monotonic() + _PATIENCE_S
    while time.monotonic() < deadline and not all(path.exists() for path in asked.values()):
        time.sleep(_TICK_S)

    dumps = {}
    for rank, path in asked.items():
        # The first dump lacks the calls' lines, and counts only if the second has not come.
        for written in (Path(f"{path}.first"), path):
            with contextlib.suppress(OSError):
                dumps[rank] = base64.b64encode(zlib.compress(written.read_bytes())).decode()
                written.unlink()
    return dumps


def dump_in(text: str) -> bytes:
    """Return the content of a dump that `take_dumps` has made into text."""
    return zlib.decompress(base64.b64decode(text))


def _ask(scratch: str | None) -> Path | None:
    """Ask a rank for a dump, and return where it will be. Return None for a rank that is in no process group."""
    if scratch is None:
        return None
    path = Path(scratch, f"flight.{os.getpid()}")
    try:
        pipe = os.open(Path(scratch, "flight"), os.O_WRONLY | os.O_NONBLOCK)
    except OSError:
        return None
    with open(pipe, "wb") as file:
        file.write(os.fsencode(path) + b"\n")
    return path
