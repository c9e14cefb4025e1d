"""Runs that differ in more than their speed."""

import shutil

import pytest

import mpiprof as api
from tests.helpers.comparisons import altered, changed, diff_of_repeats, failed, loop, printed
from tests.simulated_runs import named


def test_without_b_the_earlier_run_is_of_the_same_job(recording, tmp_path):
    source = recording("format-1")

    def add(job, second):
        run = shutil.copytree(source, tmp_path / "runs" / f"{job}-20260101-00000{second}-abcdef")
        (run / "logs/job.status").write_text(f"started={2 * 10**9 + second}\nexit=0\n")

    add("weather", 1)
    add("stars", 2)
    unlike = api.diff(tmp_path / "runs")
    assert printed(unlike).startswith("The runs are of different jobs, weather and stars.")
    assert unlike.warnings == [unlike.to_dict()["doubt"]]
    add("weather", 3)
    like = api.diff(tmp_path / "runs").to_dict()
    assert like["a"]["name"].startswith("weather")
    assert like["doubt"] is None


def test_reports_made_by_hand_are_told_apart_by_their_ranges():
    assert "no NVTX range or kernel in common" in api.diff(named("fft"), named("solve")).to_dict()["doubt"]
    assert api.diff(named("fft"), named("fft")).to_dict()["doubt"] is None


def test_a_capture_is_not_a_faster_run():
    whole = loop([5e6] * 60)
    part = altered(loop([5e6] * 20), "timeline", began_mid_run=True)
    assert "B begins mid-run" in api.diff(whole, part).to_dict()["reason"]
    assert api.diff(part, part).verdict == "within-noise"
    assert api.diff(*(altered(run, "run", region="step") for run in (whole, part))).verdict == "faster"


def test_with_other_ranks_profiled_only_the_length_is_compared():
    some = altered(loop([2e6] * 20), "ranks", expected=4, not_profiled=[2, 3])
    comparison = api.diff(loop([9e6] * 20, size=4), some)
    assert comparison.verdict == "faster"
    assert set(changed(comparison).values()) == {"unknown"}
    assert len(failed(comparison, "region-slower", "efficiency-drop", "new-cause")) == 3
    assert not failed(comparison, "slower")
    assert changed(api.diff(some, some)) == {}


def test_repeats_point_out_other_work():
    def side(*counts):
        return [loop([5e6] * count) for count in counts]

    longer = diff_of_repeats(side(10, 10, 10), side(20, 20, 20))
    assert longer.warnings == ["A has 10 steps and B 20, so they may not do the same work."]
    assert longer.to_dict()["per_iteration"]["verdict"] == "within-noise"
    counts, stray = diff_of_repeats(side(10, 40, 10), side(10, 10, 10)).warnings
    assert "A has 10 to 40" in counts
    assert "takes 200 ms and the median run 50" in stray


@pytest.mark.parametrize(
    ("check", "left_out", "verdict", "warning"),
    [
        ("racecheck", [], "better", ""),
        (None, [], "better", "only if B ran the same --check"),
        ("memcheck", [], "unknown", ""),
        ("racecheck", [1], "same", "B did not check rank 1"),
    ],
)
def test_a_finding_is_gone_only_where_it_was_looked_for(recording, check, left_out, verdict, warning):
    logs = recording("sanitizer")
    before = altered(api.merge(logs / "racecheck"), "sanitizer", check="racecheck")
    after = altered(api.merge(logs / "memcheck-clean"), "sanitizer", check=check)
    comparison = api.diff(before, altered(after, "ranks", not_profiled=left_out))
    assert comparison.verdict == verdict
    assert len(comparison.warnings) == bool(warning)
    assert warning in "".join(comparison.warnings)
    assert ("Gone" in printed(comparison)) == (verdict != "unknown")
