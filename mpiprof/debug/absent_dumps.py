"""Why a rank that failed has left no dump."""

import re
import signal

from mpiprof.run.folder import RankStatus
from mpiprof.run.manifest import Manifest

_DUMPING = {signal.Signals[f"SIG{name}"] for name in ("QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "SEGV", "XCPU")}


def why_no_gpu_dump(manifest: Manifest, log: str) -> str | None:
    """From the end of the rank's output. None: nothing says that there should be one."""
    if "coredump is not supported with late attach" in log:
        return "CUDA writes none once cuda-gdb has been attached"
    if "coredump is not supported" in log:
        return f"CUDA writes none beside {manifest.tool}. Run again with --tool none"
    if "Starting GPU coredump" in log:
        return "the driver began one, and did not write it. Check the space and the quota of the run folder"
    if re.search(r"illegal (memory access|address|instruction)|misaligned address|device-side assert", log):
        return "the driver wrote none, though the output tells of a GPU exception. Was another CUDA tool active?"
    return None


def why_no_cpu_core(status: RankStatus, manifest: Manifest) -> str:
    code, facts = status.program_exit or 0, status.core
    if code - 128 not in _DUMPING:
        if code == 128 + signal.SIGKILL:
            return "SIGKILL leaves none. It is most often the sign of too little memory"
        return (
            f"it ended with exit status {code}, and did not crash. For a Python exception or MPI_Abort, "
            "use --on-exception wait"
        )
    crash = f"the host crashed with {signal.Signals(code - 128).name}, but"
    if not manifest.cpu_core:
        return f"{crash} --no-cpu-core was given"
    if facts is None:
        return f"{crash} the job was killed before the core could be collected"
    if facts.pattern.startswith("|"):
        handler = facts.pattern[1:].split()[0] if facts.pattern[1:].strip() else "a program"
        fetch = f"Run `coredumpctl gdb {facts.pid or status.pid}` there" if "systemd" in handler else "Ask the centre"
        handed = f"kernel.core_pattern on {status.host} hands cores to {handler}"
        return f"{crash} {handed}. {fetch}, or use --on-exception wait"
    if facts.limit == "0":
        return (
            f"{crash} the hard limit of `ulimit -c` on {status.host} is 0. Slurm passes on your shell's, so raise it "
            "there if you may; or use --on-exception wait"
        )
    return (
        f"{crash} no core is found by kernel.core_pattern on {status.host}, which is '{facts.pattern}'. Look there, "
        "and at the space that is left; or use --on-exception wait"
    )
