"""Let the processes of an MPI job call functions on each other.

One thread of each process makes all of its MPI calls. So a process answers the others while it computes.
"""

import contextlib
import itertools
import pickle
import queue
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NamedTuple

# A blocking receive would spin, on a core that other threads can use. So the thread naps between its looks.
_SHORTEST_NAP_S = 2e-4
_LONGEST_NAP_S = 2e-2
_NAP_GROWTH = 1.4  # from 1.5 up, two processes that answer each other would keep each other's naps long
_LONGEST_NAP_WHILE_SENDING_S = 1e-3  # on some networks a long message moves only while its sender is inside MPI


class _Question(NamedTuple):
    ticket: int | None  # None if no answer is wanted
    function: Callable[..., Any]
    arguments: tuple[Any, ...]


class _Answer(NamedTuple):
    ticket: int
    value: Any
    error: BaseException | None


# A process, and the message for it. None as a message dismisses that process.
_Letter = tuple[int, _Question | _Answer | None]


class Peers:
    """This process's connection to the others. `world` is a communicator of mpi4py's pkl5, for messages over 2 GB."""

    def __init__(self, world: Any, status: Any) -> None:
        self.own_number: int = world.Get_rank()
        self.count: int = world.Get_size()
        self._world = world
        self._status = status
        self._outbox: queue.SimpleQueue[_Letter | None] = queue.SimpleQueue()
        self._dismissed = threading.Event()
        self._tickets = itertools.count()
        self._unanswered: dict[int, Future[Any]] = {}
        self._thread = threading.Thread(target=self._carry_messages, daemon=True)

    def open(self) -> None:
        """Begin to send and to answer."""
        self._thread.start()

    def close(self) -> None:
        """Send what is left, and then make no more MPI calls."""
        self._outbox.put(None)
        self._thread.join()

    def dismiss_others(self) -> None:
        """Tell all other processes that they may leave. Nothing is sent to them afterwards."""
        for peer in range(self.count):
            if peer != self.own_number:
                self._outbox.put((peer, None))

    def wait_until_dismissed(self) -> None:
        self._dismissed.wait()

    def ask(self, peer: int, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        """Have a process call a function. The function must be quick, or else return a future of its own."""
        ticket = next(self._tickets)
        future: Future[Any] = Future()
        self._unanswered[ticket] = future
        self._outbox.put((peer, _Question(ticket, function, arguments)))
        return future

    def tell(self, peer: int, function: Callable[..., Any], *arguments: Any) -> None:
        """Do as `ask` does, without an answer. This takes no lock, so a finalizer may call it."""
        self._outbox.put((peer, _Question(None, function, arguments)))

    def _carry_messages(self) -> None:
        try:
            self._send_and_receive()
        except BaseException:
            # The other processes would wait for this one for ever.
            traceback.print_exc()
            self._world.Abort(1)

    def _send_and_receive(self) -> None:
        sending: list[Any] = []
        gone: set[int] = set()
        nap_s = _SHORTEST_NAP_S
        is_open = True
        while is_open or sending:
            letters = self._letters(wait_s=min(nap_s, _LONGEST_NAP_WHILE_SENDING_S) if sending else nap_s)
            nap_s = _SHORTEST_NAP_S if letters else min(_NAP_GROWTH * nap_s, _LONGEST_NAP_S)
            is_open &= None not in letters
            for peer, message in filter(None, letters):
                if peer not in gone:
                    sending.append(self._world.isend(message, peer))
                if message is None:
                    gone.add(peer)
            while self._receive():
                nap_s = _SHORTEST_NAP_S
            sending = [request for request in sending if not request.test()[0]]

    def _letters(self, wait_s: float) -> list[_Letter | None]:
        """Empty the outbox, after waiting this long at most for its first letter."""
        letters = []
        with contextlib.suppress(queue.Empty):
            letters.append(self._outbox.get(timeout=wait_s))
            while True:
                letters.append(self._outbox.get_nowait())
        return letters

    def _receive(self) -> bool:
        """Deal with one message, and return whether there was any."""
        arrived = self._world.improbe(status=self._status)
        if arrived is None:  # a probe that finds nothing lets MPI fetch what has come, for the next probe to find
            arrived = self._world.improbe(status=self._status)
        if arrived is None:
            return False
        sender = self._status.Get_source()
        message = arrived.recv()
        if message is None:
            self._dismissed.set()
        elif isinstance(message, _Question):
            self._answer(sender, message)
        elif message.error:
            self._unanswered.pop(message.ticket).set_exception(message.error)
        else:
            self._unanswered.pop(message.ticket).set_result(message.value)
        return True

    def _answer(self, sender: int, question: _Question) -> None:
        ticket, function, arguments = question
        if ticket is None:
            function(*arguments)
            return
        try:
            value = function(*arguments)
        except Exception as error:
            self._outbox.put((sender, _failure(ticket, error)))
            return
        if isinstance(value, Future):
            value.add_done_callback(lambda done: self._outbox.put((sender, _outcome(ticket, done))))
        else:
            self._outbox.put((sender, _Answer(ticket, value, None)))


def _outcome(ticket: int, done: Future[Any]) -> _Answer:
    error = done.exception()
    return _failure(ticket, error) if error else _Answer(ticket, done.result(), None)


def _failure(ticket: int, error: BaseException) -> _Answer:
    """Return the answer that makes the asking process raise an error. The traceback goes along as a note."""
    error.add_note("".join(["In another process:\n", *traceback.format_tb(error.__traceback__)]))
    try:
        pickle.loads(pickle.dumps(error))
    except Exception:
        error = RuntimeError("".join(traceback.format_exception(error)))
    return _Answer(ticket, None, error)
