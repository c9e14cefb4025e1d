"""The array helpers, against NumPy and plain Python."""

import pickle

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from mpiprof.columnar import arrays, compiled, scratch
from mpiprof.columnar.table import constant_if_uniform, is_constant
from mpiprof.trace.events import Spans

# Small values repeat, and huge ones overflow a careless packing of two columns.
small_or_huge = st.integers(-5, 5) | st.integers(-(2**62), 2**62)
integer_arrays = st.lists(small_or_huge, max_size=40).map(lambda values: np.array(values, np.int64))


@given(integer_arrays, integer_arrays)
def test_the_loops_for_long_arrays_agree_with_numpy(keys, wanted):
    keys.sort()
    assert arrays._gallop(keys, wanted).tolist() == np.searchsorted(keys, wanted, "right").tolist()
    groups = arrays.group_ids(wanted)
    assert arrays._count_off(groups, wanted > 0, len(groups)).tolist() == arrays.ordinals(groups, wanted > 0).tolist()
    assert not compiled.is_long(len(groups))


@given(integer_arrays, integer_arrays)
def test_groups_are_numbered_in_the_order_of_their_columns(first, second):
    rows = list(zip(first.tolist(), second.tolist(), strict=False))
    distinct_rows = sorted(set(rows))
    groups = arrays.group_ids(first[: len(rows)], second[: len(rows)])
    assert groups.tolist() == [distinct_rows.index(row) for row in rows]


def test_a_rare_value_among_many_gets_its_own_group():
    values = np.tile([7 << 40, 3 << 40], 5000)
    values[4321] = 5 << 40
    assert (arrays.group_ids(values) == np.unique(values, return_inverse=True)[1]).all()


def test_a_column_with_one_value_takes_no_memory_wherever_it_goes():
    spans = Spans.of(start=np.arange(9), thread=3)
    filtered = spans[spans.start % 2 == 0]
    unpickled = pickle.loads(pickle.dumps(spans))
    stacked = scratch.stacked(Spans, [spans, spans])
    for table in (filtered, unpickled, stacked):
        assert is_constant(table.thread)
        assert set(table.thread) == {3}
    assert scratch.stacked(Spans, [spans, spans.but(thread=4)]).thread.tolist() == [3] * 9 + [4] * 9


@given(st.lists(st.integers(-5, 5), min_size=3, max_size=40))
def test_medians_agree_with_numpy(numbers):
    values = np.array(numbers, float)
    matrix = values[: len(values) // 3 * 3].reshape(3, -1)
    assert arrays.median(values.copy()) == np.median(values)
    assert arrays.median(matrix.copy()).tolist() == np.median(matrix, axis=1).tolist()
    groups = np.arange(len(values)) % 3
    assert arrays.group_median(groups, values, 4).tolist() == [*(np.median(values[first::3]) for first in range(3)), 0]


def test_only_a_column_with_one_value_becomes_constant():
    assert is_constant(constant_if_uniform(np.array([4, 4, 4])))
    assert constant_if_uniform(np.array([4, 5, 4])).tolist() == [4, 5, 4]
    assert constant_if_uniform(np.zeros(0)).tolist() == []
