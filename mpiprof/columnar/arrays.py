"""Look-ups, groups and intervals on whole arrays, by which the readers and the analysis avoid loops over rows.

A negative index means "none" throughout. A `groups` array gives each row the number of its group, from 0, and `count`
is the number of groups. A constant column is one that takes no memory: see `table.constant`.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mpiprof.columnar.compiled import for_rows, is_long
from mpiprof.columnar.shared.spread_array import SpreadArray
from mpiprof.columnar.table import Array, has_one_value, is_constant, repeated

_FEW_KEYS = 256  # a binary search of this many stays in the processor's cache
_SAMPLE_ROWS = 8 * _FEW_KEYS  # enough to tell whether a column has few distinct values
_RADIX_SORT_RANGE = 1 << 16
_PACKED_LIMIT = 1 << 62  # packed keys stay below this, and so fit in 64 bits
_MOST_TABLE_ENTRIES_PER_ROW = 4  # a look-up table that is no longer than this beats a sort


# Look-ups and searches


def pick(values: Array, index: Array, default: Any = -1) -> Array:
    """Return values[index], with the default where the index is negative."""
    if len(values) == 0:
        return np.full(len(index), default, values.dtype)
    least_index = index.min(initial=0)
    if least_index == 0:
        return take(values, index)
    if isinstance(values, SpreadArray):  # the last row, which a negative index selects, may be far away
        picked = np.full(len(index), default, values.dtype)
        picked[index >= 0] = values.take(index[index >= 0])
        return picked
    # A negative index may select any value, as that is replaced. But it must not be out of bounds.
    picked = take(values, index if least_index >= -len(values) else np.maximum(index, 0))
    return np.where(index >= 0, picked, default)


def take(values: Array, index: Array) -> Array:
    """Return values[index]. This is quicker than NumPy's indexing for 32-bit indices and for a constant column."""
    return np.full(index.shape, values[0]) if is_constant(values) else values.take(index)


def shifted(rows: Array, by: int, least: int = 0) -> Array:
    """Add an offset to the row numbers from `least` up. So by default -1 stays as it is."""
    if by == 0 or (is_constant(rows) and rows[0] < least):
        return rows
    if isinstance(rows, SpreadArray):
        return rows.shifted(by, least)
    if rows.min(initial=least) == least:
        return rows + by
    return np.where(rows < least, rows, rows + by)


def is_sorted(values: Array) -> bool:
    return bool((values[1:] >= values[:-1]).all())


def stable_order(values: Array) -> Array:
    """Return the rows in the order of their integer values. Equal values keep their order."""
    if is_sorted(values):
        return np.arange(len(values))
    lowest = int(values.min())
    if int(values.max()) - lowest < _RADIX_SORT_RANGE:
        values = (values - lowest).astype(np.uint16)  # NumPy sorts 16-bit numbers by radix, which is quicker
    return np.argsort(values, kind="stable")


def count_up_to(keys: Array, wanted: Array) -> Array:
    """Return, for each wanted integer, how many of the sorted keys are not above it.

    This is quickest if the wanted integers are nearly sorted too.
    """
    if len(keys) < _FEW_KEYS or not is_long(len(wanted)) or isinstance(keys, SpreadArray):
        return np.searchsorted(keys, wanted, side="right")
    return for_rows(_gallop, len(wanted))(_as_loop_argument(keys), _as_loop_argument(wanted))


def _as_loop_argument(values: Array) -> Array:
    """Convert to the one type of array that a loop is compiled for, since numba compiles again for each other type."""
    return np.require(values, np.int64, ["C", "W"])


def _gallop(keys: Array, wanted: Array) -> Array:
    """Do the work of `count_up_to`. Each search begins at the answer before it, and takes steps that double."""
    counts = np.empty(len(wanted), np.int64)
    high = 0
    for row in range(len(wanted)):
        value = wanted[row]
        low = high
        step = 1
        # Move forwards or backwards until the answer lies from low to high.
        while high < len(keys) and keys[high] <= value:
            low = high + 1
            high = min(high + step, len(keys))
            step *= 2
        while low > 0 and keys[low - 1] > value:
            high = low - 1
            low = max(low - step, 0)
            step *= 2
        while low < high:
            middle = (low + high) // 2
            if keys[middle] <= value:
                low = middle + 1
            else:
                high = middle
        counts[row] = high
    return counts


def rows_in(values: Array, wanted: slice) -> slice:
    """Return the rows whose sorted values are at least `wanted.start` and below `wanted.stop`."""
    bounds = np.array([wanted.start, wanted.stop], values.dtype)  # with another type, NumPy converts the whole column
    return slice(*np.searchsorted(values, bounds).tolist())


def distinct(values: Array) -> Array:
    """Return the distinct values in order, like np.unique. This is quicker for times in a few sorted runs."""
    # Narrower columns hold names or threads, in no order.
    ordered = np.sort(values, kind="stable" if values.itemsize == 8 else "quicksort")
    return ordered[run_starts(ordered)]


