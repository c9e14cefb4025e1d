"""The charts of a run's page."""

import dataclasses
import re
import shutil

import pytest

import mpiprof as api
from mpiprof.ingest.reading import load_run
from mpiprof.reports.html import lanes
from mpiprof.results.result import merged_run_of
from mpiprof.results.stacks import GroupState, StackGroup, Stacks, StacksVerdict
from mpiprof.trace.events import Role
from mpiprof.workflows.merge import result_of as result_of_run
from tests.helpers.pages import (
    NARROW,
    assert_readable_by_all,
    click,
    point,
    press,
    row_names,
    text,
    tooltip,
    traces,
    view,
)
from tests.helpers.paths import ROOT
from tests.simulated_runs import named, run_program

CHARTS = ["times", "pacing", "heat", "timeline", "waits", "traffic"]
RECORDED = ROOT / "examples/labs/recorded"


def test_submit_leaves_a_page_that_can_be_zoomed_and_clicked(mpiprof, open_page):
    fault = ("--device", "cpu", "--slow-rank", "2", "--delay-ms", "30", "-niter", "20")
    done = mpiprof("submit", "jacobi", "-n", "4", "--tool", "builtin", "--", *fault)
    assert f"Charts: reports/{mpiprof.runs[0].name}/report.html" in done.stderr
    page = open_page(mpiprof.runs[0] / "report.html")
    assert page.inner_text("h1").startswith("Rank 2 is late in 'compute'")
    assert "mpiprof diff" in page.inner_text("#next")
    assert "load balance" in page.inner_text("#efficiency")
    assert [chart.get_attribute("id") for chart in page.locator(".chart.js-plotly-plot").all()] == CHARTS
    for chart in CHARTS:
        assert len(page.locator(f"#{chart}-section .how").first.inner_text()) > 40
        titles = page.locator(f"#{chart} .xtitle, #{chart} .ytitle, #{chart} .cbtitle").all_text_contents()
        assert re.search(r"\b(s|ms|µs|kB)\b", " ".join(titles)), titles

    # The first view has a typical wait in its middle.
    (begin, end), _ = view(page)
    click(page, "timeline", 0.5, 2.5 / 4)
    assert page.inner_text("#timeline-picked").startswith("Rank 2: work in compute, ")
    page.mouse.move(*point(page, "timeline", 0.4, 0.05))
    page.mouse.down()
    page.mouse.move(*point(page, "timeline", 0.6, 0.7), steps=4)
    page.mouse.up()
    page.wait_for_function("() => document.getElementById('timeline').layout.yaxis.range[0] === 2.5")
    (zoomed_begin, zoomed_end), _ = view(page)
    assert zoomed_end - zoomed_begin == pytest.approx(0.2 * (end - begin), rel=0.05)
    assert {lane for bars in traces(page, "timeline") if "base" in bars for lane in bars["y"]} == {0, 1, 2}

    page.click("#show-all")
    (_, length), ranks = view(page)
    assert ranks == [3.5, -0.5]
    assert {"message", "critical path"} <= {trace.get("name") for trace in traces(page, "timeline")}
    page.uncheck("#with-messages")
    assert "message" not in {trace.get("name") for trace in traces(page, "timeline")}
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

    page = open_page(run_program(1024, program), width=NARROW)
    assert_readable_by_all(page)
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
    page.focus("#timeline")
    press(page, "+", "+", "+", "+")
    assert row_names(page, "timeline")[0] == "508"  # zooming in ends at 16 ranks, around the picked wait of rank 516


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
    page = open_page(result_of_run(dataclasses.replace(loaded_run, tools=tools)), width=NARROW)
    assert_readable_by_all(page)
    assert "relax.1.cu:15" in page.inner_text("#sanitizer")
    assert "f<int>\nmain" in page.inner_text("#stacks")
    assert "read batch" in page.inner_text("#gpu")
    assert "orchestration" in page.inner_text("#efficiency")
    assert row_names(page, "timeline")[:4] == ["0 host", "0 GPU", "late: 1 host", "late: 1 GPU"]
    lines = traces(page, "roofline")
    measured = [kernel.figures.roofline.flop_per_s / 1e9 for kernel in tools.kernels if kernel.figures.roofline]
    assert len(measured) > 3
    assert sorted(y for points in lines[1::2] for y in points["y"]) == sorted(measured)


def test_a_gpu_finding_has_its_kind_and_share_and_one_rank_hears_of_no_others(open_page):
    result = api.merge(RECORDED / "exposed")
    page = open_page(result)
    finding, cost, share = page.locator("#gpu tbody tr").nth(1).locator("td").all_inner_texts()
    assert finding.startswith("Exposed communication")
    assert "idles for another 11" in finding
    assert 0.95 < float(cost.split()[0]) / (1e3 * result.operations.transfer_s.sum()) <= 1
    assert share == "22%"
    assert page.locator("#heat, #waits, #traffic, #with-path").count() == 0
    captions = " ".join(page.locator("h2, .how, th, .factor, .legendtext").all_text_contents())
    assert re.findall(r"\b(?:ranks?|others|partners?|busiest|balance)\b", captions) == []
    assert "µ" not in page.inner_text("body")


def test_the_kernel_to_mend_leads_and_the_roofline_agrees_with_the_words(open_page):
    page = open_page(api.merge(RECORDED / "before-ncu"), width=NARROW)
    assert text(page, "h1").startswith("diffuse is far below both ceilings, at 8%")
    assert "Stop tuning" not in text(page, "header")
    assert "diffuse" in text(page, "#next")
    assert text(page, "#kernels tbody tr >> nth=0").endswith("73% instruction issue 57%")
    page.focus("#roofline")
    press(page, "ArrowRight")
    assert tooltip(page, "roofline").startswith("react: 57% of the roofline.")
    assert text(page, "#roofline-picked").startswith("react: 57% of the roofline. 70.3 FLOP/byte")
    assert_readable_by_all(page)


def test_a_run_without_a_timeline_needs_no_script(mpiprof, open_page, recording):
    mpiprof("merge", recording("sanitizer") / "racecheck", "--html", "page.html", "--csv", "tables", status=3)
    page = open_page(mpiprof.folder / "page.html", charts=False)
    assert page.inner_text("h1").startswith("Race between")
    assert page.locator("script").count() == 0
    assert "relax.1.cu,15" in (mpiprof.folder / "tables/sanitizer_findings.csv").read_text()
