"""The typed results, their JSON, and what users of the Python API see of them."""

import pickle

import pytest

import mpiprof as api
from mpiprof.results.json_form import from_json, to_json
from mpiprof.results.merged_run import MergedRun
from mpiprof.results.run import Ranks
from tests.simulated_runs import named


def public_names(value):
    return {name for name in dir(value) if not name.startswith("_")}


def types_in(content):
    """Return the types of all values in some JSON, at any depth."""
    if isinstance(content, dict):
        return {dict} | types_in(list(content.values()))
    if isinstance(content, list):
        return {list}.union(*map(types_in, content))
    return {type(content)}


def test_the_public_classes_have_only_their_documented_attributes():
    result = named("solve")
    figures = {"verdict", "elapsed_s", "causes", "minor_causes", "warnings", "to_dict"}
    timeline_tables = {"operations", "per_rank", "wait_states", "regions", "kernel_times", "critical_path"}
    timeline_tables |= {"hotspots", "call_tree"}
    assert public_names(result) == figures | timeline_tables | {"gpu_findings", "kernels", "sanitizer_findings"}
    assert public_names(result.causes[0]) == set(result.to_dict()["causes"][0])
    diff_tables = {"functions", "regions", "kernels", "operations", "efficiency", "predictions"}
    assert public_names(api.diff(result, result)) == {"verdict", "warnings", "to_dict"} | diff_tables


def test_verdicts_and_patterns_pass_for_strings():
    result = named("solve")
    words = [result.verdict, result.causes[0].pattern, api.diff(result, result).verdict]
    expected = ["imbalanced", "steady", "within-noise"]
    assert words == expected
    assert list(map(str, words)) == expected
    assert repr(words) == repr(expected)


@pytest.mark.parametrize(
    ("archive", "inside"),
    [
        ("gpu-host", ""),
        ("cpu-two-hosts", ""),
        ("gpu-timelines", "metrics.sqlite"),
        ("ncu", "limits"),
        ("sanitizer", "racecheck"),
    ],
)
def test_the_json_is_plain_and_reads_back(recording, archive, inside):
    result = api.merge(recording(archive) / inside)
    content = result.to_dict()
    plain = {dict, list, str, int, float, bool, type(None)}
    assert types_in(content) <= plain
    assert types_in(api.diff(result, result).to_dict()) <= plain
    assert to_json(from_json(MergedRun, content)) == content


def test_an_optional_key_is_absent_while_it_is_empty():
    ranks = Ranks(expected=2, found=[0], missing=[1], failed=[1], unreadable=[])
    assert list(to_json(ranks)) == ["expected", "found", "missing", "failed", "unreadable"]


def test_an_error_keeps_its_cause_and_its_fix_apart():
    error = pickle.loads(pickle.dumps(api.MpiprofError("It is cut.", fix="Copy it again.")))
    assert (error.cause, error.fix, str(error)) == ("It is cut.", "Copy it again.", "It is cut. Copy it again.")
    assert str(api.MpiprofError("It is cut.")) == "It is cut."


def test_a_pickled_result_keeps_its_samples(recording, tmp_path):
    result = api.merge(recording("cpu-sampled"), cache=False)
    api.export(result, flamegraph=tmp_path / "original.json")
    api.export(pickle.loads(pickle.dumps(result)), flamegraph=tmp_path / "copy.json")
    assert (tmp_path / "copy.json").read_bytes() == (tmp_path / "original.json").read_bytes()
