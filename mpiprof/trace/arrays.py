"""Sorting and searching, by which the readers and the analysis avoid loops over rows."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mpiprof.trace.table import Array


def pick(values: Array, index: Array, default: Any = -1) -> Array:
    """values[index], with the default where the index is negative."""
    if len(values) == 0:
        return np.full(len(index), default, values.dtype)
    return np.where(index >= 0, values[index], default)


def find(keys: Array, wanted: Array) -> Array:
    """Where each wanted value stands in the unsorted keys, or -1."""
    if len(keys) == 0:
        return np.full(len(wanted), -1)
    order = np.argsort(keys, kind="stable")
    at = order[np.minimum(np.searchsorted(keys[order], wanted), len(keys) - 1)]
    return np.where(keys[at] == wanted, at, -1)


def group_ids(*columns: Array) -> Array:
    """Numbers from 0 that are equal where all columns are, and ordered as the columns are."""
    if len(columns[0]) == 0:
        return np.zeros(0, np.int64)
    packed, room = np.zeros(len(columns[0]), np.int64), 1
    for values in columns:
        low = int(values.min())
        width = int(values.max()) - low + 1
        if width * room >= 1 << 62:
            packed, values, low = _dense(packed, room), np.unique(values, return_inverse=True)[1], 0
            room, width = int(packed.max()) + 1, int(values.max()) + 1
        packed, room = packed * width + (values.astype(np.int64) - low), room * width
    return _dense(packed, room)


def _dense(values: Array, room: int) -> Array:
    if room > 4 * len(values):
        return np.unique(values, return_inverse=True)[1]
    used = np.zeros(room, bool)
    used[values] = True
    return (np.cumsum(used) - 1)[values]


def group_count(groups: Array) -> int:
    return int(groups.max()) + 1 if len(groups) else 0


def run_starts(*columns: Array) -> Array:
    """True where a row differs from the one before."""
    starts = np.zeros(len(columns[0]), bool)
    starts[:1] = True
    for values in columns:
        starts[1:] |= values[1:] != values[:-1]
    return starts


def ordinals(groups: Array, weights: Array | None = None) -> Array:
    """For each row, how many earlier rows are in its group, or the sum of their weights."""
    order = np.argsort(groups, kind="stable")
    counted = np.ones(len(groups), np.int64) if weights is None else weights[order].astype(np.int64)
    before = np.cumsum(counted) - counted
    result = np.empty(len(groups), np.int64)
    result[order] = before - np.maximum.accumulate(np.where(run_starts(groups[order]), before, 0))
    return result


def group_sum(groups: Array, values: Array, count: int) -> Array:
    return np.bincount(groups, values, count).astype(float)


def group_max(groups: Array, values: Array, count: int, empty: float = -1) -> Array:
    result = np.full(count, empty, values.dtype)
    np.maximum.at(result, groups, values)
    return result


def group_min(groups: Array, values: Array, count: int, empty: float) -> Array:
    result = np.full(count, empty, values.dtype)
    np.minimum.at(result, groups, values)
    return result


def group_argmax(groups: Array, values: Array, count: int) -> Array:
    """The row that holds each group's largest value, or -1 for an empty group."""
    if len(values) == 0:
        return np.full(count, -1)
    rows = np.flatnonzero(values == group_max(groups, values, count, values.min())[groups])
    return group_max(groups[rows], rows, count)


def group_median(groups: Array, values: Array, count: int) -> Array:
    ordered, sizes = values[np.lexsort((values, groups))], np.bincount(groups, minlength=count)
    middles = (np.where(sizes > 0, np.cumsum(sizes) - sizes + at, -1) for at in ((sizes - 1) // 2, sizes // 2))
    return sum((pick(ordered, middle, 0) for middle in middles), np.zeros(count)) / 2


def latest_before(keys: Array, times: Array, wanted_keys: Array, wanted_times: Array) -> Array:
    """For each wanted (key, time), the row with that key and the latest time not after it, or -1."""
    both = group_ids(np.concatenate([keys, wanted_keys]), np.concatenate([times, wanted_times]))
    order = np.argsort(both[: len(keys)], kind="stable")
    row = pick(order, np.searchsorted(both[order], both[len(keys) :], side="right") - 1)
    return np.where((row >= 0) & (pick(keys, row) == wanted_keys), row, -1)


def expand(counts: Array) -> tuple[Array, Array]:
    """Each row repeated by its count: the row, and which of its repeats this is."""
    rows = np.repeat(np.arange(len(counts)), counts)
    return rows, np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]


def union(starts: Array, ends: Array) -> tuple[Array, Array]:
    """The same time as sorted intervals that do not touch."""
    order = np.argsort(starts, kind="stable")
    starts, reach = starts[order], np.maximum.accumulate(ends[order])
    first = np.ones(len(starts), bool)
    first[1:] = starts[1:] > reach[:-1]
    return starts[first], reach[np.roll(first, -1)]


def containing(starts: Array, ends: Array, times: Array) -> Array:
    """For each time, which of the sorted, disjoint intervals holds it, or -1."""
    at = np.searchsorted(starts, times, side="right") - 1
    return np.where((at >= 0) & (times < pick(ends, at)), at, -1)


def covered(starts: Array, ends: Array, lows: Array, highs: Array) -> Array:
    """How much of each span from low to high the sorted, disjoint intervals cover."""
    before = np.cumsum(ends - starts) - (ends - starts)

    def up_to(times: Array) -> Array:
        at = np.searchsorted(starts, times, side="right") - 1
        return pick(before, at, 0) + np.where(at >= 0, np.minimum(times, pick(ends, at)) - pick(starts, at), 0)

    return up_to(highs) - up_to(lows)


def for_each_value(values: Array, function: Callable[[int], Any], dtype: type = np.int32) -> Array:
    """function(value) for every row, called once for each distinct value."""
    groups = group_ids(values)
    distinct = np.zeros(group_count(groups), values.dtype)
    distinct[groups] = values
    return np.array([function(value) for value in distinct.tolist()], dtype)[groups]
