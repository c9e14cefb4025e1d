"""The HTML report, in a real browser with no network."""

import dataclasses
import re
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

import mpiprof as api
from mpiprof.ingest.reading import load_run
from mpiprof.reports.html import lanes
from mpiprof.results.result import merged_run_of
from mpiprof.results.stacks import GroupState, StackGroup, Stacks, StacksVerdict
from mpiprof.trace.events import Role
from mpiprof.workflows.merge import result_of as result_of_run
from tests.helpers.needs import PATH, need
from tests.helpers.studies import run_of, study_of
from tests.simulated_runs import named, result_of, run_program
from tests.simulation.cases import Case

CHARTS = ["times", "heat", "pacing", "timeline", "waits", "traffic"]


@pytest.fixture(scope="module")
def browser():
    programs = (shutil.which(name, path=PATH) for name in ("chromium-headless-shell", "chromium", "google-chrome"))
    program = next(filter(None, programs), None)
    need("Chromium", program)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def open_page(browser, tmp_path):
    """A function that opens a page or a result. Afterwards the page must have had no error and made no request."""
    context = browser.new_context(offline=True, viewport={"width": 1200, "height": 900})
    trouble = []
    page = context.new_page()

    def note_message(message):
        if message.type in ("error", "warning"):
            trouble.append(message.text)

    def note_request(request):
        if not request.url.startswith(("file:", "data:")):
            trouble.append(request.url)

    page.on("console", note_message)
    page.on("pageerror", lambda error: trouble.append(error.stack))
    page.on("request", note_request)

    def opened(source, charts=True):
        if not isinstance(source, Path):
            api.export(source, html=tmp_path / "page.html")
            source = tmp_path / "page.html"
        assert source.stat().st_size < 15e6
        page.goto(source.as_uri())
        if charts:
            page.wait_for_selector("body[data-drawn]")
        return page

    yield opened
    context.close()
    assert trouble == []


def traces(page, chart):
    """Return the data of a Plotly chart."""
    return page.evaluate("id => document.getElementById(id).data", chart)


def view(page):
    """Return the timeline's ranges of time and of ranks."""
    return page.evaluate("() => ['xaxis', 'yaxis'].map(axis => document.getElementById('timeline').layout[axis].range)")


def point(page, chart, across, down):
    """Return the position of a point in a chart, given as shares of the chart's width and height."""
    area = page.locator(f"#{chart} .nsewdrag")
    area.evaluate("element => element.scrollIntoView({block: 'center', behavior: 'instant'})")
    box = area.bounding_box()
    return box["x"] + across * box["width"], box["y"] + down * box["height"]


def click(page, chart, across, down):
    """Plotly reports a click on the point that the mouse hovers over, which it looks up a moment after a move."""
    page.mouse.move(*point(page, chart, across, down))
    page.wait_for_function("id => document.getElementById(id)._hoverdata?.length", arg=chart)
    page.mouse.down()
    page.mouse.up()


def row_names(page, chart):
    return page.locator(f"#{chart} .ytick").all_text_contents()


