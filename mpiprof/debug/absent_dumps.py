"""Explain why a rank that failed has left no dump. Each reason ends a sentence, and has its own closing mark."""

import re
import signal
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from mpiprof.run.logs import tail
from mpiprof.run.manifest import Manifest
from mpiprof.run.rank_status import CoreFacts, RankStatus

_LOG_END_BYTES = 1 << 16
_KILLED_BY_SIGNAL = 128  # a shell reports the signal's number plus this as the exit status
_DUMPING_SIGNALS = {
    signal.SIGQUIT,
    signal.SIGILL,
    signal.SIGTRAP,
    signal.SIGABRT,
    signal.SIGBUS,
    signal.SIGFPE,
    signal.SIGSEGV,
    signal.SIGXCPU,
}
_GPU_EXCEPTION = re.compile(r"illegal (memory access|address|instruction)|misaligned address|device-side assert")


class Absence(NamedTuple):
    """The parts of the sentence "rank 1 left no WHAT: WHY"."""

    what: str
    why: str


class Remains(NamedTuple):
    """What one rank has left in the run folder."""

    status: RankStatus
    has_gpu_dump: bool
    has_cpu_core: bool
    log: Path  # the rank's output


def absences(remains: Remains, manifest: Manifest, on_demand: bool) -> Iterator[Absence]:
    """List the dumps that a user would expect of one rank, and does not find.

    `on_demand` says that `cores --now` asked every rank for a GPU dump.
    """
    status = remains.status
    gpu_reason = None
    if not remains.has_gpu_dump and (status.program_exit or on_demand):
        gpu_reason = _why_no_gpu_dump(manifest, tail(remains.log, _LOG_END_BYTES))
        if gpu_reason or on_demand:
            yield Absence("GPU dump", gpu_reason or "it was not using a GPU.")

    if status.core and status.core.was_cut:
        yield Absence("whole dump", "it stopped growing, and the rank was ended.")

    if not status.program_exit or remains.has_cpu_core:
        return
    if remains.has_gpu_dump:
        # After a GPU dump, the driver aborts the process if a CPU core was asked for. No other core is missed.
        if manifest.cpu_core and status.program_exit == _KILLED_BY_SIGNAL + signal.SIGABRT:
            yield Absence("CPU core", why_no_cpu_core(status, manifest))
    elif not gpu_reason:
        yield Absence("dump", why_no_cpu_core(status, manifest))


def _why_no_gpu_dump(manifest: Manifest, log_end: str) -> str | None:
    """Find the reason in the rank's output. The result is None if nothing there says that a dump was due."""
    if "coredump is not supported with late attach" in log_end:
        return "CUDA writes none once cuda-gdb has been attached."
    if "coredump is not supported" in log_end:
        return f"CUDA writes none beside {manifest.tool}. Run again with --tool none."
    if "Starting GPU coredump" in log_end:
        return "the driver began one, and did not write it. Check the space and the quota of the run folder."
    if _GPU_EXCEPTION.search(log_end):
        return "the driver wrote none, though the output tells of a GPU exception. Was another CUDA tool active?"
    return None


def why_no_cpu_core(status: RankStatus, manifest: Manifest) -> str:
    """Find the reason in how the rank ended, and in what it noted of the node's settings."""
    exit_status = status.program_exit or 0
    signal_number = exit_status - _KILLED_BY_SIGNAL
    if signal_number == signal.SIGKILL:
        return "SIGKILL leaves none. It is most often the sign of too little memory."
    if signal_number not in _DUMPING_SIGNALS:
        return (
            f"it ended with exit status {exit_status}, and did not crash. For a Python exception or MPI_Abort, "
            "use --on-exception wait."
        )
    if not manifest.cpu_core:
        obstacle = "--no-cpu-core was given."
    elif status.core is None:
        obstacle = "the job was killed before the core could be collected."
    else:
        obstacle = _obstacle_on_the_node(status, status.core)
    return f"the host crashed with {signal.Signals(signal_number).name}, but {obstacle}"


def _obstacle_on_the_node(status: RankStatus, facts: CoreFacts) -> str:
    """Name the setting of the node that kept a core from the run folder."""
    if facts.pattern.startswith("|"):
        handler_command = facts.pattern.removeprefix("|").split()
        handler = handler_command[0] if handler_command else "a program"
        remedy = f"Run `coredumpctl gdb {facts.pid or status.pid}` there" if "systemd" in handler else "Ask the centre"
        return f"kernel.core_pattern on {status.host} hands cores to {handler}. {remedy}, or use --on-exception wait."
    if facts.limit == "0":
        return (
            f"the hard limit of `ulimit -c` on {status.host} is 0. Slurm passes on your shell's, so raise it "
            "there if you may; or use --on-exception wait."
        )
    return (
        f"no core is found by kernel.core_pattern on {status.host}, which is '{facts.pattern}'. Look there, "
        "and at the space that is left; or use --on-exception wait."
    )
