"""One look at all threads of a process: by PyStack if it is Python, and else by gdb."""

import importlib.util
import json
import subprocess
import time

from mpiprof.debug import gdb
from mpiprof.debug.frames import Frame
from mpiprof.debug.processes import Process, explained
from mpiprof.launch.own_python import own_module

Stacks = dict[int, list[Frame]]  # by thread id
_PATIENCE_S = 60  # a large program's symbols, on a parallel file system


class NoStack(Exception):
    """The message ends a sentence about the rank."""


def sample(process: Process) -> Stacks:
    _check_that_it_can_stop(process)
    problem = None
    if process.is_python and importlib.util.find_spec("pystack"):
        try:
            return python_stacks(str(process.pid))
        except NoStack as error:
            problem = error  # as while the interpreter shuts down
    environment = process.debugger_environment
    debugger = gdb.find(["gdb", "cuda-gdb"], environment)
    if debugger is None:
        raise problem or NoStack("its node has neither gdb nor cuda-gdb. Add one to `modules` in site.toml")
    printed = gdb.batch(debugger, gdb.on_the_host(debugger, process.pid, *gdb.ALL_STACKS), environment, _PATIENCE_S)
    if stacks := gdb.stacks_in(printed):
        return stacks
    raise NoStack("its process has just ended" if process.state == "Z" else explained(gdb.complaint(printed)))


def python_stacks(*arguments: str) -> Stacks:
    command = [*own_module("mpiprof.debug.python_stack"), *arguments]
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_PATIENCE_S)
    except subprocess.TimeoutExpired:
        raise NoStack("PyStack did not answer in time") from None
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip().splitlines() or ["PyStack crashed"]
        raise NoStack(explained(said[-1][:200]))
    threads = json.loads(done.stdout.splitlines()[-1])
    return {int(thread): [Frame(**frame) for frame in stack] for thread, stack in threads.items() if stack}


def _check_that_it_can_stop(process: Process) -> None:
    for _ in range(20):
        if process.state != "D" and not process.tracer:
            return
        time.sleep(0.1)
    if process.tracer:
        raise NoStack(f"a debugger is attached to it (pid {process.tracer})")
    # A sampler would wait as long as the process does.
    where = f" ({process.kernel_function})" if process.kernel_function else ""
    raise NoStack(f"it waits inside the kernel{where}, most often for a file system or a driver")