def find(keys: Array, wanted: Array) -> Array:
    """Return the first row of the keys that holds each wanted value, or -1. The keys need not be sorted."""
    if len(keys) == 0:
        return np.full(len(wanted), -1)
    order = np.argsort(keys, kind="stable")
    row = order[np.minimum(np.searchsorted(keys[order], wanted), len(keys) - 1)]
    return np.where(keys[row] == wanted, row, -1)


def nearest(times: Array, wanted: Array) -> Array:
    """Return for each wanted time the row of the nearest among some sorted times, of which there is at least one."""
    after = np.minimum(np.searchsorted(times, wanted), len(times) - 1)
    before = np.maximum(after - 1, 0)
    return np.where(wanted - times[before] <= times[after] - wanted, before, after)


def latest_before(keys: Array, times: Array, wanted_keys: Array, wanted_times: Array) -> Array:
    """Return, for each wanted key and time, the row with that key and the latest time not after it, or -1."""
    if len(keys) == 0 or len(wanted_keys) == 0:
        return np.full(len(wanted_keys), -1)
    # The rows and the wanted pairs are packed together, so that their packed keys can be compared.
    packed, _ = _pack([np.concatenate([keys, wanted_keys]), np.concatenate([times, wanted_times])])
    order = stable_order(packed[: len(keys)])
    row = pick(order, count_up_to(packed.take(order), packed[len(keys) :]) - 1)
    return np.where(take(keys, row) == wanted_keys, row, -1)


# Groups


def group_ids(*columns: Array) -> Array:
    """Number the distinct rows of some integer columns from 0, in sorted order, and return each row's number."""
    if len(columns[0]) == 0:
        return np.zeros(0, np.int64)
    return _without_gaps(*_pack(columns))


def _pack(columns: Sequence[Array]) -> tuple[Array, int]:
    """Combine integer columns into one that sorts as they do, the way that digits make up a number.

    Return that column, and a limit that all its values are below.
    """
    packed = np.zeros(len(columns[0]), np.int64)
    limit = 1
    for values in columns:
        if is_constant(values):
            continue
        lowest = int(values.min())
        width = int(values.max()) - lowest + 1
        if width == 1:
            continue
        # To avoid an overflow, close the gaps in what is packed so far, and if need be in the new column too.
        if width * limit >= _PACKED_LIMIT:
            packed = _without_gaps(packed, limit)
            limit = group_count(packed)
        if width * limit >= _PACKED_LIMIT:
            values = _without_gaps(values, _PACKED_LIMIT)
            lowest = 0
            width = group_count(values)
        if limit > 1:
            packed *= width
        packed += values
        if lowest:
            packed -= lowest
        limit *= width
    return packed, limit


