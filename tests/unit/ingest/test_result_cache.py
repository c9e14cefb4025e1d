"""A merge that takes its analysis from the cache gives what the first merge gave, and never an outdated answer."""

import json
from unittest import mock

import pytest

import mpiprof as api
from mpiprof.analysis import pipeline
from mpiprof.columnar import compiled
from mpiprof.ingest import result_cache
from mpiprof.results.result import merged_run_of


@pytest.fixture
def analyse(monkeypatch, tmp_path):
    """The analysis, which counts its calls. Every run is large enough for the cache."""
    monkeypatch.setenv("MPIPROF_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(result_cache, "LEAST_EVENTS", 0)
    monkeypatch.setattr(compiled, "expect_long_loops", lambda: None)
    monkeypatch.setattr(pipeline, "analyse", mock.Mock(wraps=pipeline.analyse))
    return pipeline.analyse


@pytest.mark.parametrize("name", ["cpu-sampled", "cpu-two-hosts", "gpu-host", "kineto-loader", "train-gc"])
def test_the_second_merge_is_the_same_without_an_analysis(analyse, recording, name):
    folder = recording(name)
    first = api.merge(folder)
    second = api.merge(folder)
    assert analyse.call_count == 1
    assert merged_run_of(second).timeline == merged_run_of(first).timeline
    assert json.dumps(second.to_dict()) == json.dumps(first.to_dict())


def test_an_export_still_gets_its_tables(analyse, recording, tmp_path):
    folder = recording("cpu-ring")
    api.export(api.merge(folder), perfetto=tmp_path / "first.pftrace")
    second = api.merge(folder)
    api.export(second, perfetto=tmp_path / "second.pftrace", html=tmp_path / "page.html")
    assert analyse.call_count == 2
    assert (tmp_path / "second.pftrace").read_bytes() == (tmp_path / "first.pftrace").read_bytes()


def test_another_question_or_other_events_are_analysed_anew(analyse, recording):
    folder = recording("cpu-ring")
    whole = api.merge(folder).to_dict()
    assert api.merge(folder, to_s=whole["elapsed_s"] / 2).to_dict()["elapsed_s"] < whole["elapsed_s"]
    api.merge(folder, cache=False)
    assert analyse.call_count == 3

    sorted(folder.iterdir())[1].unlink()
    assert len(api.merge(folder).per_rank) == len(whole["per_rank"]) - 1


def test_a_damaged_entry_or_other_code_is_passed_over(analyse, recording, tmp_path, monkeypatch):
    folder = recording("cpu-ring")
    first = api.merge(folder).to_dict()
    (entry,) = (tmp_path / "cache").glob("*.result")
    entry.write_bytes(entry.read_bytes().replace(b"MPI_", b"XYZ_"))
    assert api.merge(folder).to_dict() == first
    monkeypatch.setattr(result_cache, "code_version", lambda _: "newer")
    api.merge(folder)
    assert analyse.call_count == 3
