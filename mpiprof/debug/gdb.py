"""Run gdb or cuda-gdb, and read what it prints."""

import contextlib
import os
import re
import resource
import shutil
import signal
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePath

from mpiprof.debug.frames import SIGNAL_HANDLER, Frame

MOST_FRAMES = 200
_OFF = ("pagination", "print thread-events", "print inferior-events", "print symbol-loading")
QUIET = ("-q", *(f"-iex=set {setting} off" for setting in _OFF))
_FOR_READING = ("-nx", "-batch", "-iex", "set auto-load python-scripts off", "-iex", "set width 0")
ALL_STACKS = (
    "set print frame-arguments none",
    "set print frame-info location-and-address",  # the address tells the library
    "set filename-display absolute",
    "info sharedlibrary",
    f"thread apply all bt {MOST_FRAMES}",
)
ABORT_ADVICE = (
    "Versions 13.0 to 13.2 do where the faulting warp has already ended. Compile the kernel with -G; or use "
    "--on-exception core, whose dumps `mpiprof cores` reads even so."
)

_FRAME = re.compile(r"#\d+ +(?:(0x[\da-f]+) in )?(.*?)(?: at (.+):(\d+)| from (\S.*))?")
_THREAD = re.compile(r"Thread \d+ \(.*?(?:LWP|process) (\d+)")
_LIBRARY = re.compile(r"^(0x[\da-f]+) +(0x[\da-f]+) +(?:Yes|No)(?: \(\*\))? +(.+)$", re.MULTILINE)
_TRIGGERED = re.compile(r"^The exception was triggered at PC 0x[\da-f]+ *(.*?) *(?:\(([^()]+):(\d+)\))?$", re.MULTILINE)


@dataclass(frozen=True)
class GpuState:
    exception: str | None
    kernel: str | None
    file: str | None = None
    line: int | None = None
    frames: tuple[str, ...] = ()  # of the thread in focus, which may have run on past the fault

    def __str__(self) -> str:
        if not self.exception and not self.kernel:
            return "no kernel was running"
        where = f" at {PurePath(self.file).name}:{self.line}" if self.file and self.line else ""
        return (
            f"{self.exception or 'running'} in {f'kernel {self.kernel}' if self.kernel else 'an unknown kernel'}{where}"
        )


def find(names: Sequence[str], environment: Mapping[str, str]) -> str | None:
    """The first of these debuggers. Many put only nvcc on their PATH, or not even that."""
    path = environment.get("PATH", os.defpath)
    nvcc = shutil.which("nvcc", path=path)
    toolkits = [environment.get("CUDA_HOME"), nvcc and str(Path(nvcc).resolve().parent.parent), "/usr/local/cuda"]
    path = os.pathsep.join([path, *(f"{toolkit}/bin" for toolkit in toolkits if toolkit)])
    return next(filter(None, (shutil.which(name, path=path) for name in names)), None)


def commands(*lines: str) -> list[str]:
    return [word for line in lines for word in ("-ex", line)]


def on_the_host(debugger: str, pid: int, *lines: str) -> list[str]:
    """The arguments to run these commands on a process, and leave its GPU alone.

    Once cuda-gdb has attached to the GPU, the process writes no more dumps. It does so if it finds the driver's
    symbols as it attaches, so it is shown the libraries only afterwards.
    """
    if PurePath(debugger).name != "cuda-gdb":
        return ["-p", str(pid), *commands(*lines)]
    hidden = ["-iex=set sysroot /dev/null", f"--se=/proc/{pid}/exe", "-p", str(pid)]
    return [*hidden, *commands("set sysroot target:", *lines, "nosharedlibrary")]


