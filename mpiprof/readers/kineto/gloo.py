"""Turn gloo's operations into calls and transfers.

An operator such as c10d::allreduce_ only queues a collective. One of gloo's threads runs it, under an annotation such
as gloo:all_reduce. The trace has no event for the main thread's wait, which shows only as a stretch without events that
ends when the collective does. If that stretch follows the operator at once, the two are one blocking call.
"""

import itertools
from collections import deque
from typing import NamedTuple

import numpy as np

from mpiprof.columnar.arrays import for_each_value, union
from mpiprof.columnar.table import Array
from mpiprof.readers.kineto.groups import Groups
from mpiprof.readers.kineto.rows import Category, Rows, TraceRows
from mpiprof.readers.kineto.tensors import first_input_bytes
from mpiprof.trace.events import Calls, Names, Role, Transfers

_ROLES = {"gloo:send": Role.SEND, "gloo:recv": Role.RECEIVE}
_FARTHEST_TWIN = 8  # other ranks on the host start threads at the same moment, and take some ids in between
_AT_ONCE_NS = 200_000  # Python needs no longer than this to get from the operator to its wait()
# The operators that can queue each collective, by the start of their names without underscores.
_QUEUED_BY = {
    "gloo:all_reduce": ("allreduce", "reducescatter"),  # gloo has no reduce-scatter of its own
    "gloo:sparse_all_reduce": ("allreduce",),
    "gloo:all_gather": ("allgather",),
    "gloo:all_to_all": ("alltoall",),
}
# The place of the root or peer among the arguments of an operator, after its tensors and its group.
_PEER_ARGUMENT = {"c10d::broadcast_": 2, "c10d::send": 2, "c10d::recv_": 2, "c10d::reduce_": 3}

_UNKNOWN_PEERS = "gloo's sends and receives stay unmatched. Their peers are recorded only with record_shapes=True."


class Gloo(NamedTuple):
    """One rank's events of gloo's, and warnings about them."""

    calls: Calls
    transfers: Transfers
    notes: tuple[str, ...] = ()


def read_gloo(trace: TraceRows, main_thread: int, groups: Groups, names: Names) -> Gloo:
    """Return the calls in which the main thread queues gloo's operations and waits for them."""
    annotations = trace.tables[Category.ANNOTATION]
    runs = annotations[trace.named(annotations, lambda name: name.startswith("gloo:"))]
    if len(runs) == 0:
        return Gloo(Calls.of(), Transfers.of())
    operators = trace.tables[Category.OPERATOR]
    posts = operators[trace.named(operators, lambda name: name.startswith("c10d::"))]
    post = _queueing_operators(trace, runs, posts)
    runs = runs[post >= 0]  # the others were queued before the capture began
    posts = posts[post[post >= 0]]

    operation = for_each_value(runs.name, lambda text: names.add(trace.texts[text]))
    post_name = for_each_value(posts.name, lambda text: names.add(trace.texts[text]))
    wait_start, wait_end = _waits(_quiet_stretches(trace, main_thread), posts.end, runs.end)
    is_blocking = wait_start - posts.end <= _AT_ONCE_NS
    first_calls = Calls.of(
        thread=posts.thread,
        start=posts.start,
        end=np.where(is_blocking, np.maximum(wait_end, posts.end), posts.end),
        name=np.where(is_blocking, operation, post_name),
    )
    later_calls = Calls.of(thread=main_thread, start=wait_start, end=wait_end, name=operation)[~is_blocking]

    role = names.map(lambda name: _ROLES.get(name, Role.COLLECTIVE), np.int8)[operation]
    thread = runs.thread.copy()  # messages stay on the thread that posts them
    thread[role == Role.COLLECTIVE] = _first_threads(thread[role == Role.COLLECTIVE])
    posted = np.arange(len(posts))
    done = posted.copy()
    done[~is_blocking] = len(posts) + np.arange(len(later_calls))
    transfers = Transfers.of(
        posted=posted,
        done=done,
        role=role,
        operation=operation,
        comm=for_each_value(thread, groups.of_gloo_thread),
        peer=[_peer(trace, *post) for post in zip(posts.name.tolist(), posts.described.tolist(), strict=True)],
        tag=0,
        size=[first_input_bytes(trace.descriptions[number]) for number in runs.described.tolist()],
    )
    lacks_peer = (transfers.role != Role.COLLECTIVE) & (transfers.peer < 0)
    notes = (_UNKNOWN_PEERS,) if lacks_peer.any() else ()
    return Gloo(Calls.concat([first_calls, later_calls]), transfers[~lacks_peer], notes)


