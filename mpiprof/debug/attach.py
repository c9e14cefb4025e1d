"""On a rank's node: a debugger on the rank, or its backtrace."""

import contextlib
import mmap
import os
import re
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from mpiprof.debug import gdb, pdb_client
from mpiprof.debug.frames import SIGNAL_HANDLER, from_the_fault, place_of
from mpiprof.debug.processes import Process, children_by_parent, explained, program_of, why_absent
from mpiprof.debug.sampler import NoStack, sample
from mpiprof.errors import MpiprofError

_PATIENCE_S = 300
_OURS = re.compile(rf"/(holds|endings)\.so$|{SIGNAL_HANDLER}")
# gdb goes on with its commands where it has failed to attach, and the rank must then stay held.
_IF_ATTACHED = 'shell grep -q "^TracerPid:.[1-9]" "/proc/$MPIPROF_PID/status" && '
_NOTE_ATTACHED = _IF_ATTACHED + ': >"$MPIPROF_FOLDER/attached"'
_RELEASE = _IF_ATTACHED + 'rm -f "$MPIPROF_FOLDER/held"'


@dataclass(frozen=True)
class Request:
    rank: int
    pid: int
    reason: str | None  # why it is held, if it is
    debugger: str | None
    beside_a_cuda_tool: bool


class _Target:
    def __init__(self, request: Request) -> None:
        self.request, self.reason = request, request.reason or ""
        held = Process(request.pid)
        is_held = request.reason and held.environment.get("MPIPROF_RANK") == str(request.rank)
        process = held if is_held else program_of(request.rank, request.pid, children_by_parent())
        if process is None or "MPIPROF_SCRATCH" not in process.environment:
            raise MpiprofError(f"Cannot attach to rank {request.rank}: {why_absent(request.pid)}.")
        self.process = process
        self.scratch = Path(process.environment["MPIPROF_SCRATCH"])
        if not self.scratch.exists():  # a container, or Slurm, may have given it a /tmp of its own
            self.scratch = Path(f"/proc/{process.pid}/root{self.scratch}")
        self.socket = self.scratch / f"pdb.{process.pid}"
        if request.reason and not self._is_held():
            raise self.refuse("its hold has just ended")

    def _is_held(self) -> bool:
        try:
            return (self.scratch / "held").read_text().split()[:2] == [self.reason, str(self.request.pid)]
        except OSError:
            return False

    def refuse(self, why: str) -> MpiprofError:
        return MpiprofError(f"Cannot attach to rank {self.request.rank}: {why}.")

    def release(self) -> None:
        (self.scratch / "held").unlink(missing_ok=True)
        time.sleep(0.5)  # for the supervisor to note it, before the user's next command

    @contextlib.contextmanager
    def occupied(self) -> Iterator[None]:
        """The supervisor lets no hold run out while this process is there."""
        marker = self.scratch / "debugger"
        with contextlib.suppress(OSError, ValueError):
            if Process(int(marker.read_text())).state != "Z":
                raise self.refuse("another `mpiprof attach` has it")
        marker.write_text(f"{os.getpid()}\n")
        try:
            yield
        finally:
            marker.unlink(missing_ok=True)

    def native_debugger(self) -> str:
        if self.process.tracer:
            raise self.refuse(f"a debugger is attached to it already (pid {self.process.tracer})")
        if self.request.debugger or self.reason == "gpu":
            names = [self.request.debugger or "cuda-gdb"]
        elif self.reason.startswith("SIG") or self.request.beside_a_cuda_tool or not self._uses_cuda():
            names = ["gdb", "cuda-gdb"]
        else:
            names = ["cuda-gdb", "gdb"]
        if found := gdb.find(names, self.process.debugger_environment):
            return found
        raise self.refuse(f"its node has no {' or '.join(names)}. Load its module here, or add it to site.toml")

    def _uses_cuda(self) -> bool:
        if self.process.has_loaded(r"libcuda(rt)?\b|libnccl"):
            return True
        # At start-up, a statically linked runtime has not loaded the driver yet.
        with (
            contextlib.suppress(OSError, ValueError),
            open(f"/proc/{self.process.pid}/exe", "rb") as file,
            mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content,
        ):
            return content.rfind(b".nv_fatbin") >= 0
        return False

    def ask(self, command: str) -> str:
        debugger, pid = self.native_debugger(), self.process.pid
        on_the_gpu = ["-p", str(pid), *gdb.commands(command)]
        arguments = on_the_gpu if self.reason == "gpu" else gdb.on_the_host(debugger, pid, command)
        return gdb.batch(debugger, arguments, self.process.debugger_environment, _PATIENCE_S)


def debug(request: Request) -> None:
    target = _Target(request)
    with target.occupied():
        if request.debugger in (None, "pdb") and target.socket.exists():
            pdb_client.converse(target.socket)
        elif request.debugger == "pdb":
            raise target.refuse("pdb needs a Python rank that is held at start-up, at breakpoint() or by an exception")
        else:
            _run_gdb(target)


