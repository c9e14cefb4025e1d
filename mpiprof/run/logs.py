"""Read the end of a job's logs, and find known faults of other tools in them."""

import re
from pathlib import Path

_SEARCHED_BYTES = 1 << 16
_UNLOADED_LIBRARY = re.compile(r"error while loading shared libraries: (\S+?):")
# What Slurm prints when a line of PMI's first protocol is longer than its 1,024 bytes.
_PMI_LINE_TOO_LONG = re.compile(r"mpi/pmi2: (invalid client request|value not properly terminated)")


def tail(path: Path, size: int) -> str:
    """Return the last `size` bytes of a file as text, or nothing if the file cannot be read."""
    try:
        with path.open("rb") as file:
            file.seek(max(path.stat().st_size - size, 0))
            return file.read().decode(errors="replace")
    except OSError:
        return ""


def unloaded_library(log: Path) -> str | None:
    """Return the library for want of which a program could not start, if the log names one."""
    found = _UNLOADED_LIBRARY.search(tail(log, _SEARCHED_BYTES))
    return Path(found[1]).name if found else None


def why_mpi_could_not_start(job_log: Path) -> str | None:
    """Explain a failure of MPI_Init that is not the program's fault, if the job's log shows one."""
    if not _PMI_LINE_TOO_LONG.search(tail(job_log, _SEARCHED_BYTES)):
        return None
    return (
        "Slurm's pmi2 plug-in could not read a line from MPI_Init. MPICH over UCX sends too long a line by chance, and "
        'more often under a profiler. Run again, or set launcher = "mpirun" in site.toml.'
    )
