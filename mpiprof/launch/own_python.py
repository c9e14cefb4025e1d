"""Start mpiprof's own Python on a node, whatever the site's modules have done to the environment there."""

import os
import site
import sys
from pathlib import Path


def own_module(module: str) -> list[str]:
    home = str(Path(__file__).parents[2])
    installed = home in (*site.getsitepackages(), site.getusersitepackages())
    inherited = [os.path.abspath(entry) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    path = os.pathsep.join(dict.fromkeys([home] * (not installed) + inherited))
    return [
        "env",
        f"PYTHONPATH={path}",
        f"PYTHONHOME={os.environ.get('PYTHONHOME', '')}",
        sys.executable,
        "-P",
        "-m",
        module,
    ]
