"""Make the frames of compiled code, and tell whose code each is."""

import functools
import os
import re

import numpy as np

from mpiprof.columnar.table import Array
from mpiprof.readers.samples.names import c_library_name, function_name
from mpiprof.trace.call_paths import NO_PATH, CallPaths, Frame, Owner, source_frame

KERNEL = "kernel"

_END = r"(?=[-.]|$)"  # of a library's name, before its version or suffix
_C_LIBRARY = re.compile(rf"lib(c|m|pthread|rt|dl|util){_END}")
_INTERPRETER = re.compile(r"(lib)?python(\d[\d.]*[a-z]*)?(\.so.*)?")
_COMMUNICATION_MODULE = re.compile(
    rf"lib(p?mpi(ch\w*|fort\w*|cxx\w*|_\w+)?|fmpich|open-pal|open-rte|prrte|pmix?\d?|pals|uc[cmpst](_\w+)?|fabric"
    rf"|\w+-fi|psm\w*|infinipath|pciaccess|ibverbs|mlx\d|rdmacm|efa|cxi|hcoll|sharp\w*|xpmem|gdrapi|[nr]ccl|nvshmem\w*|gloo|hwloc"
    rf"|event(_\w+)?){_END}|(lib)?mca_|hwloc_|nvshmem_|mpi4py|libToolsInjection(\w*MPI|NCCL|UCP|OpenSHMEM)"
)
_SYSTEM_MODULE = re.compile(
    rf"(lib(mvec|stdc\+\+|c\+\+(abi)?|gcc_s|atomic|gfortran|quadmath|gomp|i?omp5?|nvomp|nvf|nvc|nvcpumath|ffi|numa"
    rf"|ifcore(mt)?|ifport|imf|svml|intlc|irc|irng|flang\w*|pgmath|craymp|tbb\w*|[jt][ec]malloc\w*|nss_\w+"
    rf"|cupti|nvperf_\w+|[alt]san|ubsan)|ld|ld64|vdso|vsyscall|{KERNEL}$|endings|holds){_END}|libToolsInjection|nsys-launcher"
)
_LIBRARY_MODULE = re.compile(
    r"lib(\w*blas|\w*lapack|blis|flame|mkl_|sci_|essl|armpl|nvpl_|fftw|magma|cuda(rt)?\b|cu(dnn|fft|rand|solver|sparse"
    r"|tensor|file)|nv(rtc|JitLink|idia-|ToolsExt)|torch|c10|hdf5|p?netcdf|gsl|boost_|(z|zstd|lz4|lzma|bz2|crypto)\b)"
)
_INSTALLED_PACKAGE = re.compile(r"/(site|dist)-packages/")

_SYSTEM_HEADER = re.compile(r"^/usr/include/|/include/c\+\+/|/lib(64)?/(gcc|clang)/|/sysroot/usr/include/")
_LIBRARY_HEADER = re.compile(r"/(cuda[^/]*|targets/[^/]+)/include/")
_SYSTEM_NAMESPACE = re.compile(r"(std|__gnu_cxx|__cxxabiv1)::")
_LIBRARY_NAMESPACE = re.compile(r"(Kokkos|RAJA|Eigen|thrust|cub|boost|pybind11|nanobind)::|__device_stub_")
# What was linked statically. A function with a source file is the program's, whatever it is called.
_LINKED_IN = {
    Owner.COMMUNICATION: re.compile(r"(PMPI|pmpi|MPI(R|I|C|D\w*)|MPL|ompi|opal|mca|uc[pst])_|p?nccl[A-Z]"),
    Owner.SYSTEM: re.compile(
        r"_start$|_init$|_fini$|_dl_|__libc_|_IO_|_int_(malloc|free)|__mem(cpy|move|set|cmp)_|__ieee754_|_gfortran"
        r"|GOMP_|gomp_|__kmp|_+intel_|__svml_|__libm_|for__|pgf90_|__c_m(copy|zero|set)|__(mul|div)[sdx]c3$"
    ),
    Owner.LIBRARY: re.compile(
        r"cuda[A-Z]|_*(lib)?cudart|mkl_|fftwf?_|cblas_"
        r"|[sdcz](gemm|gemv|axpy|dot[cu]?|scal|trsm|syrk|herk|getr[fs]|potrf|(sy|he)ev[dxr]?)(_|$)"
    ),
}


def native_frame(symbol: str | None, binary: str | None, source: str | None = None, line: int | None = None) -> Frame:
    """Return the frame for a symbol in a program or library. `binary` and `source` are paths."""
    function = function_name(symbol) if symbol else None
    if binary is None:
        return Frame(function, None)
    module = module_name(binary)
    owner = owner_of_binary(binary)
    if owner is Owner.PROGRAM:
        owner = _owner_inside_program(function or "", source)
    elif function and _C_LIBRARY.match(module):
        function = c_library_name(function)
    if not source:
        return Frame(function, module, owner=owner)
    return source_frame(function, module, source, line or None, owner)


@functools.lru_cache(maxsize=4096)
def module_name(binary: str) -> str:
    """Return the file name of a program or library, or a plain word for what Linux puts in brackets."""
    if binary.startswith("[kernel") or binary.endswith((".ko", "vmlinux")):
        return KERNEL
    return os.path.basename(binary).removesuffix(" (deleted)").removeprefix("memfd:").strip("[]")


@functools.lru_cache(maxsize=4096)
def owner_of_binary(binary: str) -> Owner:
    """Return whose code a program or library is. One that is not known to be another's is the program's."""
    module = module_name(binary)
    if _COMMUNICATION_MODULE.match(module) or "/mpi4py/" in binary:
        return Owner.COMMUNICATION
    if _C_LIBRARY.match(module) or _SYSTEM_MODULE.match(module) or is_interpreter(module):
        return Owner.SYSTEM
    if binary.startswith("[") or "/lib-dynload/" in binary:
        return Owner.SYSTEM
    if _LIBRARY_MODULE.match(module) or _INSTALLED_PACKAGE.search(binary):
        return Owner.LIBRARY
    return Owner.PROGRAM


@functools.lru_cache(maxsize=4096)
def is_interpreter(module: str | None) -> bool:
    """Return whether a module is Python itself."""
    return bool(module and _INTERPRETER.fullmatch(module))


def share_in_python(paths: CallPaths, sampled_paths: Array) -> float:
    """Return the share of some native samples that have the interpreter on their stacks."""
    in_python: list[bool] = []
    for caller, frame in zip(paths.callers, paths.frames, strict=True):
        in_python.append(is_interpreter(frame.module) or (caller != NO_PATH and in_python[caller]))
    return float(np.array(in_python)[sampled_paths].mean())


def _owner_inside_program(function: str, source: str | None) -> Owner:
    """Tell the program's own functions from those that headers and static libraries brought into it."""
    if _SYSTEM_NAMESPACE.match(function):
        return Owner.SYSTEM
    if _LIBRARY_NAMESPACE.match(function):
        return Owner.LIBRARY
    if not source:
        return next((owner for owner, pattern in _LINKED_IN.items() if pattern.match(function)), Owner.PROGRAM)
    source = os.path.normpath(source)
    if _SYSTEM_HEADER.search(source):
        return Owner.SYSTEM
    return Owner.LIBRARY if _LIBRARY_HEADER.search(source) else Owner.PROGRAM
