"""One frame of a stack, and whose code it is: the user's, a runtime library's or the Python interpreter's."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath

SIGNAL_HANDLER = "<signal handler called>"  # what gdb prints in place of a function's name

# These four match the start of a library's file name. endings.so and holds.so are preloaded by mpiprof.
_C_LIBRARY = re.compile(r"(libc|libm|libpthread|librt|libdl|ld|ld-linux[\w-]*|linux-vdso)(-[\d.]+)?\.so|\[vdso")
_MPI_LIBRARY = re.compile(r"libmpi(?!-)|libmpich|libfmpich|libToolsInjection\w*MPI|endings\.so", re.IGNORECASE)
_GPU_LIBRARY = re.compile(r"libcuda(rt)?\b|libnccl\b")
_OTHER_RUNTIME_LIBRARY = re.compile(
    r"lib(stdc\+\+|c\+\+|gcc_s|gfortran|gomp|i?omp|nvomp|ffi|uc[mpstc]|fabric|pmix?|open-(pal|rte)|ToolsInjection)"
    r"|mca_|holds\.so"
)

_INTERPRETER_PATH = re.compile(r"(^|/)(lib)?python\d[^/]*$|/lib-dynload/")
# Installed packages, system headers and libraries, and mpiprof's own hooks, which load as sitecustomize.
_INSTALLED_PATH = re.compile(
    r"^<frozen|/(site|dist)-packages/|/lib(64)?/python\d|/sitecustomize/"
    r"|^(/usr)?/(include|lib|lib64)/|/include/(c\+\+|cuda|crt)"
)
# What joins Python to C, and what starts a process or a thread.
_GLUE_FUNCTION = re.compile(r"_*[pP]yx_|_?Py[A-Z_]|ffi_|_ctypes|_start$|__libc_start|start_thread$|_*clone3?$")
_STATIC_MPI_OR_CUDA_FUNCTION = re.compile(r"P?MPI[A-Z]*_|libcudart_|__cudart")
_GLIBC_DECORATION = re.compile(r"^(__GI_|__libc_)?_*|_(avx|evex|s?sse)\w*$")
_INNERMOST_BRACKETS = re.compile(r"(?<!operator)(<[^<>()]*>|\((?!anonymous)[^<>()]*\))")


@dataclass(frozen=True)
class Frame:
    """One function on a thread's stack, in native code or in Python."""

    function: str  # empty if it is unknown
    file: str | None = None
    line: int | None = None
    library_path: str | None = None  # None for Python code, and from gdb for the executable
    address: int | None = None  # for all but the innermost frame, where the call returns to
    python: bool = False

    @property
    def library(self) -> str:
        """The library's file name, or an empty string."""
        return PurePath(self.library_path or "").name

    @property
    def is_in_c_library(self) -> bool:
        return bool(_C_LIBRARY.match(self.library))

    @property
    def is_in_mpi_library(self) -> bool:
        return bool(_MPI_LIBRARY.match(self.library))

    @property
    def is_in_gpu_library(self) -> bool:
        return bool(_GPU_LIBRARY.match(self.library))

    @property
    def is_in_runtime_library(self) -> bool:
        """Whether the frame is in the C library, MPI, CUDA, NCCL, or another library that programs run on."""
        if self.is_in_c_library or self.is_in_mpi_library or self.is_in_gpu_library:
            return True
        return bool(_OTHER_RUNTIME_LIBRARY.match(self.library))

    @property
    def is_user_code(self) -> bool:
        """Whether the frame is likely to be in code that the user wrote."""
        if _INSTALLED_PATH.search(self.file or "") or _INSTALLED_PATH.search(self.library_path or ""):
            return False
        if self.python:
            return True
        if self.is_plumbing:
            return False
        if self.library:
            return self.line is not None and not self.is_in_runtime_library
        return not _STATIC_MPI_OR_CUDA_FUNCTION.match(self.function)

    @property
    def is_plumbing(self) -> bool:
        """Whether the frame tells the user nothing: it has no name, or is glue, the interpreter or a hook of ours."""
        if self.python:
            file = self.file or ""
            # PyTorch's logger wraps each collective, and would lend it the name `wrapper`.
            return "/sitecustomize/" in file or file.startswith("<frozen") or file.endswith("/c10d_logger.py")
        if self.function in ("", SIGNAL_HANDLER):
            return True
        return bool(_GLUE_FUNCTION.match(self.function) or _INTERPRETER_PATH.search(self.library_path or ""))

    @property
    def location(self) -> str | None:
        """The file's name and the line, as in `solver.py:79`."""
        return f"{PurePath(self.file).name}:{self.line}" if self.file and self.line else None

    @property
    def name(self) -> str:
        """The function's name, without glibc's decoration or C++'s template arguments and parameters."""
        if self.python:
            return self.function
        if self.is_in_c_library:
            return _GLIBC_DECORATION.sub("", self.function)
        name = self.function
        while _INNERMOST_BRACKETS.search(name):
            name = _INNERMOST_BRACKETS.sub("", name)
        return name.removesuffix(" const")

    def __str__(self) -> str:
        if self.location and not self.is_in_runtime_library:
            return f"{self.name} at {self.location}"
        return f"{self.name} ({self.library})" if self.library else self.name


Stacks = dict[int, list[Frame]]  # by thread id, each with its innermost frame first


def without_signal_handlers(stack: Sequence[Frame]) -> Sequence[Frame]:
    """Drop the handlers that ran because of a fault, so that the faulting frame is the innermost."""
    start = 0
    for depth, frame in enumerate(stack):
        if frame.function in (SIGNAL_HANDLER, "__restore_rt") or frame.library == "holds.so":
            start = depth + 1
    return stack[start:]
