"""Run as a script by the program's Python, before the job is queued: which MPI does mpi4py load?"""

from __future__ import annotations

import json
import re
import sys
from typing import Any


def describe() -> dict[str, Any]:
    try:
        import mpi4py

        mpi4py.rc.initialize = False
        from mpi4py import MPI
    except Exception as error:
        missing = isinstance(error, ModuleNotFoundError) and error.name == "mpi4py"
        return {"error": "no mpi4py" if missing else str(error).strip().split("\n")[0]}
    library = None
    if sys.platform == "linux":
        with open("/proc/self/maps") as maps:
            found = re.search(r" (/.*/libmpi(ch|_cray|_gnu[_\d]*|_intel|_nvidia)?\.so[.\d]*)\n", maps.read())
        library = found and found.group(1)
    return {
        "vendor": MPI.get_vendor()[0],
        "library": library,
        "extension": MPI.__file__,
        "prefix": sys.prefix,
    }


if __name__ == "__main__":
    del sys.path[0]  # this folder's modules must not hide the program's
    print(json.dumps(describe()))