def test_submit_leaves_a_page_that_can_be_zoomed_and_clicked(mpiprof, open_page):
    fault = ("--device", "cpu", "--slow-rank", "2", "--delay-ms", "30", "-niter", "20")
    done = mpiprof("submit", "jacobi", "-n", "4", "--tool", "builtin", "--", *fault)
    assert f"Charts: reports/{mpiprof.runs[0].name}/report.html" in done.stderr
    page = open_page(mpiprof.runs[0] / "report.html")
    assert page.inner_text("h1").startswith("Rank 2 is late in 'compute'")
    assert "mpiprof diff" in page.inner_text("#next")
    assert "load balance" in page.inner_text("#efficiency")
    assert [chart.get_attribute("id") for chart in page.locator(".js-plotly-plot").all()] == CHARTS
    for chart in CHARTS:
        assert len(page.locator(f"#{chart}-section .how").first.inner_text()) > 40
        titles = page.locator(f"#{chart} .xtitle, #{chart} .ytitle, #{chart} .cbtitle").all_text_contents()
        assert re.search(r"\b(s|ms|µs|kB)\b", " ".join(titles)), titles

    # The first view has a typical wait in its middle.
    (begin, end), _ = view(page)
    click(page, "timeline", 0.5, 2.5 / 4)
    assert page.inner_text("#picked").startswith("Rank 2: work in compute, ")
    page.mouse.move(*point(page, "timeline", 0.4, 0.05))
    page.mouse.down()
    page.mouse.move(*point(page, "timeline", 0.6, 0.7), steps=4)
    page.mouse.up()
    page.wait_for_function("() => document.getElementById('timeline').layout.yaxis.range[0] === 2.5")
    (zoomed_begin, zoomed_end), _ = view(page)
    assert zoomed_end - zoomed_begin == pytest.approx(0.2 * (end - begin), rel=0.05)
    assert set(traces(page, "timeline")[0]["y"]) == {0, 1, 2}

    page.click("#show-all")
    (_, length), ranks = view(page)
    assert ranks == [3.5, -0.5]
    assert {"messages", "critical path"} <= {trace.get("name") for trace in traces(page, "timeline")}
    page.uncheck("#with-messages")
    assert "messages" not in {trace.get("name") for trace in traces(page, "timeline")}
    click(page, "heat", 0.75, 0.1)
    (begin, end), _ = view(page)
    assert begin < 0.75 * length < end
    assert end - begin < length / 2


def test_1024_ranks_are_grouped_but_the_late_one_is_not(open_page, monkeypatch):
    monkeypatch.setattr(lanes, "MOST_EVENTS", 10_000)  # so that this short run is summarised like a long one

    def program(rank):
        """Rank 517 takes 15 ms where the others take 10, and sends each of them 64 bytes."""
        for _ in range(6):
            with rank.range("solve"):
                rank.work(15e6 if rank.number == 517 else 10e6)
            if rank.number != 517:
                yield from rank.blocking("MPI_Recv", rank.part(Role.RECEIVE, 517, "MPI_Recv"))
                continue
            parts = [rank.part(Role.SEND, other, "MPI_Send_init") for other in rank.world if other != 517]
            yield from rank.blocking("MPI_Startall", *parts)

    page = open_page(run_program(1024, program))
    assert page.inner_text("h1").startswith("Rank 517 is late in 'solve'")
    rows = row_names(page, "times")
    assert len(rows) == 34
    assert rows[16:19] == ["512\u2013516", "late: 517", "518\u2013543"]
    work, wait = (trace["x"] for trace in traces(page, "times")[:2])
    assert work[17] - work[0] == pytest.approx(30, rel=0.01)
    assert wait[0] == pytest.approx(30, rel=0.01)
    heat = traces(page, "heat")[0]["z"]
    assert max(heat[17]) < 10
    assert sum(heat[0]) / len(heat[0]) == pytest.approx(100 / 3, abs=1.5)
    sent = traces(page, "traffic")[0]["z"]
    assert sum(filter(None, sent[17])) == pytest.approx(1023 * 6 * 64 / 1000)
    assert not any(sent[0])
    assert traces(page, "waits")[0]["z"][0][17] == pytest.approx(32 * 30, rel=0.01)
    assert "late: 517" in row_names(page, "timeline")

    page.click("#show-all")
    assert view(page)[1] == [1023.5, -0.5]
    assert "--perfetto" in page.inner_text("#timeline-note")
    share = page.evaluate(
        "() => { const z = document.getElementById('timeline').data[0].z.flat();"
        "return z.filter(state => state === 1).length / z.length }"
    )
    assert share == pytest.approx(1 / 3, abs=0.01)


def test_names_stay_text_inside_a_notebook(open_page, tmp_path):
    name = '</script><img src=x onerror=alert(1)><a href="x">%{x}</a>&amp;'
    (tmp_path / "notebook.html").write_text(f'<meta charset="utf-8">{api.show(named(name))._repr_html_()}')
    frame = open_page(tmp_path / "notebook.html", charts=False).frames[1]
    frame.wait_for_selector("body[data-drawn]")
    assert f"Rank 1 is late in '{name}'" in frame.inner_text("h1")
    assert name in frame.inner_text("#regions")
    labels = [label for label in frame.locator("#timeline .bartext").all_text_contents() if "script" in label]
    assert labels
    assert all(name.startswith(label.removesuffix("…")) for label in labels)
    assert frame.locator("img, a").count() == 0


