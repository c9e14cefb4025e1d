"""A rank's processes, as /proc on its node shows them."""

import os
import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

_SHELLS = ("bash", "sh", "dash", "zsh", "ksh", "tcsh", "csh")
# What would make a debugger pass for a part of the rank, or change how it works.
_NOT_FOR_DEBUGGERS = re.compile(
    r"MPIPROF_|LD_PRELOAD|PYTHON(PATH|HOME)|CUDA_\w*(COREDUMP|EXCEPTION|INJECTION)|NSYS|QUADD|NVTX_|PMIX?_"
)


@dataclass(frozen=True)
class Process:
    pid: int

    def _read(self, name: str) -> str:
        try:
            return os.fsdecode(Path(f"/proc/{self.pid}/{name}").read_bytes())
        except OSError:
            return ""

    def _stat(self, name: str = "stat") -> list[str]:
        """From the third field on."""
        return self._read(name).rpartition(") ")[2].split()

    @cached_property
    def environment(self) -> dict[str, str]:
        return {name: value for name, _, value in (item.partition("=") for item in self._read("environ").split("\0"))}

    @property
    def debugger_environment(self) -> dict[str, str]:
        """The rank's own, which has the site's modules loaded and its GPUs visible."""
        kept = {name: value for name, value in self.environment.items() if name and not _NOT_FOR_DEBUGGERS.match(name)}
        path = os.pathsep.join(filter(None, [kept.get("PATH"), os.environ.get("PATH")]))
        return kept | {"PATH": path, "SHELL": "/bin/sh", "TERM": os.environ.get("TERM", "dumb")}

    @property
    def executable(self) -> str:
        try:
            return os.readlink(f"/proc/{self.pid}/exe")
        except OSError:
            return ""

    def has_loaded(self, pattern: str) -> bool:
        return re.search(f"/(?:{pattern})[^/\n]*$", self._read("maps"), re.MULTILINE) is not None

    @property
    def is_python(self) -> bool:
        return self.has_loaded(r"(lib)?python3\.\d+")

    @property
    def state(self) -> str:
        return next(iter(self._stat()), "Z")

    @property
    def kernel_function(self) -> str:
        return self._read("wchan").strip("0")

    @property
    def tracer(self) -> int:
        found = re.search(r"TracerPid:\s*(\d+)", self._read("status"))
        return int(found[1]) if found else 0

    def cpu_seconds(self) -> dict[int, float]:
        """By thread."""
        threads = (int(path.name) for path in Path(f"/proc/{self.pid}/task").glob("[0-9]*"))
        stats = {thread: self._stat(f"task/{thread}/stat") for thread in threads}
        tick = os.sysconf("SC_CLK_TCK")
        return {thread: (int(stat[11]) + int(stat[12])) / tick for thread, stat in stats.items() if stat}


def children_by_parent() -> dict[int, list[int]]:
    children = defaultdict(list)
    for pid in (int(name) for name in os.listdir("/proc") if name.isdecimal()):
        if stat := Process(pid)._stat():
            children[int(stat[1])].append(pid)
    return children


def family_of(pid: int, children: dict[int, list[int]]) -> list[Process]:
    """A process and its descendants, parents first."""
    family = [pid]
    for member in family:
        family += children.get(member, [])
    return list(map(Process, family))


def program_of(rank: int, pid: int, children: dict[int, list[int]]) -> Process | None:
    """What was started for a rank may be a script or a tool, with the program below it."""
    family = [member for member in family_of(pid, children) if member.environment.get("MPIPROF_RANK") == str(rank)]
    programs = [member for member in family if Path(member.executable).name not in _SHELLS] or family
    for library in (r"libmpi(?!-)", r"libnccl|libcuda\."):
        if users := [member for member in programs if member.has_loaded(library)]:
            return users[0]
    return max(programs, key=lambda member: sum(member.cpu_seconds().values()), default=None)


def why_absent(pid: int) -> str:
    try:
        mine = os.geteuid() in (0, Path(f"/proc/{pid}").stat().st_uid)
    except OSError:
        mine = True
    return "its process is gone, or in a container's own pid namespace" if mine else "it is another user's process"


def ptrace_advice(scope: str) -> str:
    """Why the kernel refused, given the content of /proc/sys/kernel/yama/ptrace_scope."""
    if scope == "1":
        return (
            "kernel.yama.ptrace_scope is 1, so a process must allow debuggers itself. With --timeout or "
            "--on-exception, `mpiprof submit` has every rank do that"
        )
    if scope in ("2", "3"):
        return f"kernel.yama.ptrace_scope is {scope}, which forbids debuggers. Only the centre can lower it to 1"
    return "the kernel refuses ptrace. A container needs the capability SYS_PTRACE, and the program may not be setuid"


def explained(complaint: str) -> str:
    """A debugger's complaint, or what lies behind it."""
    if "Operation not permitted" not in complaint and "ptrace" not in complaint:
        return complaint
    scope = Path("/proc/sys/kernel/yama/ptrace_scope")
    return ptrace_advice(scope.read_text().strip() if scope.exists() else "")