def forbid_own_core() -> None:
    """cuda-gdb can abort, and its core would then take the place of the program's."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))


def batch(
    debugger: str, arguments: Sequence[str], environment: Mapping[str, str], seconds: float, folder: Path | None = None
) -> str:
    """All that it prints, whatever its exit status."""
    forbid_own_core()
    with subprocess.Popen(
        [debugger, *QUIET, *_FOR_READING, *arguments],
        # A node may have no network, and waiting for debuginfod would keep the rank stopped.
        env={**environment, "LC_ALL": "C", "DEBUGINFOD_URLS": ""},
        cwd=folder,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    ) as process:
        for ending in (signal.SIGTERM, signal.SIGKILL):  # after the first, it still detaches
            try:
                return process.communicate(timeout=seconds)[0].decode(errors="replace")
            except subprocess.TimeoutExpired:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, ending)
                seconds = 5
    return "It did not answer in time."


def has_aborted(printed: str) -> bool:
    return "A fatal error internal to GDB" in printed


def complaint(printed: str) -> str:
    """Why there is no stack, in the debugger's words."""
    lines = [line for line in printed.splitlines() if line.strip()]
    signs = ("ptrace:", "not a core", "truncated", "in time", "Failed", "rror")
    telling = [line for sign in signs for line in lines if sign in line]
    return "it aborted" if has_aborted(printed) else (telling or lines or ["it printed nothing"])[0].strip()[:200]


def stacks_in(printed: str) -> dict[int, list[Frame]]:
    """What ALL_STACKS printed, by thread id. The threads are in gdb's order, so its first comes last."""
    libraries = [(int(low, 16), int(high, 16), path) for low, high, path in _LIBRARY.findall(printed)]
    stacks: dict[int, list[Frame]] = {}
    stack: list[Frame] = []
    for line in printed.splitlines():
        if thread := _THREAD.match(line):
            stack = stacks[int(thread[1])] = []
        elif frame := _frame(line):
            # gdb gives no address for the caller of an inlined function.
            inlined_into = stack and frame.function != SIGNAL_HANDLER
            address = frame.address or (stack[-1].address if inlined_into else None)
            library = next((name for low, high, name in libraries if low <= (address or 0) < high), frame.library_path)
            stack.append(replace(frame, address=address, library_path=library))
    return {thread: stack for thread, stack in stacks.items() if stack}


def _frame(line: str) -> Frame | None:
    found = _FRAME.fullmatch(line)
    if not found:
        return None
    address, call, file, number, library = found.groups()
    function = re.sub(r" \([^()]*\)$", "", call)
    return Frame(
        function="" if function.endswith("??") else function.partition("@")[0],
        file=file,
        line=int(number) if number else None,
        library_path=library,
        address=int(address, 16) if address else None,
    )


def gpu_state_in(printed: str) -> GpuState | None:
    """From cuda-gdb's greeting and `bt`. It may have aborted after the first."""
    exception = re.search(r"^CUDA Exception: (.+)", printed, re.MULTILINE)
    in_focus = "focus set to CUDA kernel" in printed or "Switching focus to CUDA kernel" in printed
    lines = printed.splitlines()
    top = max((at for at, line in enumerate(lines) if line.startswith("#0 ")), default=0)
    stack = [frame for frame in map(_frame, lines[top:]) if frame and frame.function] if in_focus else []
    stack = [replace(frame, function=frame.function.partition("<<<")[0]) for frame in stack]
    name = exception[1].strip() if exception else "Warp Assert" if "CUDA_EXCEPTION_12" in printed else None
    kernel = stack[-1].function if stack else None
    # The thread's own line is of no use beside this one: the exception is noticed some instructions late.
    if triggered := _TRIGGERED.search(printed):
        function, file, line = triggered.groups()
        owner = re.search(r"\[clone (.+)\]", function)
        kernel = kernel or without_parameters(owner[1] if owner else function) or None
        return GpuState(name, kernel, file, int(line) if line else None, tuple(map(str, stack)))
    if stack:
        own = next((frame for frame in stack if frame.is_own and frame.line), stack[0])
        return GpuState(name, kernel, own.file, own.line, tuple(map(str, stack)))
    return GpuState(name, None) if name or "No CUDA focus could be set" in printed else None


def without_parameters(function: str) -> str:
    return re.sub(r"^void |\((?!anonymous)[^<>]*(<.*>[^<>]*)*\)$", "", function.strip())
