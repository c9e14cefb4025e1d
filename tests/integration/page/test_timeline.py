"""Zooming, panning and picking on the timeline and the heat map, by mouse and by keyboard."""

import re

import pytest

from tests.helpers.pages import click, point, press, tab_to, text, tooltip, traces, view
from tests.simulated_runs import named


@pytest.fixture
def page(open_page):
    return open_page(named("solve"))


def span(page):
    (begin, end), _ = view(page)
    return end - begin


def marked_shares(page, chart):
    """Return where a chart's mark begins and ends, as shares of the chart's width."""
    area = page.locator(f"#{chart} .nsewdrag").bounding_box()
    mark = page.locator(f"#{chart}-mark").bounding_box()
    return [(x - area["x"]) / area["width"] for x in (mark["x"], mark["x"] + mark["width"])]


def test_the_keyboard_zooms_pans_and_picks(page):
    tab_to(page, "#timeline")
    assert re.match(r"Rank [02]: wait in MPI_\w+, 4 ms from .*, in step \d+\.", text(page, "#timeline-picked"))
    first_span = span(page)
    press(page, "+")
    assert span(page) == pytest.approx(first_span / 3)
    press(page, "-")
    assert span(page) == pytest.approx(first_span)

    press(page, "ArrowUp", "ArrowUp", "ArrowDown")
    assert text(page, "#timeline-picked").startswith("Rank 1: work in solve, 5 ms")
    press(page, "Enter")
    assert marked_shares(page, "timeline") == pytest.approx([1 / 3, 2 / 3], abs=0.01)
    press(page, "ArrowRight")
    assert re.match(r"Rank 1: \w+ in MPI_", text(page, "#timeline-picked"))

    # An event that leaves the view is no longer picked.
    (begin, _), _ = view(page)
    press(page, "Shift+ArrowLeft")
    assert view(page)[0][0] < begin
    assert text(page, "#timeline-picked") == ""
    assert page.is_hidden("#timeline-mark")
    press(page, "0")
    whole = view(page)
    page.click("#zoom-in")
    assert span(page) == pytest.approx(whole[0][1] / 3)
    page.click("#zoom-out")
    assert span(page) == pytest.approx(whole[0][1])


def test_the_mouse_zooms_and_resets_and_tooltips_say_each_thing_once(page):
    assert {"wait", "message", "critical path"} <= set(page.locator("#timeline .legendtext").all_text_contents())
    (begin, end), _ = view(page)
    arrows = next(trace for trace in traces(page, "timeline") if trace.get("name") == "message")
    middles = zip(arrows["x"][1::4], arrows["y"][1::4], strict=True)
    time, lane = next((time, lane) for time, lane in middles if begin < time < end)
    page.mouse.move(*point(page, "timeline", (time - begin) / (end - begin), (lane + 0.5) / 4))
    assert re.fullmatch(r"A message of .*B from rank \d to rank \d, received .* sent\.", tooltip(page, "timeline"))
    page.mouse.move(*point(page, "times", 0.05, 1.5 / 4))
    assert tooltip(page, "times") == "rank 1: work 50 ms"
    page.mouse.move(*point(page, "pacing", 0.5, 0.5))
    assert re.fullmatch(r"Step \d+: 5[.\d]* ms\.Without waits, .*Rank 1 is latest\.", tooltip(page, "pacing"))

    page.mouse.dblclick(*point(page, "timeline", 0.5, 0.4))
    page.wait_for_function("() => document.getElementById('timeline').layout.xaxis.range[0] === 0")
    (_, length), _ = view(page)
    assert length > 50
    assert page.is_hidden("#heat-mark")

    page.mouse.move(*point(page, "heat", 0.2, 0.5))
    page.mouse.down()
    page.mouse.move(*point(page, "heat", 0.6, 0.5), steps=4)
    page.mouse.up()
    page.wait_for_selector("#heat-mark")
    assert view(page)[0] == pytest.approx([0.2 * length, 0.6 * length], rel=0.02)
    assert marked_shares(page, "heat") == pytest.approx([0.2, 0.6], abs=0.01)
    page.click("#heat-all")
    assert view(page)[0] == [0, length]
    click(page, "heat", 0.5, 0.1)
    assert page.is_visible("#heat-mark")
    page.mouse.dblclick(*point(page, "heat", 0.8, 0.1))
    page.wait_for_selector("#heat-mark", state="hidden")
