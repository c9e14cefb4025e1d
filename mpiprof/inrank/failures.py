"""End the job when one rank raises an exception or aborts, and keep the other ranks' reports."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from types import ModuleType
from typing import Any

from .holds import hold_on_abort
from .patching import Method, wrap_method


def watch(mpi: ModuleType) -> None:
    print_traceback, process = sys.excepthook, os.getpid()

    def is_a_rank() -> bool:
        return os.getpid() == process and bool(mpi.Is_initialized()) and not mpi.Is_finalized()

    def on_exception(*exception: Any) -> None:
        """Left alone, a rank that raises waits in MPI_Finalize for ranks that wait for it."""
        try:
            print_traceback(*exception)
        finally:
            if is_a_rank() and not _tell_supervisor(1):
                mpi._set_abort_status(1)  # what `python -m mpi4py` does

    def delayed(abort: Method) -> Method:
        def wrapper(comm: Any, errorcode: int = 0) -> Any:
            print(f"MPI_Abort was called with error code {errorcode}", file=sys.stderr)
            hold_on_abort(sys._getframe(1))
            if is_a_rank() and _tell_supervisor(errorcode % 256 or 1):
                while True:
                    time.sleep(60)
            return abort(comm, errorcode)

        return wrapper

    sys.excepthook = on_exception
    if "MPIPROF_SCRATCH" in os.environ:
        wrap_method(mpi.Comm, "Abort", delayed)


def _tell_supervisor(status: int) -> bool:
    """It has every rank's report written, and then ends this process."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()
    try:
        with open(os.path.join(os.environ["MPIPROF_SCRATCH"], "failed"), "w") as file:
            file.write(f"{status}\n")
    except (KeyError, OSError):
        return False
    return True
