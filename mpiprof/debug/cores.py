"""Read a rank's dumps, or open a debugger on them."""

import importlib.util
import os
import re
import shutil
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path, PurePath

from mpiprof.debug import gdb
from mpiprof.debug.frames import Frame, from_the_fault, place_of
from mpiprof.debug.gpu_dump import read_gpu_dump
from mpiprof.debug.sampler import NoStack, python_stacks
from mpiprof.errors import MpiprofError

_PATIENCE_S = 600
_GET_IT = "Load its module, or list it under `modules` in site.toml."


@dataclass(frozen=True)
class Dumps:
    """One rank's. Their names are safe in a debugger's commands, and the debugger runs in their folder."""

    gpu: Path | None
    cpu: Path | None
    executable: str | None


@dataclass(frozen=True)
class Reading:
    where: str  # gpu or cpu
    what: str  # ends a sentence about the ranks
    exception: str | None = None
    kernel: str | None = None
    function: str | None = None
    file: str | None = None
    line: int | None = None
    frames: tuple[str, ...] = ()  # the host's
    unreadable: bool = False


def read(dumps: Dumps, environment: Mapping[str, str]) -> Reading:
    host = _read_cpu(dumps.cpu, dumps.executable, environment) if dumps.cpu else None
    if dumps.gpu is None and host:
        return host
    state = _read_gpu(dumps.gpu, environment) if dumps.gpu else None
    if state is None:
        return Reading("gpu", "the GPU dump is damaged, or was cut short", unreadable=True)
    frames = host.frames if host else ()
    return Reading("gpu", str(state), state.exception, state.kernel, None, state.file, state.line, frames)


def _read_gpu(path: Path, environment: Mapping[str, str]) -> gdb.GpuState | None:
    if debugger := gdb.find(["cuda-gdb"], environment):
        commands = gdb.commands(f"target cudacore ./{path.name}", "bt")
        state = gdb.gpu_state_in(gdb.batch(debugger, commands, environment, _PATIENCE_S, path.parent))
        if state and state.kernel:
            return replace(state, file=state.file and PurePath(state.file).name)
    state = read_gpu_dump(path)
    return state and replace(state, kernel=state.kernel and _demangled(state.kernel))


def _demangled(name: str) -> str:
    if not name.startswith("_Z") or not shutil.which("c++filt"):
        return name
    return gdb.without_parameters(subprocess.run(["c++filt", name], capture_output=True, text=True).stdout) or name


def _read_cpu(core: Path, executable: str | None, environment: Mapping[str, str]) -> Reading:
    def unreadable(why: str) -> Reading:
        return Reading("cpu", f"the CPU core cannot be read: {why}", unreadable=True)

    if not executable or not os.path.isfile(executable):
        return unreadable(f"its program, {executable}, is not here")
    debugger = gdb.find(["gdb", "cuda-gdb"], environment)
    if debugger is None:
        return unreadable(f"gdb is not found. {_GET_IT.removesuffix('.')}")
    arguments = [f"--se={executable}", f"--core=./{core.name}", *gdb.commands(*gdb.ALL_STACKS)]
    printed = gdb.batch(debugger, arguments, environment, _PATIENCE_S, core.parent)
    # Its lines would be another program's.
    if os.path.getmtime(executable) > core.stat().st_mtime + 1 and "core file may not match" in printed:
        return unreadable(f"{executable} has been rebuilt since")
    stacks = gdb.stacks_in(printed)
    if not stacks:
        return unreadable(gdb.complaint(printed))
    failed = list(stacks)[-1]
    if re.match(r"python\d", PurePath(executable).name):
        stacks |= _with_python(core, executable)
    ending = re.search(r"terminated with signal (\w+)", printed)
    place, name = place_of(from_the_fault(stacks[failed])), ending[1] if ending else None
    # Where CUDA's own thread aborts the process, it is the main thread that shows the program.
    frames = place.frames if place.site else place_of(stacks[min(stacks)]).frames
    site = place.site or Frame("")
    what = f"{name or 'stopped'} {place}"
    return Reading("cpu", what, name, None, site.name or None, site.file, site.line, frames)


def _with_python(core: Path, executable: str) -> dict[int, list[Frame]]:
    try:
        return python_stacks(str(core), executable) if importlib.util.find_spec("pystack") else {}
    except NoStack:
        return {}


def debugger_command(dumps: Dumps, environment: Mapping[str, str]) -> list[str]:
    names = ["cuda-gdb"] if dumps.gpu else ["gdb", "cuda-gdb"]
    debugger = gdb.find(names, environment)
    if debugger is None:
        raise MpiprofError(f"{names[0]} is not found. {_GET_IT}")
    files = " ".join(f"./{path.name}" for path in (dumps.cpu, dumps.gpu) if path)
    program = [f"--se={dumps.executable}"] if dumps.cpu and os.path.isfile(dumps.executable or "") else []
    return [debugger, *gdb.QUIET, *program, *gdb.commands(f"target {'core' if dumps.cpu else 'cudacore'} {files}")]
