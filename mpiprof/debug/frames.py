"""A thread's stack, and the two frames of it that matter: the program's own line, and the call made there."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath

SIGNAL_HANDLER = "<signal handler called>"
UNNAMED_MPI_CALL = "MPI"

_C_LIBRARY = re.compile(r"(libc|libm|libpthread|librt|libdl|ld|ld-linux[\w-]*|linux-vdso)(-[\d.]+)?\.so|\[vdso")
_MPI_LIBRARY = re.compile(r"libmpi(?!-)|libmpich|libfmpich|libToolsInjection\w*MPI|endings\.so", re.IGNORECASE)
_GPU_LIBRARY = re.compile(r"libcuda(rt)?\b|libnccl\b")
_RUNTIME = re.compile(
    r"lib(stdc\+\+|c\+\+|gcc_s|gfortran|gomp|i?omp|nvomp|ffi|uc[mpstc]|fabric|pmix?|open-(pal|rte)|ToolsInjection)"
    r"|mca_|holds\.so"
)
_INTERPRETER = re.compile(r"(^|/)(lib)?python\d[^/]*$|/lib-dynload/")
_NOT_OWN_PATH = re.compile(
    r"^<frozen|/(site|dist)-packages/|/lib(64)?/python\d|/sitecustomize/"
    r"|^(/usr)?/(include|lib|lib64)/|/include/(c\+\+|cuda|crt)"
)
_MPI_FUNCTION = re.compile(r"(?:p?mpix?|ompi(?=\w+_f$))_(\w+?)(?:_c|_f|_f08(?:ts)?|_large)*_*", re.IGNORECASE)
_GPU_FUNCTION = re.compile(r"((?:cuda|cu|nccl)[A-Z][A-Za-z\d]*)(?:_v\d+|_pt[sd][zs])*")
_MPI4PY_OBJECT_METHOD = re.compile(r"__pyx_p[wf]_6mpi4py_3MPI_\d+(?:Comm|Topocomm|Request|Message)_\d+([a-z]\w*)")
_GLUE = re.compile(r"_*[pP]yx_|_?Py[A-Z_]|ffi_|_ctypes|_start$|__libc_start|start_thread$|_*clone3?$")
_BRACKETED = re.compile(r"(?<!operator)(<[^<>()]*>|\((?!anonymous)[^<>()]*\))")
_MOST_INSIDE = 4


@dataclass(frozen=True)
class Frame:
    function: str  # empty: unknown
    file: str | None = None
    line: int | None = None
    library_path: str | None = None  # None for Python code, and from gdb for the executable
    address: int | None = None  # for all but the innermost frame, where the call returns to
    python: bool = False

    @property
    def library(self) -> str:
        return PurePath(self.library_path or "").name

    @property
    def is_own(self) -> bool:
        """Whether it is likely to be the user's code."""
        if _NOT_OWN_PATH.search(self.file or "") or _NOT_OWN_PATH.search(self.library_path or ""):
            return False
        if self.python:
            return True
        if self.library:
            return self.line is not None and not self.is_plumbing and not _is_runtime(self.library)
        return not self.is_plumbing and not re.match(r"P?MPI[A-Z]*_|libcudart_|__cudart", self.function)

    @property
    def is_plumbing(self) -> bool:
        """It tells the user nothing."""
        if self.python:
            return "/sitecustomize/" in (self.file or "") or (self.file or "").startswith("<frozen")
        unnamed = self.function in ("", SIGNAL_HANDLER)
        return unnamed or bool(_GLUE.match(self.function) or _INTERPRETER.search(self.library_path or ""))

    @property
    def location(self) -> str | None:
        return f"{PurePath(self.file).name}:{self.line}" if self.file and self.line else None

    @property
    def name(self) -> str:
        """Without glibc's decoration, or C++'s template arguments and parameters."""
        if self.python:
            return self.function
        if _in_c_library(self):
            return re.sub(r"^(__GI_|__libc_)?_*|_(avx|evex|s?sse)\w*$", "", self.function)
        name, removed = self.function, 1
        while removed:
            name, removed = _BRACKETED.subn("", name)
        return name.removesuffix(" const")

    def __str__(self) -> str:
        if self.location and not _is_runtime(self.library):
            return f"{self.name} at {self.location}"
        return f"{self.name} ({self.library})" if self.library else self.name


