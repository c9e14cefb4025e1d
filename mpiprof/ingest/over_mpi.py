"""Share one merge among the ranks that srun or mpirun starts.

Rank 0 runs the merge as usual. The other ranks hold the events, and do the work of `parallel.on_workers`.
"""

import contextlib
import os
import signal
import threading
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from mpiprof.columnar import parallel
from mpiprof.progress import notice
from mpiprof.run.cpus import allowed_core_numbers
from mpiprof.run.placement import find_placement


def is_launched_directly(variable: str) -> bool:
    """Return whether the launcher started this very process, which is so if our parent lacks the rank's variable.

    Otherwise a shell or a script is the rank. Then the other ranks may never call mpiprof, and MPI_Init would wait for
    ever.
    """
    if "SLURM_PTY_PORT" in os.environ:  # an interactive shell from `srun --pty`
        return False
    parent = Path(f"/proc/{os.getppid()}")
    with contextlib.suppress(OSError):
        # Under srun, the daemons of Hydra and PRRTE have Slurm's variables, but not those that they set for ranks.
        return f"\0{variable}=".encode() not in b"\0" + (parent / "environ").read_bytes()
    return parent.exists()  # its environment is unreadable, so it is another user's process, as slurmstepd is


@contextlib.contextmanager
def shared_over_ranks(wanted: bool | None) -> Iterator[bool]:
    """Give True on the one process that is to merge. The others serve that process, and get False when it is done.

    `wanted` is True for --mpi and False for --no-mpi. With None, the merge is shared if that is safe.
    """
    launched = find_placement(os.environ)
    variable = launched.rank_variable
    has_mpi_ranks = not launched.is_alone and launched.launcher != "torchrun"
    if wanted is False or variable is None or not has_mpi_ranks or not (wanted or is_launched_directly(variable)):
        yield True
        return
    # A launcher passes Ctrl-C to all ranks. One that left at once would keep the others waiting for ever.
    interrupted = threading.Event()
    usual_handler = signal.signal(signal.SIGINT, lambda *_: interrupted.set())

    def allow_ctrl_c() -> None:
        signal.signal(signal.SIGINT, usual_handler)
        if interrupted.is_set():
            raise KeyboardInterrupt

    if obstacle := _why_ranks_cannot_meet():
        allow_ctrl_c()
        if launched.rank == 0 and launched.size:
            # The others cannot learn when rank 0 is done, so they exit at once. That starts a site's WaitTime.
            hint = " If srun ends it early, add --wait=0." if variable == "SLURM_PROCID" else ""
            notice(f"Rank 0 merges without the other {launched.size - 1}, because {obstacle}.{hint}")
        yield launched.rank == 0
        return

    from mpi4py import MPI
    from mpi4py.util import pkl5

    from mpiprof.columnar.remote_workers import RemoteWorkers, serve
    from mpiprof.columnar.shared import holdings
    from mpiprof.columnar.shared.peers import Peers

    peers = Peers(pkl5.Intracomm(MPI.COMM_WORLD), MPI.Status())
    sharers = _ranks_on_our_cores(MPI.COMM_WORLD.Split_type(MPI.COMM_TYPE_SHARED))
    if peers.own_number != holdings.LEADER:
        serve(peers, max(parallel.current().threads // sharers, 1), interrupted)
        yield False
        return
    with (
        holdings.connected(peers),
        contextlib.closing(RemoteWorkers(peers)) as remote,
        parallel.using(replace(parallel.current(), remote=remote)),
    ):
        allow_ctrl_c()
        yield True


def _ranks_on_our_cores(node: Any) -> int:
    """Count the ranks that may run on any of this rank's cores. `node` is a communicator of the ranks on this host."""
    own_cores = allowed_core_numbers()
    return sum(bool(cores & own_cores) for cores in node.allgather(own_cores))


def _why_ranks_cannot_meet() -> str | None:
    """Initialise MPI, and return what is wrong if that finds no other ranks."""
    try:
        from mpi4py import MPI

        world_size = MPI.COMM_WORLD.Get_size()
    except (ImportError, RuntimeError) as error:
        return f"mpi4py cannot load an MPI library ({str(error).splitlines()[0]})"
    if world_size == 1:
        return "each is alone in its MPI world (srun may need --mpi=pmix or --mpi=pmi2)"
    if MPI.Query_thread() < MPI.THREAD_SERIALIZED:
        return "this MPI library allows no calls from a second thread"
    return None
