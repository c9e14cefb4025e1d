"""The built-in recorder, which traces mpi4py and nvtx where there is no nsys, and PyTorch's gloo in any case."""

from __future__ import annotations

import atexit
import functools
import os
import sys
import time
from types import ModuleType
from typing import Any

from . import ddp_calls, functional_calls, gloo_calls, imports, nvtx_ranges, torch_groups
from .communicators import Communicators
from .mpi_calls import trace_calls, trace_files_and_windows
from .mpi_requests import Requests
from .mpi_wrappers import Wrappers
from .patching import Method
from .recording import CALL, Recording, clock
from .sampler import Sampler

_CLOCK_TRIES = 20


def install(path: str, takes_samples: bool = False) -> None:
    """Trace nvtx, mpi4py and gloo once the program uses them. Only a process that is a rank creates the file."""
    recording = Recording()
    imports.after_import("nvtx", lambda nvtx: nvtx_ranges.trace(nvtx, recording))
    imports.after_import("mpi4py.MPI", lambda mpi: _trace_mpi(mpi, recording, path, takes_samples))
    torch_groups.on_joining(lambda world: trace_gloo(world, recording, path, takes_samples))


def trace_gloo(world: Any, recording: Recording, path: str, takes_samples: bool) -> None:
    """Trace a PyTorch program that has just joined its world, if that is over gloo."""
    torch = sys.modules["torch"]
    is_traced = hasattr(torch.distributed.Work.wait, "__wrapped__")  # the program has joined a world before
    if is_traced or not gloo_calls.is_gloo(world):
        return
    if not recording.is_open:
        if os.path.exists(path) or not recording.open(path, has_mpi=False):  # a file that exists is MPI's
            return
        _define_rank(recording, world.rank(), world.size())
        recording.define(gloo=True, ended="MPIPROF_STEPS" in os.environ)  # some steps are whole without the end
        atexit.register(_note_end, recording)
        if takes_samples:
            _start_sampler(recording)
    calls = gloo_calls.GlooCalls(recording)
    calls.trace(torch.distributed)
    ddp_calls.trace(torch, calls)
    functional_calls.trace(torch, calls)


def _note_end(recording: Recording) -> None:
    """Note that a program without MPI_Finalize has come to its end, and not to an uncaught exception."""
    if not hasattr(sys, "last_value"):
        recording.define(ended=True)


def _define_rank(recording: Recording, rank: int, size: int) -> None:
    recording.define(
        rank=rank,
        size=size,
        host=os.uname().nodename,
        epoch_ns=_epoch_ns(),
        cores=os.cpu_count(),
        program=os.path.basename(sys.argv[0]) if sys.argv[0].endswith(".py") else None,
        pid=os.getpid(),
    )


def _start_sampler(recording: Recording) -> None:
    recording.define(sampled=True)
    Sampler(recording).start()


def _trace_mpi(mpi: ModuleType, recording: Recording, path: str, takes_samples: bool) -> None:
    if recording.is_open or not recording.open(path):  # it is open if gloo came first
        return
    communicators = Communicators(mpi, recording)
    requests = Requests(mpi, recording)
    requests.trace()
    wrappers = Wrappers(mpi, recording, communicators, requests)
    trace_calls(mpi, wrappers)
    if not recording.is_shared:
        trace_files_and_windows(mpi, wrappers)
        _trace_finalize(mpi, recording)
    _trace_init(mpi, recording, communicators)
    if takes_samples:
        _start_sampler(recording)


def _trace_init(mpi: ModuleType, recording: Recording, communicators: Communicators) -> None:
    """Record MPI_Init with the facts about the rank, whether the import or the program initialises MPI."""

    def record_init(start: int) -> None:
        communicators.add_predefined()
        if recording.is_shared:
            return
        _define_rank(recording, mpi.COMM_WORLD.Get_rank(), mpi.COMM_WORLD.Get_size())
        recording.end(recording.add(CALL, recording.name_number("MPI_Init"), start))

    def recorded(init: Method) -> Method:
        @functools.wraps(init)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            start = clock()
            result = init(*args, **kwargs)
            record_init(start)
            return result

        return wrapper

    vars(mpi).update(Init=recorded(mpi.Init), Init_thread=recorded(mpi.Init_thread))
    if mpi.Is_initialized():
        record_init(clock())


def _trace_finalize(mpi: ModuleType, recording: Recording) -> None:
    """Record the entry into MPI_Finalize. By default mpi4py finalizes after Python has ended, so no more is seen."""
    finalize = mpi.Finalize

    def record_entry() -> None:
        if mpi.Is_initialized() and not mpi.Is_finalized():
            recording.end(recording.add(CALL, recording.name_number("MPI_Finalize"), clock()))

    @functools.wraps(finalize)
    def record_and_finalize() -> None:
        record_entry()
        finalize()

    vars(mpi).update(Finalize=record_and_finalize)
    atexit.register(record_entry)


def _epoch_ns() -> int:
    """Measure what to add to `clock()` for UTC. The quickest of several tries counts, as any one can be preempted."""
    tries = [(clock(), time.time_ns(), clock()) for _ in range(_CLOCK_TRIES)]
    before, utc, after = min(tries, key=lambda readings: readings[-1] - readings[0])
    return utc - (before + after) // 2