@dataclass(frozen=True)
class Place:
    kind: str  # of the call: mpi, gpu, system (the C library's), or other
    call: str | None
    inside: tuple[Frame, ...]  # innermost first, up to the site
    outside: tuple[Frame, ...]  # from the site on
    returns_to: int | None  # the address at which the call ends
    is_whole: bool  # it was unwound as far as the program

    @property
    def site(self) -> Frame | None:
        return self.outside[0] if self.outside else None

    @property
    def frames(self) -> tuple[str, ...]:
        """As text. Of a library's many frames, only the two at its ends."""
        inside = self.inside if len(self.inside) <= _MOST_INSIDE else (self.inside[0], self.inside[-1])
        return tuple(map(str, inside + self.outside))

    @property
    def path(self) -> tuple[str, ...]:
        """How the program came here. Ranks with the same call and path are at the same place."""
        return tuple(str(frame) for frame in self.outside if frame.is_own or frame is self.site)

    def __str__(self) -> str:
        call = "an MPI call" if self.call == UNNAMED_MPI_CALL else self.call
        if self.site is None:
            return f"in {call or 'code that has no symbols'}"
        if self.site.location:
            return f"in {call or self.site.name} at {self.site.location}"
        return f"in {call}, called from {self.site.name}" if call else f"in {self.site.name}"


def place_of(stack: Sequence[Frame]) -> Place:
    """`stack` has the innermost frame first."""
    kind, at, call = _library_call(stack)
    shown = [Frame(call)] if call else []
    shown += [frame for frame in stack[at + 1 if call else max(at, 0) :] if not frame.is_plumbing]
    candidates = list(enumerate(shown))[bool(call) :]
    own = [place for place, frame in candidates if frame.is_own] or [place for place, f in candidates if f.python]
    site = own[0] if own else len(shown)
    if not call and site:
        call = shown[site - 1 if own else 0].name
    caller = next((frame for frame in stack[at + 1 :] if frame.address != stack[at].address), None) if at >= 0 else None
    is_whole = bool(own) or any(frame.function.startswith("__libc_start") for frame in stack)
    return Place(kind, call, tuple(shown[:site]), tuple(shown[site:]), caller.address if caller else None, is_whole)


def from_the_fault(stack: Sequence[Frame]) -> Sequence[Frame]:
    """Without the signal handlers that ran because of it."""
    ends = [at + 1 for at, frame in enumerate(stack) if frame.function in (SIGNAL_HANDLER, "__restore_rt")]
    ends += [at + 1 for at, frame in enumerate(stack) if frame.library == "holds.so"]
    return stack[max(ends, default=0) :]


def _library_call(stack: Sequence[Frame]) -> tuple[str, int, str | None]:
    """The kind of call that the thread is in, its outermost frame, and its name."""
    native = list(enumerate(stack[: next((at for at, frame in enumerate(stack) if frame.python), None)]))
    if in_mpi := [at for at, frame in native if _is_mpi(frame)]:
        names = [found[1] for at in in_mpi if (found := _MPI_FUNCTION.fullmatch(stack[at].function))]
        # One call on Python objects is several of MPI's, and not the same on each rank.
        methods = [found[1] for _, frame in native if (found := _MPI4PY_OBJECT_METHOD.match(frame.function))]
        name = f"mpi4py's {methods[-1]}" if methods else f"MPI_{names[-1].capitalize()}" if names else None
        return "mpi", in_mpi[-1], name or UNNAMED_MPI_CALL
    if any(_GPU_LIBRARY.match(frame.library) for _, frame in native):
        named = [(at, found[1]) for at, frame in native if (found := _gpu_function(frame))]
        unnamed = [(at, "CUDA") for at, frame in native if _GPU_LIBRARY.match(frame.library)]
        return "gpu", *(named or unnamed)[-1]
    depth = next((at for at, frame in enumerate(stack) if not _in_c_library(frame)), len(stack))
    return "system" if depth else "other", depth - 1, None


def _is_mpi(frame: Frame) -> bool:
    linked_in = frame.function.startswith("PMPI_") or (frame.function.startswith("MPI_") and frame.line is None)
    return linked_in or bool(_MPI_LIBRARY.match(frame.library))


def _gpu_function(frame: Frame) -> re.Match[str] | None:
    """The runtime is most often linked statically. A wrapper with a name like its own has a source line."""
    wrapper = frame.line is not None and not _GPU_LIBRARY.match(frame.library)
    return None if wrapper else _GPU_FUNCTION.fullmatch(frame.function)


def _in_c_library(frame: Frame) -> bool:
    return bool(_C_LIBRARY.match(frame.library))


def _is_runtime(library: str) -> bool:
    return any(pattern.match(library) for pattern in (_C_LIBRARY, _MPI_LIBRARY, _GPU_LIBRARY, _RUNTIME))