def _run_gdb(target: _Target) -> None:
    debugger, process, reason = target.native_debugger(), target.process, target.reason
    if process.is_python and reason != "start":
        with contextlib.suppress(MpiprofError):
            print("Its Python stack:", *_sampled(target), sep="\n", flush=True)
    if reason.startswith("SIG"):  # the signal comes again, and the debugger stops at the fault itself
        commands = [_RELEASE, "continue"]
    elif reason == "start" and not target.socket.exists():
        commands = [_RELEASE, "tbreak main", "continue"]
    elif reason in ("start", "breakpoint"):
        commands = [_RELEASE]
    elif reason == "MPI_Abort" and not process.is_python:
        commands = ["select-frame function PMPI_Abort", "select-frame function MPI_Abort", "up"]
    else:
        commands = []
    attached = target.scratch / "attached"
    attached.unlink(missing_ok=True)
    names = {"MPIPROF_PID": str(process.pid), "MPIPROF_FOLDER": str(target.scratch)}
    gdb.forbid_own_core()
    signal.signal(signal.SIGINT, lambda *_: None)
    opening = ["-iex", "set confirm off", "-p", str(process.pid)]
    done = subprocess.run(
        [debugger, *gdb.QUIET, *opening, *gdb.commands(_NOTE_ATTACHED, *commands)],
        env=process.debugger_environment | names,
        cwd=f"/proc/{process.pid}/cwd",
    )
    if done.returncode in (-signal.SIGABRT, 128 + signal.SIGABRT):
        raise MpiprofError(f"{Path(debugger).name} aborted. {gdb.ABORT_ADVICE if reason == 'gpu' else ''}".strip())
    if not attached.exists() and process.executable:
        raise target.refuse(explained("ptrace"))
    if reason not in ("", "start", "breakpoint") and not reason.startswith("SIG"):
        target.release()


def backtrace(request: Request, deliver: Callable[[list[str], bool], None]) -> None:
    """Delivers its lines, and whether the rank is still there. One that was held, but has not failed, is released."""
    target = _Target(request)
    with target.occupied():
        if target.reason == "start":
            lines = ["It had not begun, so it has no backtrace."]
        elif target.socket.exists() and request.debugger in (None, "pdb"):
            lines = (target.scratch / f"backtrace.{target.process.pid}").read_text(encoding="utf-8").splitlines()
        elif target.reason == "gpu":
            lines = _of_the_gpu(target)
        elif target.process.is_python and request.debugger in (None, "pdb"):
            lines = _sampled(target)
        else:
            lines = _of_the_host(target)
        if target.reason in ("start", "breakpoint"):
            deliver(lines, True)  # first: the job may end at once, and Slurm then ends this step too
            target.release()
            return
    if target.reason == "gpu":
        time.sleep(1)  # the driver kills the process when cuda-gdb detaches
    deliver(lines, bool(Process(target.process.pid).executable))


def _sampled(target: _Target) -> list[str]:
    try:
        stacks = sample(target.process)
    except NoStack as error:
        raise target.refuse(str(error)) from None
    failed = [stack for stack in stacks.values() if len(from_the_fault(stack)) < len(stack)]
    stack = from_the_fault(failed[0]) if failed else stacks.get(target.process.pid) or stacks[min(stacks)]
    return [f"  {frame}" for frame in place_of(stack).frames]


def _of_the_host(target: _Target) -> list[str]:
    """In gdb's own words, which have the arguments' values."""
    printed = target.ask(f"thread apply all -ascending bt {gdb.MOST_FRAMES}")
    threads = [re.findall(r"(?m)^#\d+ +(.*)", part) for part in re.split(r"(?m)^Thread \d+ \(", printed)[1:]]
    if not any(threads):
        raise target.refuse(explained(gdb.complaint(printed)))
    held = [frames for frames in threads if any("holds.so" in frame for frame in frames)]
    frames = (held or threads)[0]
    ours = [at + 1 for at, frame in enumerate(frames) if _OURS.search(frame)]
    shown = (re.sub(r"^0x[\da-f]+ in ", "", frame) for frame in frames[max(ours, default=0) :])
    return [f"#{number:<2} {frame}" for number, frame in enumerate(shown)]


def _of_the_gpu(target: _Target) -> list[str]:
    host = []
    with contextlib.suppress(MpiprofError):
        host = ["The host, which may have run on since the launch:", *_sampled(target)]
    printed = target.ask("bt")
    state = gdb.gpu_state_in(printed)
    if state is None or not (state.exception or state.kernel):
        advice = f". {gdb.ABORT_ADVICE.removesuffix('.')}" * gdb.has_aborted(printed)
        raise target.refuse(f"cuda-gdb found no GPU state: {explained(gdb.complaint(printed))}{advice}")
    thread = ["One of its threads, which may have run on since:", *(f"  {frame}" for frame in state.frames)]
    return [str(state), *(thread if state.frames else []), *host]
