"""The tables of blame and of the critical path, which the other tests see only as sums."""

import numpy as np
import pytest

from mpiprof.analysis.delay.delay_costs import BlamedPieces
from mpiprof.analysis.pipeline import analyse
from mpiprof.analysis.timeline.activities import Kind
from mpiprof.columnar import parallel
from mpiprof.trace.joining import merge_rank_traces
from tests.simulation import patterns
from tests.simulation.cases import Case


def test_a_piece_that_is_not_blamed_costs_nothing():
    blamed = BlamedPieces.of(number=np.array([2, 5, 6, 40]), cost=np.array([1.0, 2.0, 3.0, 4.0]))
    assert blamed.cost_of(np.array([0, 2, 3, 6, 39])).tolist() == [0, 1, 0, 3, 0]
    assert blamed.cost_of(np.array([7, 8])).tolist() == [0, 0]
    assert blamed.among(slice(5, 40)).cost.tolist() == [2, 3]


@pytest.mark.parametrize("pattern", [patterns.ring, patterns.ON_GPU[0]])
def test_the_critical_path_covers_the_window_once_and_holds_no_waiting(pattern, monkeypatch):
    monkeypatch.setattr(parallel, "CHUNK_ROWS", 200)
    case = Case(pattern, fault="moving", noise=1e6)
    analysed = analyse(merge_rank_traces(case.processes(), case.size)).analysed
    ranks, starts, ends = analysed.path_pieces()
    assert set(ranks) == set(range(case.size))
    assert analysed.path.time.sum() == analysed.window.last_moment - analysed.window.first_moment
    assert (starts[1:] >= starts[:-1]).all() and ends[-1] == analysed.window.last_moment
    assert (np.diff(analysed.path.segment) > 0).all()
    assert Kind.WAIT not in analysed.timeline.activities.kind[analysed.path.activity]
