"""Share one merge among the ranks that srun or mpirun starts."""

import contextlib
import os
from collections.abc import Iterator
from concurrent.futures import Executor
from pathlib import Path
from typing import cast

from mpiprof.run.rank_variables import RANK_AND_SIZE
from mpiprof.trace import parallel
from mpiprof.workflows.progress import notice

_NOT_MPI = ("RANK",)  # torchrun's


def launched_rank() -> tuple[str, int, int | None] | None:
    """The launcher's variable, this process's rank and the number of ranks, if there may be others."""
    for rank, size in RANK_AND_SIZE.items():
        number, count = os.environ.get(rank, ""), os.environ.get(size or "SLURM_STEP_NUM_TASKS", "")
        if rank in _NOT_MPI or not number.isdecimal():
            continue
        if size is None and not count.isdecimal():
            return rank, int(number), None
        # A batch script has SLURM_PROCID too, but is no step.
        return (rank, int(number), int(count)) if count.isdecimal() and int(count) > 1 else None
    return None


def is_launched_directly(variable: str) -> bool:
    """Else a shell or a script is the rank. Then the others may never call us, and MPI_Init would wait for ever."""
    if "SLURM_PTY_PORT" in os.environ:
        return False
    parent = Path(f"/proc/{os.getppid()}")
    with contextlib.suppress(OSError):
        # Under srun, Hydra's and PRRTE's daemons have Slurm's variables, but not their own.
        return f"\0{variable}=".encode() not in b"\0" + (parent / "environ").read_bytes()
    return parent.exists()  # then it is another user's, as slurmstepd is


@contextlib.contextmanager
def shared_over_ranks(wanted: bool | None) -> Iterator[bool]:
    """Gives True on the one process that is to merge. The others serve it, and get False when it is done."""
    launched = launched_rank()
    if wanted is False or launched is None or not (wanted or is_launched_directly(launched[0])):
        yield True
        return
    _, rank, size = launched
    try:
        from mpi4py import MPI
        from mpi4py.futures import MPICommExecutor

        ranks = MPI.COMM_WORLD.Get_size()
        trouble = "each is alone in its MPI world (srun may need --mpi=pmix or --mpi=pmi2)"
    except (ImportError, RuntimeError) as error:
        ranks, trouble = 1, f"mpi4py cannot load an MPI library ({str(error).splitlines()[0]})"
    if ranks == 1:
        if rank == 0 and size:
            notice(f"Rank 0 merges without the other {size - 1}, because {trouble}.")
        yield rank == 0
        return
    with MPICommExecutor(use_pkl5=True) as executor:
        if executor is None:
            yield False
            return
        with parallel.using(parallel.Workers(parallel.current().threads, cast(Executor, executor), ranks - 1)):
            yield True
