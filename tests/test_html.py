"""The HTML report, in a real browser with no network."""

import re
import shutil

import pytest
from playwright.sync_api import sync_playwright

import mpiprof as api
from mpiprof.analysis import lanes
from mpiprof.workflows import export as exporting
from tests.conftest import PATH, need
from tests.simulated_runs import named, result_of
from tests.simulation import patterns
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
    """Afterwards, nothing may have gone wrong in the page, and it may have asked for nothing."""
    context, trouble = browser.new_context(offline=True, viewport={"width": 1200, "height": 900}), []
    page = context.new_page()
    page.on("console", lambda message: message.type in ("error", "warning") and trouble.append(message.text))
    page.on("pageerror", lambda error: trouble.append(error.stack))
    page.on("request", lambda request: request.url.startswith(("file:", "data:")) or trouble.append(request.url))

    def opened(source, charts=True):
        if isinstance(source, api.Result):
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
    return page.evaluate("id => document.getElementById(id).data", chart)


def view(page):
    return page.evaluate("() => ['xaxis', 'yaxis'].map(axis => document.getElementById('timeline').layout[axis].range)")


def point(page, chart, across, down):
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
    assert "mpiprof diff" in page.inner_text("#next") and "load balance" in page.inner_text("#efficiency")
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
    assert begin < 0.75 * length < end and end - begin < length / 2


def test_1024_ranks_are_grouped_but_the_late_one_is_not(open_page, monkeypatch):
    monkeypatch.setattr(lanes, "MOST_EVENTS", 20_000)  # so that this short run is summarised like a long one
    case = Case(pattern=patterns.cuda_aware_ring, size=1024, iterations=6, slow=(517,))
    result = result_of(case.processes())
    page = open_page(result)
    assert page.inner_text("h1").startswith("Rank 517 is late in 'solve'")
    rows = row_names(page, "times")
    assert len(rows) == 34 and rows[16:19] == ["512\u2013516", "late: 517", "518\u2013543"]
    work, wait = (trace["x"] for trace in traces(page, "times")[:2])
    assert work[17] - work[0] == pytest.approx(30, rel=0.01) and wait[0] == pytest.approx(30, rel=0.01)
    heat = traces(page, "heat")[0]["z"]
    assert max(heat[17]) < 10 and sum(heat[0]) / len(heat[0]) == pytest.approx(100 / 3, abs=1.5)
    sent = traces(page, "traffic")[0]["z"]
    assert sum(value or 0 for row in sent for value in row) == pytest.approx(1024 * 6 * 2 * 64 / 1000)
    assert sent[0][33] and not sent[0][2]
    assert "late: 517 GPU" in row_names(page, "timeline")

    page.click("#show-all")
    assert view(page)[1] == [2047.5, -0.5] and "--perfetto" in page.inner_text("#timeline-note")
    # A third of the hosts' time is waiting, and the GPUs have half of the lanes.
    share = page.evaluate(
        "() => { const z = document.getElementById('timeline').data[0].z.flat();"
        "return z.filter(state => state === 1).length / z.length }"
    )
    assert share == pytest.approx(1 / 6, abs=0.01)


def test_names_stay_text_inside_a_notebook(open_page, tmp_path):
    name = '</script><img src=x onerror=alert(1)><a href="x">%{x}</a>&amp;'
    (tmp_path / "notebook.html").write_text(f'<meta charset="utf-8">{api.show(named(name))._repr_html_()}')
    frame = open_page(tmp_path / "notebook.html", charts=False).frames[1]
    frame.wait_for_selector("body[data-drawn]")
    assert f"Rank 1 is late in '{name}'" in frame.inner_text("h1") and name in frame.inner_text("#regions")
    labels = [label for label in frame.locator("#timeline .bartext").all_text_contents() if "script" in label]
    assert labels and all(name.startswith(label.removesuffix("…")) for label in labels)
    assert frame.locator("img, a").count() == 0


@pytest.mark.parametrize("name", ["gpu-nccl-overlap", "cpu-aborted"])
def test_real_recordings_are_drawn(open_page, recording, name):
    result = api.merge(recording(name))
    page = open_page(result)
    page.click("#show-all")
    assert view(page)[1][0] + 0.5 == len(result.per_rank) * (2 if name.startswith("gpu") else 1)


def test_the_largest_page_is_under_15_mb():
    """Each part at its limit, in base64, with Plotly and 2 MB for the rest."""
    raw = 6 * lanes.MOST_EVENTS + 16 * lanes.MOST_MESSAGES + 20 * lanes.MOST_PATH_STEPS + 5 * lanes.MOST_CELLS
    assert raw * 4 / 3 + exporting.page.find_plotly().stat().st_size + 2e6 < 15e6


def test_without_plotly_submit_gives_its_result_and_a_note(mpiprof):
    (mpiprof.folder / "hidden/plotly").mkdir(parents=True)
    (mpiprof.folder / "hidden/plotly/__init__.py").touch()
    mpiprof.env["PYTHONPATH"] += f":{mpiprof.folder / 'hidden'}"
    done = mpiprof("submit", "jacobi", "-n", "2", "--tool", "builtin", "--", "--device", "cpu", "-niter", "5")
    assert "MPI_Sendrecv" in done.stdout and "No report.html was written" in done.stderr
    assert [path.name for path in mpiprof.runs[0].glob("re*")] == ["result.json"]
    assert "pip install plotly" in mpiprof.error("merge", "--html", "page.html")
