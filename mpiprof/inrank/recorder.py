"""The built-in recorder: traces mpi4py and nvtx where there is no nsys."""

from __future__ import annotations

import atexit
import functools
import os
import time
from types import ModuleType
from typing import Any

from . import imports, nvtx_ranges
from .communicators import Communicators
from .mpi_calls import trace_calls
from .mpi_requests import Requests
from .recording import CALL, Recording, clock


def install(path: str) -> None:
    recording = Recording()
    imports.after_import("nvtx", lambda nvtx: nvtx_ranges.trace(nvtx, recording))
    imports.after_import("mpi4py.MPI", lambda mpi: _trace_mpi(mpi, recording, path))


def _trace_mpi(mpi: ModuleType, recording: Recording, path: str) -> None:
    if not recording.open(path):
        return
    communicators = Communicators(mpi, recording)
    requests = Requests(mpi, recording)
    requests.trace()
    trace_calls(mpi, recording, communicators, requests)

    def initialized(start: int) -> None:
        recording.define(
            rank=mpi.COMM_WORLD.Get_rank(),
            size=mpi.COMM_WORLD.Get_size(),
            host=os.uname().nodename,
            epoch_ns=_epoch_ns(),
            cores=os.cpu_count(),
        )
        communicators.add_predefined()
        recording.end(recording.add(CALL, recording.name("MPI_Init"), start))

    def finalizing() -> None:
        if mpi.Is_initialized() and not mpi.Is_finalized():
            recording.end(recording.add(CALL, recording.name("MPI_Finalize"), clock()))

    def wrap_init(init: Any) -> Any:
        @functools.wraps(init)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            start = clock()
            result = init(*args, **kwargs)
            initialized(start)
            return result

        return wrapper

    finalize = mpi.Finalize

    @functools.wraps(finalize)
    def record_and_finalize() -> None:
        finalizing()
        finalize()

    vars(mpi).update(Init=wrap_init(mpi.Init), Init_thread=wrap_init(mpi.Init_thread), Finalize=record_and_finalize)
    # mpi4py finalizes after Python has ended, so the entry is all that can be seen.
    atexit.register(finalizing)
    if mpi.Is_initialized():
        initialized(clock())


def _epoch_ns() -> int:
    """What to add to `clock()` for UTC. The tightest of several tries, as any one can be preempted."""
    tries = [(clock(), time.time_ns(), clock()) for _ in range(20)]
    before, utc, after = min(tries, key=lambda times: times[2] - times[0])
    return utc - (before + after) // 2
