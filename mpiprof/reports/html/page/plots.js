// What the charts of all pages share. A trace's `customdata` holds the whole tooltip of each point, as Plotly's HTML.

const LEFT_MARGIN = 104;
const INK = "#1b1f24";
const PIXELS_PER_LETTER = 7;

const element = (id) => document.getElementById(id);
const largest = (values) => values.flat().reduce((most, value) => Math.max(most, value), 0);
const count = (length) => Array.from({ length }, (_, index) => index);
const clamp = (value, least, most) => Math.max(Math.min(value, most), least);
const percent = (share) => (share > 0 && share < 0.005 ? "<1%" : `${Math.round(100 * share)}%`);

// Plotly takes some HTML in its texts, so names from the trace must be escaped.
const asText = (name) => name.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const unescaped = (text) => text.replaceAll("<br>", " ").replaceAll("&lt;", "<").replaceAll("&gt;", ">").replaceAll("&amp;", "&");

// The units are spelled as in the page's sentences and in the terminal.
function timeUnit(seconds) {
  return seconds >= 1 ? { name: "s", per: 1 } : seconds >= 1e-3 ? { name: "ms", per: 1e3 } : { name: "us", per: 1e6 };
}

function duration(seconds) {
  const unit = timeUnit(seconds);
  return seconds === 0 ? "0" : `${Number((seconds * unit.per).toPrecision(3))} ${unit.name}`;
}

// As much of a name as fits into so many pixels, or nothing if that is too little to read.
function fitted(name, pixels) {
  const letters = Math.floor(pixels / PIXELS_PER_LETTER) - 1;
  if (name.length <= letters) return name;
  return letters > 7 ? `${name.slice(0, letters - 1)}…` : "";
}

// A fill that differs from others by its pattern too, for readers who cannot tell the colours apart.
function fill({ colour, pattern = "" }) {
  return { color: colour, pattern: { shape: pattern, fillmode: "overlay", fgcolor: "#fff", fgopacity: 0.6, size: 7, solidity: 0.25 } };
}

// An axis does not zoom unless its chart asks for that, and then has buttons and keys for it too.
function axis(title, more) {
  const style = { zeroline: false, gridcolor: "#e9edf1", automargin: true, exponentformat: "none" };
  return { title: { text: title, standoff: 6 }, fixedrange: true, ...style, ...more };
}

function draw(id, traces, layout) {
  const shared = {
    font: { family: "system-ui, sans-serif", size: 12, color: INK },
    margin: { l: LEFT_MARGIN, r: 16, t: 30, b: 44 },
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", traceorder: "normal", itemclick: false, itemdoubleclick: false },
    hoverlabel: { bgcolor: "#fff", bordercolor: INK, font: { color: INK }, align: "left" },
  };
  const config = { responsive: true, displaylogo: false, showTips: false, doubleClick: false, modeBarButtons: [["toImage"]] };
  // An empty <extra> keeps Plotly from adding the trace's name or number.
  const tooltip = (trace) => (trace.customdata ? { hovertemplate: "%{customdata}<extra></extra>" } : { hoverinfo: "skip" });
  return Plotly.react(element(id), traces.map((trace) => ({ ...tooltip(trace), ...trace })), { ...shared, ...layout }, config);
}

// Run the action of a key that is pressed on an element itself. A key with Shift is named as in "Shift+ArrowLeft".
function onKeys(target, actions) {
  target.addEventListener("keydown", (event) => {
    if (event.target !== target || event.ctrlKey || event.metaKey || event.altKey) return;
    const action = (event.shiftKey && actions[`Shift+${event.key}`]) || actions[event.key];
    if (!action) return;
    event.preventDefault();
    action();
  });
}

// Plotly hides the browser's double clicks, and misses its own if the first click makes it draw for long.
function onDoubleClick(chart, action) {
  const whenReleased = () => document.addEventListener("mouseup", action, { once: true });
  chart.addEventListener("mousedown", (press) => press.detail === 2 && whenReleased(), { capture: true });
}

// The tooltips of a chart as lines of points. A line is a trace, or a row of a heat map.
function linesOfPoints(chart) {
  return chart.data.flatMap((trace, curveNumber) => {
    if (!trace.customdata || trace.visible === false) return [];
    if (trace.type !== "heatmap") return [trace.customdata.map((text, pointNumber) => ({ text, curveNumber, pointNumber }))];
    return trace.customdata.map((texts, row) => texts.map((text, column) => ({ text, curveNumber, pointNumber: [row, column] })));
  });
}

// Let the arrow keys do what pointing does, and Enter what a click does. `open` is given the point's number.
function readWithKeys(id, open) {
  const chart = element(id);
  let line = 0;
  let place = 0;
  let point = null;

  function move(byLines, byPlaces) {
    const lines = linesOfPoints(chart);
    if (point) { // the first key only shows the first point
      line = clamp(line + byLines, 0, lines.length - 1);
      place += byPlaces;
    }
    place = clamp(place, 0, lines[line].length - 1);
    point = lines[line][place];
    Plotly.Fx.hover(chart, [{ curveNumber: point.curveNumber, pointNumber: point.pointNumber }]);
    element(`${id}-picked`).textContent = unescaped(point.text);
  }

  const hasLyingBars = chart.data[0].orientation === "h";
  const across = (by) => () => (hasLyingBars ? move(by, 0) : move(0, by));
  const down = (by) => () => (hasLyingBars ? move(0, by) : move(by, 0));
  onKeys(chart, {
    ArrowLeft: across(-1),
    ArrowRight: across(1),
    "Shift+ArrowLeft": across(-10),
    "Shift+ArrowRight": across(10),
    ArrowUp: down(-1),
    ArrowDown: down(1),
    Enter: () => point && open?.(point.pointNumber),
  });
  chart.addEventListener("blur", () => Plotly.Fx.unhover(chart));
}

// Draw those of the charts that the page has a place for. `charts` has the function that draws each, by its id.
async function drawCharts(charts) {
  const data = JSON.parse(element("data").textContent);
  for (const [id, drawChart] of Object.entries(charts)) {
    if (!element(id)) continue;
    await drawChart(data);
    readWithKeys(id);
  }
  document.body.dataset.drawn = "yes";
}
