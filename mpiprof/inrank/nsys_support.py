"""Make an unchanged mpi4py program visible to `nsys -t mpi`, and a PyTorch program's garbage collections too."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import importlib.machinery
import importlib.util
import os
import site
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from . import garbage_collection, imports, large_count
from .patching import Method, wrap_method

_LIBMPI_NAMES = ("libmpi.so", "libmpi.so.12", "libmpi.so.40")  # 12 is MPICH's, and 40 is Open MPI's
_MFD_CLOEXEC = 1
# The methods of Comm that wait in a probe, and that probe. To receive a Python object, mpi4py first probes its size.
_PROBING_METHODS = {
    "recv": "MPI_Mprobe",
    "sendrecv": "MPI_Mprobe",
    "mprobe": "MPI_Mprobe",
    "Mprobe": "MPI_Mprobe",
    "probe": "MPI_Probe",
    "Probe": "MPI_Probe",
}


def install() -> None:
    """Set the hooks that act when the program imports mpi4py.MPI or PyTorch."""
    imports.after_import("torch", garbage_collection.install)
    imports.replace_spec("mpi4py.MPI", _avoid_large_count_calls)
    imports.before_finding("mpi4py.MPI", _load_libmpi_globally)
    imports.after_import("mpi4py.MPI", _mark_probes)


def _load_libmpi_globally() -> None:
    """Load MPI before mpi4py loads it privately. nsys's wrappers crash unless MPI is among the global symbols."""
    for path in _libmpi_candidates():
        with contextlib.suppress(OSError):
            ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
            return


def _libmpi_candidates() -> list[str]:
    """List the library that describe_mpi.py found before the job, and then the places where mpi4py looks."""
    named = os.environ.get("MPIPROF_LIBMPI") or os.environ.get("MPI4PY_LIBMPI", "")
    candidates = [path for path in named.split(os.pathsep) if path]
    for prefix in (sys.prefix, site.USER_BASE or "", sys.base_prefix):
        candidates += [os.path.join(prefix, "lib", name) for name in _LIBMPI_NAMES]
    return [*candidates, *_LIBMPI_NAMES]  # the dynamic linker searches for a bare name


def _avoid_large_count_calls(spec: ModuleSpec) -> ModuleSpec:
    """Have mpi4py's extension loaded from a patched copy, where it needs one. large_count.py says why."""
    if not isinstance(spec.loader, importlib.machinery.ExtensionFileLoader):
        return spec
    with open(spec.loader.path, "rb") as file:
        original = file.read()
    patched = large_count.with_fallbacks(original)
    if patched == original:
        return spec
    # The copy is in memory, since a node's temporary folder may forbid running code. It stays open for debuggers.
    descriptor = ctypes.CDLL(None).memfd_create(b"mpi4py.MPI", _MFD_CLOEXEC)
    with open(descriptor, "wb", closefd=False) as file:
        file.write(patched)
    loader = importlib.machinery.ExtensionFileLoader(spec.name, f"/proc/self/fd/{descriptor}")
    return importlib.util.spec_from_file_location(spec.name, loader.path, loader=loader) or spec


def _mark_probes(mpi: ModuleType) -> None:
    """Put NVTX ranges around probes. nsys does not trace them, so a rank that waits in one would seem to work."""
    try:
        import nvtx
    except ImportError:
        return

    def in_a_range(call: str, method: Method) -> Method:
        def wrapper(comm: Any, *args: Any, **kwargs: Any) -> Any:
            # nsys leaves the communicator out of MPI_Mrecv's row, so the range names it.
            handle = mpi._handleof(comm) % 256 ** mpi._sizeof(comm)  # made unsigned: MPICH's are signed 32-bit numbers
            nvtx.push_range(f"{call} {handle}", domain="mpiprof")
            try:
                return method(comm, *args, **kwargs)
            finally:
                nvtx.pop_range(domain="mpiprof")

        return wrapper

    for method_name, call in _PROBING_METHODS.items():
        wrap_method(mpi.Comm, method_name, functools.partial(in_a_range, call))
