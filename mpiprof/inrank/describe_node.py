"""Run as a script for `mpiprof doctor`: what MPI, the GPUs and the tools are like where a rank runs.

describe_node.py NSYS [--alone]
"""

from __future__ import annotations

import ctypes
import glob
import json
import os
import re
import resource
import shutil
import subprocess
import sys
import tempfile
from typing import Any

MARK = "mpiprof-node "


def _output(*command: str) -> str:
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=100
        )
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return done.stdout.decode(errors="replace")


def _read(path: str) -> str:
    try:
        with open(path, errors="replace") as file:
            return file.read()
    except OSError:
        return ""


def _mpi(alone: bool) -> dict[str, Any]:
    try:
        import mpi4py

        mpi4py.rc.initialize = not alone  # login nodes often refuse MPI_Init
        from mpi4py import MPI
    except Exception as error:
        return {"mpi_error": str(error).strip().split("\n")[0]}
    name, version = MPI.get_vendor()
    facts: dict[str, Any] = {"mpi": f"{name} {'.'.join(map(str, version))}"}
    if not alone:
        facts.update(world_size=MPI.COMM_WORLD.allreduce(1), cuda_aware=_cuda_aware())
        MPI.Finalize()
    return facts


def _cuda_aware() -> bool | None:
    if "1" in (os.environ.get(name) for name in ("MPICH_GPU_SUPPORT_ENABLED", "MV2_USE_CUDA")):
        return True
    for path in set(re.findall(r"/.*/libmpi(?:ch)?\.so[.\d]*", _read("/proc/self/maps"))):
        query = getattr(ctypes.CDLL(path), "MPIX_Query_cuda_support", None)
        if query is not None:
            return bool(query())
    return None


def _version(program: str) -> str | None:
    if not shutil.which(program):
        return None
    found = re.search(r"(?i)(?:version|release|cuda-gdb) (\d[\d.]*\d)", _output(program, "--version"))
    return found.group(1) if found else "of unknown version"


def _temporary_folder() -> dict[str, Any]:
    folder = os.environ.get("TMPDIR") or "/tmp"
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            file.write(b"x")
        return {"tmpdir": folder, "tmpdir_free": shutil.disk_usage(folder).free}
    except OSError as error:
        return {"tmpdir": folder, "tmpdir_error": error.strerror}


def _nsys_trial(nsys: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        printed = _output(
            "env", f"TMPDIR={folder}", nsys, "profile", "--sample=none", "--cpuctxsw=none", f"-o{folder}/trial", "true"
        )
        made = {os.path.splitext(path)[1] for path in glob.glob(os.path.join(glob.escape(folder), "*"))}
    return {"nsys_wrote": sorted(made & {".nsys-rep", ".qdstrm"}), "nsys_said": " ".join(printed.split())[-300:]}


def describe(nsys: str, alone: bool) -> dict[str, Any]:
    facts = _mpi(alone)
    restricted = re.search(r"RmProfilingAdminOnly: (\d)", _read("/proc/driver/nvidia/params"))
    tools = {"nsys": _version(nsys), **{name: _version(name) for name in ("ncu", "compute-sanitizer", "cuda-gdb")}}
    facts.update(
        _temporary_folder(),
        host=os.environ.get("SLURMD_NODENAME") or os.uname().nodename,
        gpus=re.findall(r"GPU \d+: (.*?) \(", _output("nvidia-smi", "-L")),
        counters_for_admins_only=restricted and restricted.group(1) != "0",
        root=os.geteuid() == 0,
        paranoid=_read("/proc/sys/kernel/perf_event_paranoid").strip(),
        tools=tools,
        gdb=bool(shutil.which("gdb")),
        ptrace_scope=_read("/proc/sys/kernel/yama/ptrace_scope").strip(),
        core_pattern=_read("/proc/sys/kernel/core_pattern").strip(),
        cores_allowed=resource.getrlimit(resource.RLIMIT_CORE)[1] != 0,
    )
    if tools["nsys"] and os.environ.get("MPIPROF_RANK", "0") == "0":
        facts.update(_nsys_trial(nsys))
    return facts


if __name__ == "__main__":
    del sys.path[0]  # this folder's modules must not hide others
    print(MARK + json.dumps(describe(sys.argv[1], "--alone" in sys.argv)))
