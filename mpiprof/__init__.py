"""Profile every rank of an MPI job, and find the one that makes the others wait.

The names in `__all__` are the public API. Everything else may change.
"""

import importlib
from typing import TYPE_CHECKING, Any

from mpiprof.errors import MpiprofError
from mpiprof.version import __version__

if TYPE_CHECKING:
    from mpiprof.results.comparison import Comparison
    from mpiprof.results.result import Result
    from mpiprof.results.study import Study
    from mpiprof.results.timeline import Cause
    from mpiprof.workflows.diff import diff
    from mpiprof.workflows.export import export, show
    from mpiprof.workflows.merge import merge
    from mpiprof.workflows.pack import pack
    from mpiprof.workflows.scaling import scaling
    from mpiprof.workflows.submitted_job import Job, JobStatus, submit

__all__ = [
    "Cause",
    "Comparison",
    "Job",
    "JobStatus",
    "MpiprofError",
    "Result",
    "Study",
    "__version__",
    "diff",
    "export",
    "merge",
    "pack",
    "scaling",
    "show",
    "submit",
]

# The module of each public name that is imported on first use.
_MODULES = {
    "Cause": "results.timeline",
    "Comparison": "results.comparison",
    "Job": "workflows.submitted_job",
    "JobStatus": "workflows.submitted_job",
    "Result": "results.result",
    "Study": "results.study",
    "diff": "workflows.diff",
    "export": "workflows.export",
    "merge": "workflows.merge",
    "pack": "workflows.pack",
    "scaling": "workflows.scaling",
    "show": "workflows.export",
    "submit": "workflows.submitted_job",
}


def __getattr__(name: str) -> Any:
    """Import a public name on its first use, so that the command line starts without NumPy and Arrow."""
    if name not in _MODULES:
        raise AttributeError(f"module 'mpiprof' has no attribute {name!r}")
    return getattr(importlib.import_module(f"mpiprof.{_MODULES[name]}"), name)
