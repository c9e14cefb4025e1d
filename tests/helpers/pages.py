"""Read and use a page in the browser."""

from axe_playwright_python.sync_playwright import Axe

NARROW = 640

# Each of these scripts returns what is wrong.
_SPLIT_WORDS = r"""() => {
  const split = [];
  const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  while (walker.nextNode()) {
    if (walker.currentNode.parentElement.closest("script, svg, pre, code")) continue;
    for (const word of walker.currentNode.data.matchAll(/\w+/g)) {
      const range = new Range();
      range.setStart(walker.currentNode, word.index);
      range.setEnd(walker.currentNode, word.index + word[0].length);
      if (new Set([...range.getClientRects()].map((box) => box.top)).size > 1) split.push(word[0]);
    }
  }
  return split;
}"""
_HIDDEN_CELLS = """() => [...document.querySelectorAll("td, th")]
  .filter((cell) => cell.getBoundingClientRect().right > innerWidth || cell.scrollWidth > cell.clientWidth + 1)
  .map((cell) => cell.textContent)"""
_COLLIDING_LABELS = """() => [...document.querySelectorAll(".js-plotly-plot")].flatMap((chart) => {
  const kinds = "[class$=tick] text, .annotation-text, .legendtext, .infolayer text[class$=title]";
  const labels = [...chart.querySelectorAll(kinds)]
    .map((label) => ({ text: label.textContent, box: label.getBoundingClientRect() }));
  const overlap = (a, b, low, high) => Math.min(a[high], b[high]) - Math.max(a[low], b[low]) > 2;
  const collide = (a, b) => overlap(a.box, b.box, "left", "right") && overlap(a.box, b.box, "top", "bottom");
  const pairs = labels.flatMap((a, place) => labels.slice(0, place).map((b) => [a, b]));
  return pairs.filter(([a, b]) => collide(a, b)).map(([a, b]) => [chart.id, a.text, b.text]);
})"""


def traces(page, chart):
    """Return the data of a Plotly chart."""
    return page.evaluate("id => document.getElementById(id).data", chart)


def view(page):
    """Return the timeline's ranges of time and of ranks."""
    return page.evaluate("() => ['xaxis', 'yaxis'].map(axis => document.getElementById('timeline').layout[axis].range)")


def point(page, chart, across, down):
    """Return the position of a point in a chart, given as shares of the chart's width and height."""
    area = page.locator(f"#{chart} .nsewdrag").first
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


def tab_to(page, selector):
    """Press Tab until an element has the focus."""
    for _ in range(100):
        page.keyboard.press("Tab")
        if page.evaluate("selector => document.activeElement.matches(selector)", selector):
            return
    raise AssertionError(f"Tab does not lead to {selector}")


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def text(page, selector):
    """Return an element's text, with ordinary spaces."""
    return " ".join(page.inner_text(selector).split())


def tooltip(page, chart):
    """Return all the text of the tooltip that a chart shows."""
    # Plotly draws at most one tooltip in 50 ms. It draws the latest one before this later timer fires.
    page.evaluate("() => new Promise((resolve) => setTimeout(resolve, 100))")
    page.wait_for_selector(f"#{chart} .hovertext")
    return "".join(page.locator(f"#{chart} .hovertext").all_text_contents())


def assert_readable_by_all(page):
    """Check that nothing is cut off, split or covered, and that axe finds no fault."""
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert page.evaluate(_HIDDEN_CELLS) == []
    assert page.evaluate(_SPLIT_WORDS) == []
    assert page.evaluate(_COLLIDING_LABELS) == []
    violations = Axe().run(page).response["violations"]
    assert [(found["id"], found["nodes"][0]["html"]) for found in violations] == []
