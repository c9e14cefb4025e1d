"""Arrange for mpi4py and nvtx to be traced once the program imports them."""

from __future__ import annotations

import importlib.machinery
import importlib.util
import os
import sys
from types import ModuleType
from typing import Any

from . import imports


def start() -> None:
    tool = os.environ.get("MPIPROF_TOOL")
    if tool == "builtin":
        from . import recorder

        recorder.install(os.environ["MPIPROF_RECORDING"])
    elif tool == "nsys":
        from . import nsys_support

        nsys_support.install()
    if tool:
        imports.after_import("mpi4py.MPI", _abort_on_exception)
    _run_hidden_sitecustomize()


def _abort_on_exception(mpi: ModuleType) -> None:
    """Left alone, a rank that raises waits in MPI_Finalize for ranks that wait for it."""
    report = sys.excepthook

    def report_and_abort(*exception: Any) -> None:
        mpi._set_abort_status(1)  # what `python -m mpi4py` does
        report(*exception)

    sys.excepthook = report_and_abort


def _run_hidden_sitecustomize() -> None:
    """This package hides the site's or the user's own sitecustomize, which must still run."""
    ours = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    path = [entry for entry in sys.path if os.path.abspath(entry) != ours]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", path)
    if spec and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))
