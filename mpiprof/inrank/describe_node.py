"""Print as JSON what MPI, the GPUs and the tools are like where a rank runs. `mpiprof doctor` runs this script.

    describe_node.py NSYS [--alone]

NSYS is the nsys to try. With --alone the script is no part of an MPI job, and does not initialise MPI.
"""

from __future__ import annotations

import contextlib
import ctypes
import glob
import json
import os
import re
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from typing import Any

MARK = "mpiprof-node "  # tells the JSON from whatever else the launcher and MPI print

_COMMAND_TIMEOUT_S = 100
_LONGEST_NSYS_MESSAGE = 300  # characters
_OTHER_TOOLS = ("ncu", "compute-sanitizer", "cuda-gdb")
_CUDA_AWARE_SWITCHES = ("MPICH_GPU_SUPPORT_ENABLED", "MV2_USE_CUDA")  # of Cray MPICH, and of MVAPICH


def _output(*command: str) -> str:
    """Give all that a command prints, or nothing if it cannot be run or hangs."""
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=_COMMAND_TIMEOUT_S,
        )
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return done.stdout.decode(errors="replace")


def _read(path: str) -> str:
    """Give a file's text, or nothing if it cannot be read."""
    try:
        with open(path, errors="replace") as file:
            return file.read()
    except OSError:
        return ""


def _mpi_facts(alone: bool) -> dict[str, Any]:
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
    """Tell whether the loaded MPI takes device pointers. None means that it does not say."""
    if any(os.environ.get(name) == "1" for name in _CUDA_AWARE_SWITCHES):
        return True
    for path in set(re.findall(r"/.*/libmpi(?:ch)?\.so[.\d]*", _read("/proc/self/maps"))):
        query = getattr(ctypes.CDLL(path), "MPIX_Query_cuda_support", None)
        if query is not None:
            return bool(query())
    return None


def _version(program: str) -> str | None:
    """Give a program's version, or None if the program is not found."""
    if not shutil.which(program):
        return None
    version = re.search(r"(?i)(?:version|release|cuda-gdb) (\d[\d.]*\d)", _output(program, "--version"))
    return version.group(1) if version else "of unknown version"


def _temporary_folder_facts() -> dict[str, Any]:
    """Try to write to the folder in which nsys would collect its data."""
    folder = os.environ.get("TMPDIR") or "/tmp"
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            file.write(b"x")
        return {"tmpdir": folder, "tmpdir_free": shutil.disk_usage(folder).free}
    except OSError as error:
        return {"tmpdir": folder, "tmpdir_error": error.strerror}


@contextlib.contextmanager
def nsys_trial_mark(folder: str) -> Iterator[str]:
    """Give a `NAME=VALUE` for the environment of a trial of nsys, and afterwards kill every process that has it.

    nsys starts its agent as a daemon. If nsys then fails, the agent now and then stays for ever.
    """
    mark = f"MPIPROF_TRIAL={folder}"
    try:
        yield mark
    finally:
        for environment in glob.glob("/proc/[0-9]*/environ"):
            if mark in _read(environment).split("\0"):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(int(environment.split("/")[2]), signal.SIGKILL)


def _nsys_trial(nsys: str) -> dict[str, Any]:
    """Profile `true`, and note which kinds of file nsys writes and what it says."""
    with tempfile.TemporaryDirectory() as folder:
        command = [nsys, "profile", "--sample=none", "--cpuctxsw=none", f"-o{folder}/trial", "true"]
        with nsys_trial_mark(folder) as mark:
            printed = _output("env", mark, f"TMPDIR={folder}", *command)
        suffixes = {os.path.splitext(path)[1] for path in glob.glob(os.path.join(glob.escape(folder), "*"))}
    return {
        "nsys_wrote": sorted(suffixes & {".nsys-rep", ".qdstrm"}),
        "nsys_said": " ".join(printed.split())[-_LONGEST_NSYS_MESSAGE:],
    }


def _counters_are_for_admins_only() -> bool | None:
    """Tell whether the driver keeps the GPU's counters from ordinary users. None means that it does not say."""
    setting = re.search(r"RmProfilingAdminOnly: (\d)", _read("/proc/driver/nvidia/params"))
    return setting.group(1) != "0" if setting else None


def describe(nsys: str, alone: bool) -> dict[str, Any]:
    """Gather all the facts about this node."""
    facts = _mpi_facts(alone)
    tools = {"nsys": _version(nsys), **{name: _version(name) for name in _OTHER_TOOLS}}
    _, hard_core_limit = resource.getrlimit(resource.RLIMIT_CORE)
    facts.update(
        _temporary_folder_facts(),
        host=os.environ.get("SLURMD_NODENAME") or os.uname().nodename,
        gpus=re.findall(r"GPU \d+: (.*?) \(", _output("nvidia-smi", "-L")),
        counters_for_admins_only=_counters_are_for_admins_only(),
        root=os.geteuid() == 0,
        paranoid=_read("/proc/sys/kernel/perf_event_paranoid").strip(),
        tools=tools,
        gdb=bool(shutil.which("gdb")),
        ptrace_scope=_read("/proc/sys/kernel/yama/ptrace_scope").strip(),
        core_pattern=_read("/proc/sys/kernel/core_pattern").strip(),
        cores_allowed=hard_core_limit != 0,
    )
    if tools["nsys"] and os.environ.get("MPIPROF_RANK", "0") == "0":
        facts.update(_nsys_trial(nsys))
    return facts


if __name__ == "__main__":
    del sys.path[0]  # this folder's modules must not hide others
    print(MARK + json.dumps(describe(sys.argv[1], "--alone" in sys.argv)))
