"""The pages of a scaling study and of a diff."""

import pytest

import mpiprof as api
from tests.helpers.pages import NARROW, assert_readable_by_all, press, tab_to, text, tooltip, traces
from tests.helpers.studies import run_of, study_of

MARKUP = "<img src=x onerror=alert(1)></script>"


def test_the_page_of_a_study(open_page):
    study = study_of(lambda size, rank: {"solve": 32 / size, MARKUP: 8}, cores=4)
    page = open_page(study, width=NARROW)
    assert text(page, "h1") == study.headline
    measured, ideal = traces(page, "time")
    assert (measured["y"], ideal["y"]) == (list(study.runs["elapsed_s"]), list(study.runs["ideal_s"]))
    assert measured["marker"]["symbol"] == ["circle", "circle", "circle", "x"]
    assert MARKUP in page.inner_text("#limits")
    assert MARKUP in page.text_content("#parts .legend")
    assert "computation scalability" in page.inner_text("#factors")
    assert_readable_by_all(page)
    tab_to(page, "#efficiency")
    press(page, "ArrowRight", "ArrowRight")
    assert tooltip(page, "efficiency") == text(page, "#efficiency-picked") == "efficiency on 2: 83%"


def test_the_page_of_a_diff(open_page, recording):
    before, after = (run_of(2, lambda size, rank, ms=ms: {"solve": 4, MARKUP: ms}) for ms in (8, 2))
    page = open_page(api.diff(before, after), width=NARROW)
    assert page.inner_text("h1").startswith("B is faster")
    assert [line["y"] for line in traces(page, "steps")] == [pytest.approx([ms] * 20, rel=0.01) for ms in (12, 6)]
    assert MARKUP[:20] in page.text_content("#changes .ytick")
    assert MARKUP in page.inner_text("table")
    assert_readable_by_all(page)
    tab_to(page, "#steps")
    press(page, "ArrowRight", "ArrowDown")
    assert tooltip(page, "steps") == text(page, "#steps-picked")
    assert text(page, "#steps-picked").startswith("B, step 1: 6")

    logs = recording("sanitizer")
    page = open_page(api.diff(logs / "memcheck-bad-write", logs / "memcheck-clean"), charts=False)
    assert "Gone: Invalid __global__ write" in page.inner_text("#answer")
