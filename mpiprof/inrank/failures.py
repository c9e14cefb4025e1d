"""End the job when one rank raises an exception, aborts or exits with a failure, and keep the other ranks' reports."""

from __future__ import annotations

import builtins
import os
import sys
import threading
import time
from types import ModuleType
from typing import Any, Callable

from .holds import hold_on_abort
from .patching import Method, wrap_method
from .scratch_files import create_once, flush_output, in_scratch

_EXIT_STATUSES = 256  # an exit status has eight bits


def watch(mpi: ModuleType) -> None:
    """Catch uncaught exceptions and Comm.Abort in a program that has just imported mpi4py.MPI."""
    print_traceback = sys.excepthook
    rank_pid = os.getpid()

    def is_an_active_rank() -> bool:
        """Tell whether others may wait for this process. A forked child inherits the hooks, but is no rank."""
        return os.getpid() == rank_pid and bool(mpi.Is_initialized()) and not mpi.Is_finalized()

    def on_exception(*exception: Any) -> None:
        """End the job. Left alone, a rank that raises would wait in MPI_Finalize for ranks that wait for it."""
        try:
            print_traceback(*exception)
        finally:
            if is_an_active_rank() and not _tell_supervisor(exit_status=1):
                mpi._set_abort_status(1)  # what `python -m mpi4py` does

    def postponed(abort: Method) -> Method:
        """Make Abort wait for the supervisor, since the real call would kill the ranks before they write reports."""

        def wrapper(comm: Any, errorcode: int = 0) -> Any:
            print(f"MPI_Abort was called with error code {errorcode}", file=sys.stderr)
            hold_on_abort(sys._getframe(1))
            if is_an_active_rank() and _tell_supervisor(exit_status=errorcode % _EXIT_STATUSES or 1):
                while True:  # until the supervisor ends this process
                    time.sleep(60)
            return abort(comm, errorcode)

        return wrapper

    sys.excepthook = on_exception
    if "MPIPROF_SCRATCH" in os.environ:
        wrap_method(mpi.Comm, "Abort", postponed)
        _watch_exits(is_an_active_rank)


def _watch_exits(is_an_active_rank: Callable[[], bool]) -> None:
    """Tell the supervisor when sys.exit ends this rank with a failure.

    The rank then waits in MPI_Finalize, perhaps for ranks that wait for it. No hook of Python's sees a SystemExit, and
    the program may yet catch one. But the interpreter asks an uncaught one for its code, with no frame on the stack.
    """

    def tell_if_uncaught(error: SystemExit, name: str) -> Any:
        value = SystemExit.__getattribute__(error, name)
        if name == "code" and sys._getframe().f_back is None and is_an_active_rank():
            flush_output()
            create_once("exiting", f"{_exit_status(value)}\n")
        return value

    watched_exit = type("SystemExit", (SystemExit,), {"__getattribute__": tell_if_uncaught, "__module__": "builtins"})

    def watched(real_exit: Callable[..., Any]) -> Callable[..., Any]:
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            try:
                return real_exit(*args, **kwargs)
            except SystemExit as error:
                if not _exit_status(error.code) or threading.current_thread() is not threading.main_thread():
                    raise
                raise watched_exit(error.code) from None

        return wrapper

    for module, name in ((sys, "exit"), (builtins, "exit"), (builtins, "quit")):
        if hasattr(module, name):
            setattr(module, name, watched(getattr(module, name)))


def _exit_status(code: object) -> int:
    """Return the status with which Python exits for this code of a SystemExit."""
    if code is None:
        return 0
    return code % _EXIT_STATUSES if isinstance(code, int) else 1


def _tell_supervisor(exit_status: int) -> bool:
    """Report the failure, and tell whether that worked.

    The supervisor has every rank's report written, and then ends this process.
    """
    flush_output()
    try:
        with open(in_scratch("failed"), "w") as file:
            file.write(f"{exit_status}\n")
    except (KeyError, OSError):  # KeyError: the rank has no supervisor
        return False
    return True