def _queueing_operators(trace: TraceRows, runs: Rows, posts: Rows) -> Array:
    """Return for each of gloo's operations the operator that queued it, or -1. They start in the order of the queue."""
    post_names = [trace.texts[text].removeprefix("c10d::").replace("_", "") for text in posts.name.tolist()]
    post = np.full(len(runs), -1)
    for text in np.unique(runs.name).tolist():
        name = trace.texts[text]
        prefixes = _QUEUED_BY.get(name, (name.removeprefix("gloo:").replace("_", "").lower(),))
        queue = deque(row for row, post_name in enumerate(post_names) if post_name.startswith(prefixes))
        for run in np.flatnonzero(runs.name == text).tolist():
            if queue and posts.start[queue[0]] <= runs.start[run]:
                post[run] = queue.popleft()
    return post


def _quiet_stretches(trace: TraceRows, main_thread: int) -> tuple[Array, Array]:
    """Return the starts and ends of the stretches in which the main thread computes nothing and has no events."""
    starts = []
    ends = []
    for category in (Category.OPERATOR, Category.ANNOTATION, Category.PYTHON):
        events = trace.tables[category].spans()
        events = events[events.thread == main_thread]
        # A thread can wait inside any other event, as inside a node of the backward pass.
        computes = trace.named(events, lambda name: name.startswith("aten::"))
        starts += [events.start, events.end]
        ends += [np.where(computes, events.end, events.start), events.end]
    busy_start, busy_end = union(np.concatenate(starts), np.concatenate(ends))
    return busy_end, np.append(busy_start[1:], np.iinfo(np.int64).max)


def _waits(quiet: tuple[Array, Array], queued: Array, finished: Array) -> tuple[Array, Array]:
    """Return when the main thread began and ceased to wait for each operation. If it did not, that is for 1 ns."""
    quiet_start, quiet_end = quiet
    wait_start = finished - 1
    wait_end = finished.copy()
    previous_end = 0
    for row in np.argsort(finished, kind="stable").tolist():
        earliest = max(queued[row], previous_end)
        stretches = slice(np.searchsorted(quiet_end, earliest, "right"), np.searchsorted(quiet_start, finished[row]))
        start = np.maximum(quiet_start[stretches], earliest)
        end = np.minimum(quiet_end[stretches], finished[row])
        # The main thread can wake before gloo's thread has noted the end. So take a long stretch near the end.
        score = (end - start) - (finished[row] - end)
        if len(score) and score.max() > 0:
            wait_start[row] = start[np.argmax(score)]
            wait_end[row] = previous_end = end[np.argmax(score)]
    return wait_start, wait_end


def _first_threads(threads: Array) -> Array:
    """Replace the second thread of each group by the first. A group starts two, so their ids are neighbours."""
    ids = np.unique(threads).tolist()
    first_of: dict[int, int] = {}
    for first, second in sorted(itertools.pairwise(ids), key=lambda pair: pair[1] - pair[0]):
        if second - first <= _FARTHEST_TWIN and first not in first_of and second not in first_of:
            first_of |= {first: first, second: first}
    return for_each_value(threads, lambda thread: first_of.get(thread, thread))


def _peer(trace: TraceRows, operator: int, description: int) -> int:
    """Return an operator's root or peer as a rank of its group, or -1. It is recorded with record_shapes=True."""
    values = trace.descriptions[description].input_values
    place = _PEER_ARGUMENT.get(trace.texts[operator], len(values))
    text = str(values[place]) if place < len(values) else ""
    return int(text) if text.isdecimal() else -1
