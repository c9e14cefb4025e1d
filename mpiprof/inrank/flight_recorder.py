"""Write the dumps of PyTorch's flight recorder where PyTorch itself does not.

PyTorch dumps when NCCL times out. It does not when gloo fails, nor when the job is stopped or looked at. So a thread
waits at the pipe `flight` in the scratch folder, and writes a dump to each path that comes through the pipe.

To name the calls' lines, PyTorch may first import its compiler, which takes seconds. So a dump without them is
written first.
"""

from __future__ import annotations

import _thread
import atexit
import contextlib
import os
import pickle
import re
import signal
import sys
import time
from types import ModuleType
from typing import Any

from . import imports, torch_groups
from .scratch_files import in_scratch

# Today's names of PyTorch's variables, with the names that it had before version 2.8.
_OLD_NAMES = {
    "TORCH_FR_BUFFER_SIZE": "TORCH_NCCL_TRACE_BUFFER_SIZE",
    "TORCH_FR_DUMP_TEMP_FILE": "TORCH_NCCL_DEBUG_INFO_TEMP_FILE",
}
_NEW_NAMES_SINCE = (2, 8)
_DUMP_FUNCTIONS = ("_dump_nccl_trace", "_dump_fr_trace")  # NCCL has a recorder of its own, and gloo has the other
_STOP_REQUEST = "stop"  # in place of a path: the job ends, so the dump goes where PyTorch would put it


def install() -> None:
    """Set the hooks that act when the program imports PyTorch, and when it joins its first process group."""
    imports.after_import("torch.version", _use_old_names)
    torch_groups.on_joining(_Dumper().start)


def _use_old_names(version: ModuleType) -> None:
    """Pass the job script's settings on to an older PyTorch. A newer one would warn of the old names."""
    numbers = tuple(map(int, re.findall(r"\d+", version.__version__)[:2]))
    if numbers < _NEW_NAMES_SINCE:
        for new, old in _OLD_NAMES.items():
            if new in os.environ:
                os.environ.setdefault(old, os.environ[new])


class _Dumper:
    """Dumps one rank's flight recorder."""

    def __init__(self) -> None:
        self._process = 0
        self._lock = _thread.allocate_lock()
        self._own_path: str | None = None

    def start(self, world: Any) -> None:
        try:
            os.mkfifo(in_scratch("flight"))
        except OSError:  # the program has joined before, or this is one of its children
            return
        self._process = os.getpid()
        # A folder that the user has chosen is left to PyTorch.
        prefix = os.environ.get("TORCH_FR_DUMP_TEMP_FILE")
        if prefix and prefix == os.environ.get("MPIPROF_FLIGHT_PREFIX"):
            self._own_path = f"{prefix}{world.rank()}"
        atexit.register(self._dump_after_failure)
        _thread.start_new_thread(self._serve, ())  # unlike a threading.Thread, the program does not see it

    def _serve(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        # Opened both ways, so that the pipe does not end when a writer leaves.
        with open(in_scratch("flight"), "r+b", buffering=0) as pipe:
            for line in pipe:
                request = os.fsdecode(line).rstrip("\n")
                if request == _STOP_REQUEST:
                    self._dump_once()
                    os.unlink(in_scratch("flight"))  # which tells the supervisor that it may go on
                    return
                _write_dump(f"{request}.first", was_asked=True, with_lines=False)
                _write_dump(request, was_asked=True, with_lines=True)

    def _dump_after_failure(self) -> None:
        if _has_failed_in_a_collective() and os.getpid() == self._process:
            self._dump_once()

    def _dump_once(self) -> None:
        """Write the rank's dump in the run folder. One that is there already is from nearer to the failure."""
        with self._lock:  # a rank that fails is also told to stop
            if self._own_path and not os.path.exists(self._own_path):
                was_asked = not _has_failed_in_a_collective()
                _write_dump(self._own_path, was_asked, with_lines=False)
                _write_dump(self._own_path, was_asked, with_lines=True)


def _has_failed_in_a_collective() -> bool:
    """Tell whether the program ends by an uncaught exception of a collective's. gloo raises a plain RuntimeError."""
    error = getattr(sys, "last_value", None)
    return type(error).__name__.startswith("Dist") or "gloo/transport" in str(error)


def _write_dump(path: str, was_asked: bool, with_lines: bool) -> None:
    """Write a dump in PyTorch's format, with one more key. Nothing that goes wrong here may harm the program."""
    with contextlib.suppress(Exception):
        asked_at_ns = time.time_ns() if was_asked else None
        dump = _joint_dump(with_lines)
        dump["mpiprof_asked_at_ns"] = asked_at_ns
        # PyTorch does not list the members of gloo's groups.
        dump["pg_config"].pop("", None)
        for name, members in torch_groups.members_by_name().items():
            dump["pg_config"].setdefault(name, {"name": name, "desc": "", "ranks": str(members)})
        draft = os.path.join(os.path.dirname(path), f".{os.path.basename(path)}")
        with open(draft, "wb") as file:
            pickle.dump(dump, file, protocol=2)
        os.replace(draft, path)


def _joint_dump(with_lines: bool) -> dict[str, Any]:
    """Give NCCL's dump, with the calls of gloo's groups among its own."""
    bindings = sys.modules["torch._C._distributed_c10d"]
    functions = [getattr(bindings, name) for name in _DUMP_FUNCTIONS if hasattr(bindings, name)]
    dump, *others = (pickle.loads(function(includeStackTraces=with_lines)) for function in functions)
    entries = dump.setdefault("entries", [])
    for other in others:
        entries += other.get("entries", [])
    entries.sort(key=lambda entry: entry["time_created_ns"])
    return dict(dump)
