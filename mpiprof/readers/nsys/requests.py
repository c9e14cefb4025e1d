"""Follow MPI's requests from the call that posts them to the call that completes them.

`posts` are the rows that start a transfer, and `request_rows` are those of MPI_START_WAIT_EVENTS. Only a request's
handle connects the two, and MPI reuses handles.
"""

import numpy as np

from mpiprof.columnar.arrays import group_ids, latest_before, pick, stable_order, take
from mpiprof.columnar.table import Array
from mpiprof.readers.nsys.columns import Columns, concat_rows, only_columns, rows_where
from mpiprof.trace import operations
from mpiprof.trace.events import Names, Role


def expand_persistent_requests(posts: Columns, request_rows: Columns, names: Names) -> Columns:
    """Replace the one `_init` row of each persistent request with a copy for every MPI_Start on its handle."""
    is_template = take(names.map(lambda name: name.endswith("_init")), posts["name"])
    if not is_template.any():
        return posts
    starts = rows_where(request_rows, names.map(lambda name: name.startswith("MPI_Start"))[request_rows["name"]])
    latest_post = latest_before(posts["requestHandle"], posts["start"], starts["requestHandle"], starts["start"])
    has_template = pick(is_template, latest_post, False)
    started = rows_where(posts, latest_post[has_template])
    started["call"] = starts["call"][has_template]
    started["start"] = starts["start"][has_template]
    return concat_rows(rows_where(posts, ~is_template), started)


def completing_calls(posts: Columns, request_rows: Columns, names: Names) -> Array:
    """Return the call that completes each post, or -1.

    A blocking call completes its own transfers. A request completes at the next wait or test on its handle, since a
    test that fails writes no row.
    """
    completes_later = take(names.map(lambda name: operations.is_local(name) and name != "MPI_Mrecv"), posts["name"])
    done = np.where(completes_later, -1, posts["call"])
    is_wait = take(names.map(lambda name: name.startswith(("MPI_Wait", "MPI_Test"))), request_rows["name"])
    waits = rows_where(only_columns(request_rows, ("requestHandle", "start", "call")), is_wait)
    pending = np.flatnonzero(completes_later & (posts["requestHandle"] != -1))
    if len(pending) == 0 or len(waits["call"]) == 0:
        return done

    pending_posts = rows_where(only_columns(posts, ("requestHandle", "start", "role")), pending)
    done[pending] = pick(waits["call"], _next_waits(pending_posts, waits))
    return done


def _next_waits(posts: Columns, waits: Columns) -> Array:
    """Return the row of the wait that completes each post, or -1."""
    post_count = len(posts["start"])
    handle = group_ids(np.concatenate([posts["requestHandle"], waits["requestHandle"]]))
    start = np.concatenate([posts["start"], waits["start"]])

    # List each handle's uses in the order of time. A wait comes after the posts that have its start.
    by_time = stable_order(start)
    uses = by_time.take(stable_order(handle.take(by_time)))
    is_wait = uses >= post_count
    wait_places = np.flatnonzero(is_wait)
    post_places = np.flatnonzero(~is_wait)
    post = uses.take(post_places)
    waits_before = post_places - np.arange(post_count)
    next_place = pick(wait_places, np.where(waits_before < len(wait_places), waits_before, -1))
    next_wait = uses.take(next_place)
    has_wait = (next_place >= 0) & (handle.take(next_wait) == handle.take(post))

    # Sends that finish at once all share one handle. Any other handle that is posted again before a wait was freed.
    last_post = uses.take(next_place - 1)
    was_freed = (start.take(last_post) > start.take(post)) & (take(posts["role"], post) != Role.SEND)
    wait_of_post = np.empty(post_count, np.int64)
    wait_of_post[post] = np.where(has_wait & ~was_freed, next_wait - post_count, -1)
    return wait_of_post