def _without_gaps(values: Array, limit: int) -> Array:
    """Replace each value by its place among the distinct values, by the quickest method that applies.

    A small `limit` promises that all values are from 0 to below it.
    """
    if limit <= _MOST_TABLE_ENTRIES_PER_ROW * len(values):
        is_used = np.zeros(limit, bool)
        is_used[values] = True
        return values if is_used.all() else (np.cumsum(is_used) - 1).take(values)
    if is_sorted(values):
        return np.cumsum(run_starts(values)) - 1
    # Evenly spaced rows alone can fall in step with a loop, and miss most of its values.
    sample = distinct(np.append(values[:_FEW_KEYS], values[:: len(values) // _SAMPLE_ROWS + 1]))
    if len(sample) < _FEW_KEYS:  # as in a column of handles
        places = np.minimum(np.searchsorted(sample, values), len(sample) - 1)
        missed = values[sample.take(places) != values]
        return np.searchsorted(distinct(np.append(sample, missed)), values) if len(missed) else places
    order = np.argsort(values, kind="stable")
    places = np.empty(len(values), np.int64)
    places[order] = np.cumsum(run_starts(values.take(order))) - 1
    return places


def group_count(groups: Array) -> int:
    return int(groups.max()) + 1 if len(groups) else 0


def run_starts(*columns: Array) -> Array:
    """Return, for each row, whether it begins a run of rows that are equal in all the columns."""
    starts = np.zeros(len(columns[0]), bool)
    starts[:1] = True
    for values in columns:
        starts[1:] |= values[1:] != values[:-1]
    return starts


def ordinals(groups: Array, counts: Array | None = None) -> Array:
    """Return, for each row, how many earlier rows are in its group. If given, `counts` says what each row adds."""
    if counts is None:
        counts = np.ones(len(groups), bool)
    if is_long(len(groups)):
        count_off = for_rows(_count_off, len(groups))
        return count_off(_as_loop_argument(groups), _as_loop_argument(counts), group_count(groups))
    order = stable_order(groups)
    counted = counts[order].astype(np.int64)
    before_row = np.cumsum(counted) - counted
    before_group = np.maximum.accumulate(np.where(run_starts(groups[order]), before_row, 0))
    result = np.empty(len(groups), np.int64)
    result[order] = before_row - before_group
    return result


def _count_off(groups: Array, counts: Array, count: int) -> Array:
    """Do the work of `ordinals` in one pass, without a sort."""
    result = np.empty(len(groups), np.int64)
    so_far = np.zeros(count, np.int64)
    for row in range(len(groups)):
        result[row] = so_far[groups[row]]
        so_far[groups[row]] += counts[row]
    return result


def group_sum(groups: Array, values: Array, count: int) -> Array:
    """Return the sum of each group's values, as floats."""
    return np.bincount(groups, values, count).astype(float, copy=False)


def group_max(groups: Array, values: Array, count: int, empty: float = -1) -> Array:
    """Return each group's largest value, but at least `empty`, which is what a group without rows gets."""
    result = np.full(count, empty, values.dtype)
    np.maximum.at(result, groups, values)
    return result


def group_min(groups: Array, values: Array, count: int, empty: float) -> Array:
    """Return each group's least value, but at most `empty`, which is what a group without rows gets."""
    result = np.full(count, empty, values.dtype)
    np.minimum.at(result, groups, values)
    return result


def group_argmax(groups: Array, values: Array, count: int) -> Array:
    """Return the last row that holds each group's largest value, or -1 for a group without rows."""
    if len(values) == 0:
        return np.full(count, -1)
    rows = np.flatnonzero(values == group_max(groups, values, count, values.min()).take(groups))
    return group_max(groups[rows], rows, count)


def median(values: Array) -> Array:
    """Return the median along the last axis, and leave the values in another order. None may be NaN.

    np.median is several times as slow, since it selects three places at once.
    """
    middle = values.shape[-1] // 2
    values.partition(middle)
    upper = values[..., middle]
    lower = upper if values.shape[-1] % 2 else values[..., :middle].max(axis=-1)
    return (lower + upper) / 2


def group_median(groups: Array, values: Array, count: int) -> Array:
    """Return each group's median, or 0 for a group without rows."""
    by_value = np.argsort(values)
    ordered = values.take(by_value.take(stable_order(groups.take(by_value))))
    sizes = np.bincount(groups, minlength=count)
    first_rows = np.cumsum(sizes) - sizes
    lower_middle = pick(ordered, np.where(sizes > 0, first_rows + (sizes - 1) // 2, -1), 0)
    upper_middle = pick(ordered, np.where(sizes > 0, first_rows + sizes // 2, -1), 0)
    return np.add(lower_middle, upper_middle, dtype=float) / 2


def once_for_each(values: Array, function: Callable[[Array], Array]) -> Array:
    """Return function(values) for a function that maps an array element by element.

    The function is given only the distinct values, in order. The result may be read-only.
    """
    if len(values) == 0:
        return function(values)
    if has_one_value(values):
        return repeated(function(values[:1].copy()), len(values))
    groups = group_ids(values)
    distinct_values = np.zeros(group_count(groups), values.dtype)
    distinct_values[groups] = values
    return function(distinct_values).take(groups)


def for_each_value(values: Array, function: Callable[[int], Any], dtype: type = np.int32) -> Array:
    """Return function(value) for every row, as a writable array, with one call for each distinct value."""

    def map_distinct(distinct_values: Array) -> Array:
        return np.array([function(value) for value in distinct_values.tolist()], dtype)

    return np.require(once_for_each(values, map_distinct), None, "W")


# Intervals of time


def union(starts: Array, ends: Array) -> tuple[Array, Array]:
    """Merge intervals that overlap or touch, and return the starts and ends of the merged ones, in order."""
    order = stable_order(starts)
    starts = starts[order]
    latest_end = np.maximum.accumulate(ends[order])
    is_first = np.ones(len(starts), bool)
    is_first[1:] = starts[1:] > latest_end[:-1]
    return starts[is_first], latest_end[np.roll(is_first, -1)]


def containing(starts: Array, ends: Array, times: Array) -> Array:
    """Return, for each time, which of the sorted, disjoint intervals holds it, or -1."""
    if len(starts) == 0:
        return np.full(len(times), -1)
    interval = count_up_to(starts, times) - 1
    return np.where(times < ends.take(interval), interval, -1)


def covered(starts: Array, ends: Array, lows: Array, highs: Array) -> Array:
    """Return, for each stretch from a low to a high, how much of it the sorted, disjoint intervals cover."""
    if len(lows):  # keep only the intervals that can matter, since they may be few of many
        first, stop = np.searchsorted(starts, [min(lows.min(), highs.min()), max(lows.max(), highs.max())])
        relevant = slice(max(first - 1, 0), stop)
        starts = starts[relevant]
        ends = ends[relevant]
    if len(starts) == 0:
        return np.zeros(len(lows), np.int64)
    # A time inside an interval, plus this offset, is how much is covered up to that time.
    offset = np.cumsum(ends - starts) - (ends - starts) - starts

    def covered_up_to(times: Array) -> Array:
        interval = count_up_to(starts, times) - 1
        return np.where(interval >= 0, offset.take(interval) + np.minimum(times, ends.take(interval)), 0)

    return covered_up_to(highs) - covered_up_to(lows)
