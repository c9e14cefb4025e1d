"""Print as JSON which MPI mpi4py loads. The program's Python runs this script before the job is queued."""

from __future__ import annotations

import json
import re
import sys
from importlib.util import find_spec
from typing import Any

_LIBMPI_MAPPING = re.compile(r" (/.*/libmpi(ch|_cray|_gnu[_\d]*|_intel|_nvidia|_amd|_aocc)?\.so[.\d]*)\n")


def describe() -> dict[str, Any]:
    """Import mpi4py without initialising MPI, and give the facts about it, or the error."""
    try:
        import mpi4py

        mpi4py.rc.initialize = False
        from mpi4py import MPI
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "mpi4py":
            return {"error": "no mpi4py", "not_installed": True, "has_torch": find_spec("torch") is not None}
        return {"error": str(error).strip().split("\n")[0]}
    return {
        "vendor": MPI.get_vendor()[0],
        "library": _loaded_libmpi(),
        "extension": MPI.__file__,
        "prefix": sys.prefix,
    }


def _loaded_libmpi() -> str | None:
    """Give the path of the MPI library that this process has loaded."""
    if sys.platform != "linux":
        return None
    with open("/proc/self/maps") as maps:
        mapping = _LIBMPI_MAPPING.search(maps.read())
    return mapping.group(1) if mapping else None


if __name__ == "__main__":
    del sys.path[0]  # this folder's modules must not hide the program's
    print(json.dumps(describe()))
