"""Large runs: chunks, scratch files, threads and compiled loops must not show in the result, and limits hold."""

import math

import pytest

from benchmarks import generated
from mpiprof import merge
from mpiprof.analysis.analysed import analysed_trace_of
from mpiprof.columnar import compiled, parallel, processes, scratch_files
from tests.helpers.figures import figures_and_charts
from tests.simulated_runs import result_of
from tests.simulation import patterns
from tests.simulation.cases import Case


def treat_as_large(monkeypatch, chunk_rows):
    """Make a small run use many chunks, and keep its columns in scratch files."""
    monkeypatch.setattr(parallel, "CHUNK_ROWS", chunk_rows)
    monkeypatch.setattr(scratch_files, "SPILL_FROM_BYTES", 2000)
    monkeypatch.setattr(scratch_files, "BLOCK_BYTES", 1000)
    monkeypatch.setattr(scratch_files, "_MOST_RESIDENT_BYTES", 0)


def assert_same(whole, divided):
    """Check that two results agree. Sums in another order may differ by rounding."""
    assert len(analysed_trace_of(whole).trace.chunks) == 1
    assert len(analysed_trace_of(divided).trace.chunks) > 1
    for expected, actual in zip(figures_and_charts(whole), figures_and_charts(divided), strict=True):
        assert expected == actual or math.isclose(expected, actual, rel_tol=1e-9)


@pytest.mark.parametrize("pattern", patterns.ON_HOST + patterns.ON_GPU)
def test_simulated_runs_are_the_same_in_chunks_and_scratch_files(monkeypatch, pattern):
    clocks = ((0, 0), (7_000_000, 30e-6), (-20_000_000, 0))
    rank_traces = Case(pattern, size=6, per_host=2, noise=1e6, clocks=clocks).processes()
    whole = result_of(rank_traces)
    treat_as_large(monkeypatch, chunk_rows=300)
    with parallel.on_cores(3):
        assert_same(whole, result_of(rank_traces))


@pytest.mark.parametrize("name", ["cpu-groups", "cpu-every-call", "gpu-nccl-overlap", "gpu-host"])
def test_real_runs_are_the_same_in_chunks_and_scratch_files(monkeypatch, recording, name):
    whole = merge(recording(name), cache=False)
    treat_as_large(monkeypatch, chunk_rows=20)
    assert_same(whole, merge(recording(name), jobs=3, cache=False))


def test_the_late_rank_is_found_among_many_on_hosts_with_their_own_clocks(tmp_path):
    generated.generate(tmp_path, ranks=48, events=20_000)
    result = merge(tmp_path, cache=False)
    assert [(cause.ranks, cause.region) for cause in result.causes] == [([generated.late_rank(48)], "compute")]
    assert result.to_dict()["clocks"]["violations"] == 0


def test_reports_that_are_read_in_processes_give_the_same_result(tmp_path, monkeypatch):
    generated.generate(tmp_path, ranks=6, events=2000)
    (tmp_path / "r.1_pqtdir/StringIds.parquet").write_text("damaged")
    in_threads = merge(tmp_path, jobs=2, cache=False).to_dict()
    assert in_threads["ranks"]["missing"] == [1]

    monkeypatch.setattr("mpiprof.ingest.loading._MANY_REPORTS", 6)
    monkeypatch.setattr(compiled, "expect_long_loops", lambda: None)
    monkeypatch.setattr("mpiprof.readers.nsys.reader.read_export", None)  # this process cannot read any more
    processes.allow_processes()
    assert merge(tmp_path, jobs=2, cache=False).to_dict() == in_threads


def test_a_long_export_reads_like_a_short_one(tmp_path, monkeypatch):
    """In a long table, columns that have one value are taken from Parquet's statistics."""
    generated.generate(tmp_path, ranks=4, events=2000)
    short = merge(tmp_path, cache=False).to_dict()
    monkeypatch.setattr("mpiprof.readers.nsys.export._WORTH_STATISTICS", 0)
    assert merge(tmp_path, cache=False).to_dict() == short
