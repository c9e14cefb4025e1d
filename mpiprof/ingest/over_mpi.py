"""Share one merge among the ranks that srun or mpirun starts.

Rank 0 merges as usual, and sends the work of `parallel.on_any_worker` to the other ranks, one item at a time.
"""

import contextlib
import os
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from mpiprof.columnar import parallel, scratch
from mpiprof.progress import notice
from mpiprof.run.placement import find_placement

_SHORTEST_NAP_S = 1e-5
_LONGEST_NAP_S = 2e-3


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
    if obstacle := _why_ranks_cannot_meet():
        if launched.rank == 0 and launched.size:
            # The others cannot learn when rank 0 is done, so they exit at once. That starts a site's WaitTime.
            hint = " If srun ends it early, add --wait=0." if variable == "SLURM_PROCID" else ""
            notice(f"Rank 0 merges without the other {launched.size - 1}, because {obstacle}.{hint}")
        yield launched.rank == 0
        return

    from mpi4py import MPI
    from mpi4py.util import pkl5

    world = pkl5.Intracomm(MPI.COMM_WORLD)  # for messages over 2 GB
    if world.Get_rank() > 0:
        _serve(world)
        yield False
        return
    farm = _Farm(world, MPI.Status())
    with contextlib.closing(farm), parallel.using(replace(parallel.current(), remote=farm.map)):
        yield True


def _why_ranks_cannot_meet() -> str | None:
    """Initialise MPI, and return what is wrong if that finds no other ranks."""
    try:
        from mpi4py import MPI

        world_size = MPI.COMM_WORLD.Get_size()
    except (ImportError, RuntimeError) as error:
        return f"mpi4py cannot load an MPI library ({str(error).splitlines()[0]})"
    if world_size == 1:
        return "each is alone in its MPI world (srun may need --mpi=pmix or --mpi=pmi2)"
    return None


class _Task(NamedTuple):
    """What rank 0 sends to another rank. None in its place ends that rank's service."""

    function: Callable[[Any], Any]
    item: Any


class _Reply(NamedTuple):
    """What the function of a task returned or raised."""

    value: Any
    error: Exception | None


class _Farm:
    """Rank 0's side: it hands tasks to the idle ranks and collects their replies.

    mpi4py.futures would not do. Its workers sleep while they send, and under MPICH a long message then moves only 8 kB
    in each nap.
    """

    def __init__(self, world: Any, status: Any) -> None:
        self._world = world
        self._status = status
        self._idle_ranks = list(range(world.Get_size() - 1, 0, -1))  # the last is used first
        self._item_of_busy_rank: dict[int, int] = {}

    def map(self, function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
        """Yield function(item) for each item, in order."""
        unsent = enumerate(items)
        replies: dict[int, _Reply] = {}  # by the numbers of their items
        next_due = 0
        while True:
            # Replies that come before their turn take memory, so with many of those the ranks stay idle.
            if len(replies) < self._world.Get_size():
                self._occupy_idle_ranks(function, unsent)
            if next_due in replies:
                reply = replies.pop(next_due)
                next_due += 1
                if reply.error:
                    raise reply.error
                yield reply.value
                scratch.release()
            elif self._item_of_busy_rank:
                number, reply = self._next_reply()
                replies[number] = reply
            else:
                return

    def _occupy_idle_ranks(self, function: Callable[[Any], Any], unsent: Iterator[tuple[int, Any]]) -> None:
        while self._idle_ranks:
            numbered_item = next(unsent, None)
            if numbered_item is None:
                return
            number, item = numbered_item
            self._world.send(_Task(function, item), self._idle_ranks[-1])
            # Only now is the rank busy: if the send fails, `close` must not wait for a reply.
            self._item_of_busy_rank[self._idle_ranks.pop()] = number

    def _next_reply(self) -> tuple[int, _Reply]:
        """Wait for any rank's reply, and return it with the number of its item."""
        _wait_for_message(self._world, self._status)
        rank = self._status.Get_source()
        reply = self._world.recv(source=rank)
        self._idle_ranks.append(rank)
        return self._item_of_busy_rank.pop(rank), reply

    def close(self) -> None:
        """Wait for the busy ranks, and then let all ranks go."""
        while self._item_of_busy_rank:
            self._next_reply()
        for rank in self._idle_ranks:
            self._world.send(None, rank)


def _serve(world: Any) -> None:
    """Carry out rank 0's tasks until it sends None."""
    while True:
        _wait_for_message(world)
        task = world.recv(source=0)
        if task is None:
            return
        try:
            reply = _Reply(task.function(task.item), None)
        except Exception as error:  # rank 0 raises it
            reply = _Reply(None, error)
        world.send(reply, 0)


def _wait_for_message(world: Any, status: Any = None) -> None:
    """Sleep until a message is there. A blocking receive would spin, on a core that rank 0's threads can use."""
    nap_s = _SHORTEST_NAP_S
    while not world.Iprobe(status=status):
        time.sleep(nap_s)
        nap_s = min(2 * nap_s, _LONGEST_NAP_S)
