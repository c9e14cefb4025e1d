"""Tell from a sample's call path what a thread is doing: computing, or idling in the OpenMP runtime or elsewhere."""

import re
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from mpiprof.columnar.table import Array
from mpiprof.trace.call_paths import OPENMP_RUNTIME, CallPaths, Frame, Owner

# GNU's runtime, LLVM's, Intel's, NVIDIA's and Cray's. The functions' names find one that was linked statically.
_RUNTIME_MODULE = re.compile(rf"lib(gomp|i?omp5?|nvomp|craymp)[-.]|{OPENMP_RUNTIME}")
_RUNTIME_FUNCTION = re.compile(r"GOMP_|gomp_|_*kmp[c_]")
_IDLING_FUNCTION = re.compile(
    r"sched_yield|(clock_)?nanosleep|u?sleep|e?p?poll(_p?wait)?|p?select|sem_\w*wait\w*|\w*futex\w*|syscall"
    r"|pthread_(cond_\w*wait|barrier_wait|join|spin_lock)|blas_thread_server"
)
_GPU_DRIVER = re.compile(r"lib(cuda|nvidia-)")


class Doing(IntEnum):
    """What a thread does at a sample."""

    COMPUTING = 0
    IN_RUNTIME = 1  # spinning or sleeping in the OpenMP runtime, or the runtime's own work
    IDLING = 2  # sleeping or yielding outside that runtime
    HELPING = 3  # inside MPI, NCCL or the GPU's driver, or in nothing but the system's code


class ThreadPaths(NamedTuple):
    """Each array has an entry for each path, and then one for NO_PATH."""

    doing: Array
    under_runtime: Array  # the OpenMP runtime is somewhere on the path
    in_own_region: Array  # the runtime has called the program's own code, and not only a library's


def classify_paths(paths: CallPaths) -> ThreadPaths:
    """Return what a thread is doing on each path."""
    doing = [Doing.HELPING] * (len(paths) + 1)
    under_runtime = [False] * (len(paths) + 1)
    in_own_region = [False] * (len(paths) + 1)
    # The last entries, those of NO_PATH, serve as the callers of the outermost frames.
    for path, (caller, frame) in enumerate(zip(paths.callers, paths.frames, strict=True)):
        is_runtime = _is_runtime(frame)
        doing[path] = Doing.IN_RUNTIME if is_runtime else _doing_in(frame, doing[caller])
        under_runtime[path] = is_runtime or under_runtime[caller]
        in_own_region[path] = in_own_region[caller] or (under_runtime[caller] and frame.owner is Owner.PROGRAM)
    return ThreadPaths(np.array(doing, np.int8), np.array(under_runtime), np.array(in_own_region))


def _is_runtime(frame: Frame) -> bool:
    return bool(_RUNTIME_MODULE.match(frame.module or "") or _RUNTIME_FUNCTION.match(frame.function or ""))


def _doing_in(frame: Frame, caller_does: Doing) -> Doing:
    """Return what a thread does in a frame outside the runtime. The system's functions mostly serve their caller."""
    if frame.owner is Owner.COMMUNICATION or _GPU_DRIVER.match(frame.module or ""):
        return Doing.HELPING
    if frame.owner is not Owner.PROGRAM and _IDLING_FUNCTION.fullmatch(frame.function or ""):
        return Doing.IDLING if caller_does is Doing.COMPUTING else caller_does
    return caller_does if frame.owner is Owner.SYSTEM else Doing.COMPUTING
