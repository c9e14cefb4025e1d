"""Make an unchanged mpi4py program visible to `nsys -t mpi`."""

from __future__ import annotations

import contextlib
import ctypes
import importlib.machinery
import importlib.util
import os
import site
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from . import imports, large_count
from .patching import Method, wrap_method


def install() -> None:
    imports.replace_spec("mpi4py.MPI", _use_fallbacks)
    imports.before_finding("mpi4py.MPI", _load_libmpi_globally)
    imports.after_import("mpi4py.MPI", _mark_probes)


def _load_libmpi_globally() -> None:
    """nsys's wrappers look for MPI among the global symbols, and crash if mpi4py loaded it privately."""
    # The probe before the job found the library. If it could not, look where mpi4py looks.
    named = os.environ.get("MPIPROF_LIBMPI") or os.environ.get("MPI4PY_LIBMPI", "")
    folders = [os.path.join(prefix, "lib") for prefix in (sys.prefix, site.USER_BASE or "", sys.base_prefix)]
    names = ("libmpi.so", "libmpi.so.12", "libmpi.so.40")
    candidates = [path for path in named.split(os.pathsep) if path]
    for path in candidates + [os.path.join(folder, name) for folder in [*folders, ""] for name in names]:
        with contextlib.suppress(OSError):
            ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
            return


def _use_fallbacks(spec: ModuleSpec) -> ModuleSpec:
    if not isinstance(spec.loader, importlib.machinery.ExtensionFileLoader):
        return spec
    with open(spec.loader.path, "rb") as file:
        library = file.read()
    copy = large_count.with_fallbacks(library)
    if copy == library:
        return spec
    # In memory, since a node's temporary folder may forbid running code. It stays open for debuggers.
    descriptor = ctypes.CDLL(None).memfd_create(b"mpi4py.MPI", 1)
    with open(descriptor, "wb", closefd=False) as file:
        file.write(copy)
    loader = importlib.machinery.ExtensionFileLoader(spec.name, f"/proc/self/fd/{descriptor}")
    return importlib.util.spec_from_file_location(spec.name, loader.path, loader=loader) or spec


def _mark_probes(mpi: ModuleType) -> None:
    """nsys does not trace probes, so a rank that waits in one seems to work. Put NVTX ranges around them."""
    try:
        import nvtx
    except ImportError:
        return

    def marked(call: str) -> Any:
        def wrap(method: Method) -> Method:
            def wrapper(comm: Any, *args: Any, **kwargs: Any) -> Any:
                # nsys leaves the communicator out of MPI_Mrecv's row, so the range names it.
                handle = mpi._handleof(comm) % 256 ** mpi._sizeof(comm)  # MPICH's are 32 bits, and signed
                nvtx.push_range(f"{call} {handle}", domain="mpiprof")
                try:
                    return method(comm, *args, **kwargs)
                finally:
                    nvtx.pop_range(domain="mpiprof")

            return wrapper

        return wrap

    for name in ("recv", "sendrecv", "mprobe", "Mprobe"):
        wrap_method(mpi.Comm, name, marked("MPI_Mprobe"))
    for name in ("probe", "Probe"):
        wrap_method(mpi.Comm, name, marked("MPI_Probe"))
