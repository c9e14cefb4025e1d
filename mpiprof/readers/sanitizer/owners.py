"""Tell whose code a frame is in: a communication library's, CUDA's, or the program's own.

All lists of frames have the innermost frame first.
"""

import functools
import itertools
import re
from enum import Enum, auto

from mpiprof.readers.sanitizer.frames import Frame

# The functions that a program calls to communicate.
_INTERFACE = re.compile(r"P?MPI_[A-Z][a-z0-9_]*|ompi_[a-z0-9_]+_f|p?nccl[A-Z]\w*|nvshmemx?_\w+")
_SETUP = re.compile(
    r"P?MPI_(Init|Init_thread|Finalize|Session_init|Session_finalize)|ompi_(init|init_thread|finalize)_f"
    r"|p?ncclComm(Init|Split|Destroy|Finalize|Abort)\w*|nvshmemx?_(hostlib_)?(init|finalize)\w*"
    r"|ucp_proto_select_\w+(\..*)?|uct_\w+_is_peer_accessible"  # UCX tries its protocols at the first message
)
_C_LIBRARY = re.compile(r"(libc|libpthread|libdl|ld)[-.]")
# The libraries for communication.
_LIBRARY_MODULE = re.compile(
    r"(lib(mpi|mpich|open-pal|open-rte|pmix|mca_\w+|uc[ctps]|hcoll|ocoms|fabric|psm2|psm3|gdrapi|nccl|nvshmem|yaksa)"
    r"([_.-]|$)|mca_\w+\.so|nvshmem_)"
)
_LIBRARY_FUNCTION = re.compile(r"(uc[ctps]|mca|opal|ompi|ofi|yaksuri|gtlt?|nvshmemi)_|MPI[DRLU]\w*_|nccl[A-Z]")
# CUDA's own layers, which only pass a call on. So does UCX's libucm, which hooks the program's allocations.
_CUDA_MODULE = re.compile(r"lib(cuda|cudart|sanitizer-\w+|ucm|\w+InjectionTarget)[.-]")
_CUDA_FUNCTION = re.compile(r"cu(da)?[A-Z]|_*(lib)?cuda(rt|Launch)|(\w+::)*__(wrapper__)?device_stub|ucm_")
_CUDA_HEADER = re.compile(r"/cuda[^/]*/(.*/)?include/|^(device_\w+|sm_\d+_\w+|cuda_\w+|cooperative_groups)\.h(pp)?$")
# Python, and what stands between a Python program and CUDA.
_PLUMBING = re.compile(r"^(python[\d.]*|libpython.*|libc\.so.*|libc-.*|.*\.cpython-.*|libffi.*|libc10.*|libtorch.*)$")


class Caller(Enum):
    """On whose behalf a CUDA call was made."""

    PROGRAM = auto()
    LIBRARY_SETUP = auto()  # MPI, NCCL or NVSHMEM, while it starts, ends, or tries out what the machine can do
    LIBRARY_WORK = auto()  # one of those in any other call, or in a thread of its own


def caller_of(host_frames: list[Frame]) -> Caller:
    """Return who made a CUDA call.

    All that runs inside a call of MPI's interface is MPI's, whichever plug-in it is in, unless MPI has called the
    program back, as for a user's reduction. Only a backtrace that shows no such call is judged by its libraries' names.
    """
    callers = list(itertools.dropwhile(lambda frame: _is_cuda(frame) and not _is_library(frame), host_frames))
    entries = [place for place, frame in enumerate(callers) if _INTERFACE.fullmatch(frame.function)]
    inside = callers[: entries[-1] + 1] if entries else callers
    is_in_a_call = bool(entries) and not _has_program_code(inside, callers[len(inside) :])
    if not is_in_a_call and not (callers and _is_library(callers[0])):
        return Caller.PROGRAM
    return Caller.LIBRARY_SETUP if any(_SETUP.fullmatch(frame.function) for frame in inside) else Caller.LIBRARY_WORK


def _has_program_code(inside: list[Frame], outside: list[Frame]) -> bool:
    """Return whether a frame inside a library's call is in an executable, or in a module that has made the call."""
    calling_modules = {_module_name(frame) for frame in outside}
    for module in filter(None, map(_module_name, inside)):
        if ".so" not in module or (module in calling_modules and not _C_LIBRARY.match(module)):
            return True
    return False


def program_frame_on_host(host_frames: list[Frame]) -> Frame | None:
    """Return the innermost frame of the program's own code that has a line, or else that has a function."""
    of_program = [frame for frame in host_frames if _is_program(frame)]
    with_line = [frame for frame in of_program if frame.line]
    with_function = [frame for frame in of_program if frame.function]
    return next(iter(with_line or with_function), None)


def program_frame_on_device(device_frames: list[Frame]) -> Frame:
    """Return the innermost frame outside CUDA's headers, where an intrinsic such as atomicAdd has its own line."""
    return next((frame for frame in device_frames if not _CUDA_HEADER.search(frame.file)), device_frames[0])


def _module_name(frame: Frame) -> str:
    return frame.module.rpartition("/")[2]


@functools.lru_cache(4096)
def _is_library(frame: Frame) -> bool:
    return bool(_LIBRARY_MODULE.match(_module_name(frame)) or _LIBRARY_FUNCTION.match(frame.function))


@functools.lru_cache(4096)
def _is_cuda(frame: Frame) -> bool:
    return bool(
        _CUDA_MODULE.match(_module_name(frame))
        or _CUDA_FUNCTION.match(frame.function)
        or _CUDA_HEADER.search(frame.file)
    )


def _is_program(frame: Frame) -> bool:
    if _is_library(frame) or _is_cuda(frame):
        return False
    return not _PLUMBING.match(_module_name(frame)) and not frame.file.startswith("<frozen")