def test_a_gpu_run_with_the_output_of_every_tool(open_page, recording):
    folder = recording("gpu-host")
    shutil.copytree(recording("ncu") / "limits", folder, dirs_exist_ok=True)
    loaded_run = load_run([folder], None)
    findings = merged_run_of(api.merge(recording("sanitizer") / "racecheck")).tools.sanitizer
    group = StackGroup([0], "rank 0 in f", GroupState.STILL, None, "f", None, None, ["f<int>", "main"])
    stacks = Stacks(1, "run", "2026-01-01T00:00:00+00:00", 9, 3, StacksVerdict.STUCK, "Stuck.", [], [group])
    tools = dataclasses.replace(loaded_run.tools, sanitizer=findings, stacks=stacks)
    page = open_page(result_of_run(dataclasses.replace(loaded_run, tools=tools)))
    assert "relax.1.cu:15" in page.inner_text("#sanitizer")
    assert "f<int>\nmain" in page.inner_text("#stacks")
    assert "read batch" in page.inner_text("#gpu")
    assert "orchestration" in page.inner_text("#efficiency")
    assert row_names(page, "timeline")[:4] == ["0 host", "0 GPU", "late: 1 host", "late: 1 GPU"]
    lines = traces(page, "roofline")
    measured = [kernel.figures.roofline.flop_per_s / 1e9 for kernel in tools.kernels if kernel.figures.roofline]
    assert len(measured) > 3
    assert sorted(y for points in lines[1::2] for y in points["y"]) == sorted(measured)


def test_one_rank_gets_no_charts_of_waiting(open_page):
    page = open_page(result_of(Case(size=1, slow=(0,)).processes()))
    assert "two or more ranks" in page.inner_text("body")
    assert page.locator("#heat, #traffic").count() == 0


def test_a_run_without_a_timeline_needs_no_script(mpiprof, open_page, recording):
    mpiprof("merge", recording("sanitizer") / "racecheck", "--html", "page.html", "--csv", "tables", status=3)
    page = open_page(mpiprof.folder / "page.html", charts=False)
    assert page.inner_text("h1").startswith("Race between")
    assert page.locator("script").count() == 0
    assert "relax.1.cu,15" in (mpiprof.folder / "tables/sanitizer_findings.csv").read_text()


MARKUP = "<img src=x onerror=alert(1)></script>"


def fits_a_narrow_window(page):
    page.set_viewport_size({"width": 640, "height": 900})
    return page.wait_for_function("() => document.documentElement.scrollWidth <= 640")


def test_the_page_of_a_study(open_page):
    study = study_of(lambda size, rank: {"solve": 32 / size, MARKUP: 8}, cores=4)
    page = open_page(study)
    assert page.inner_text("h1") == study.headline
    measured, ideal = traces(page, "time")
    assert (measured["y"], ideal["y"]) == (list(study.runs["elapsed_s"]), list(study.runs["ideal_s"]))
    assert measured["marker"]["symbol"] == ["circle", "circle", "circle", "x"]
    assert MARKUP in page.inner_text("#limits")
    assert MARKUP in page.text_content("#parts .legend")
    assert "computation scalability" in page.inner_text("#factors")
    assert fits_a_narrow_window(page)


def test_the_page_of_a_diff(open_page, recording):
    before, after = (run_of(2, lambda size, rank, ms=ms: {"solve": 4, MARKUP: ms}) for ms in (8, 2))
    page = open_page(api.diff(before, after))
    assert page.inner_text("h1").startswith("B is faster")
    assert [line["y"] for line in traces(page, "steps")] == [pytest.approx([ms] * 20, rel=0.01) for ms in (12, 6)]
    assert MARKUP[:20] in page.text_content("#changes .ytick")
    assert MARKUP in page.inner_text("table")
    assert fits_a_narrow_window(page)

    logs = recording("sanitizer")
    page = open_page(api.diff(logs / "memcheck-bad-write", logs / "memcheck-clean"), charts=False)
    assert "Gone: Invalid __global__ write" in page.inner_text("#answer")
