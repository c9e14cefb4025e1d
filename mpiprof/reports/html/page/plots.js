// What the charts of all pages share.

const LEFT_MARGIN = 104;

const element = (id) => document.getElementById(id);
const largest = (values) => values.flat().reduce((most, value) => Math.max(most, value), 0);
const count = (length) => Array.from({ length }, (_, index) => index);

// Plotly takes some HTML in its texts, so names from the trace must be escaped.
const asText = (name) => name.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

function timeUnit(seconds) {
  return seconds >= 1 ? { name: "s", per: 1 } : seconds >= 1e-3 ? { name: "ms", per: 1e3 } : { name: "µs", per: 1e6 };
}

function duration(seconds) {
  const unit = timeUnit(seconds);
  return `${Number((seconds * unit.per).toPrecision(3))} ${unit.name}`;
}

function axis(title, more) {
  return { title: { text: title, standoff: 6 }, zeroline: false, gridcolor: "#e9edf1", automargin: true, ...more };
}

function draw(id, traces, layout) {
  const shared = {
    font: { family: "system-ui, sans-serif", size: 12, color: "#1b1f24" },
    margin: { l: LEFT_MARGIN, r: 16, t: 30, b: 44 },
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", traceorder: "normal" },
    hoverlabel: { namelength: 0 },
  };
  const config = { responsive: true, displaylogo: false, showTips: false, modeBarButtons: [["toImage"]] };
  return Plotly.react(element(id), traces, { ...shared, ...layout }, config);
}

// Draw those of the charts that the page has a place for. `charts` has the function that draws each, by its id.
async function drawCharts(charts) {
  const data = JSON.parse(element("data").textContent);
  for (const [id, drawChart] of Object.entries(charts)) {
    if (element(id)) await drawChart(data);
  }
  document.body.dataset.drawn = "yes";
}
