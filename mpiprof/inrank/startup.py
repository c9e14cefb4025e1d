"""Arrange for mpi4py and nvtx to be traced once the program imports them."""

from __future__ import annotations

import importlib.machinery
import importlib.util
import os
import sys
from types import ModuleType

from . import flight_recorder, holds, imports, torch_groups


def start() -> None:
    """Install the hooks that the job's MPIPROF_ variables ask for. Modules are imported only if they are needed."""
    tool = os.environ.get("MPIPROF_TOOL")
    if tool == "builtin":
        from . import recorder

        recorder.install(os.environ["MPIPROF_RECORDING"], takes_samples=os.environ.get("MPIPROF_SAMPLE") == "1")
    elif tool == "nsys":
        from . import nsys_support

        nsys_support.install()
        if "MPIPROF_RECORDING" in os.environ:
            torch_groups.on_joining(_record_gloo_beside_nsys)
    if "MPIPROF_STEPS" in os.environ:
        from . import step_capture

        step_capture.install(os.environ["MPIPROF_STEPS"])
    imports.after_import("mpi4py.MPI", _watch_failures)
    if "MPIPROF_SCRATCH" in os.environ:
        holds.install()
        flight_recorder.install()
    _run_hidden_sitecustomize()


def _record_gloo_beside_nsys(world: object) -> None:
    """nsys takes the ranges and the samples, but does not trace gloo."""
    from . import recorder, recording

    recorder.trace_gloo(world, recording.Recording(), os.environ["MPIPROF_RECORDING"], takes_samples=False)


def _watch_failures(mpi: ModuleType) -> None:
    from . import failures

    failures.watch(mpi)


def _run_hidden_sitecustomize() -> None:
    """Run the site's or the user's own sitecustomize, which this package hides."""
    our_entry = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    other_entries = [entry for entry in sys.path if os.path.abspath(entry) != our_entry]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", other_entries)
    if spec and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))
