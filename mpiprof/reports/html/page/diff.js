// The charts of a comparison of two runs.

// A pattern and a dash tell the runs apart too, so that colour is not the only sign.
const RUNS = [
  { name: "A", colour: "#e69f00", pattern: "/", dash: "dot" },
  { name: "B", colour: "#0072b2", pattern: "", dash: "solid" },
];

function drawChanges({ changes }) {
  const unit = timeUnit(largest(changes.map((change) => change.times)));
  const bars = RUNS.map((run, side) => ({
    type: "bar",
    orientation: "h",
    name: run.name,
    x: changes.map((change) => change.times[side] * unit.per),
    customdata: changes.map((change) => `${asText(change.name)} in ${run.name}: ${duration(change.times[side])}`),
    marker: fill(run),
  }));
  const rows = { tickvals: count(changes.length), ticktext: changes.map((change) => asText(change.name)) };
  return draw("changes", bars, {
    height: 90 + 40 * changes.length,
    xaxis: axis(`time (${unit.name})`),
    yaxis: axis("", { ...rows, autorange: "reversed", showgrid: false }),
  });
}

function drawSteps({ steps }) {
  const unit = timeUnit(largest(steps.map((loop) => loop.lengths_s)));
  const lines = RUNS.map((run, side) => ({
    name: run.name,
    mode: "lines",
    x: steps[side].steps.map((step) => step + 1),
    y: steps[side].lengths_s.map((length) => length * unit.per),
    line: { color: run.colour, dash: run.dash, width: 1.5 },
    customdata: steps[side].steps.map((step, point) => `${run.name}, step ${step + 1}: ${duration(steps[side].lengths_s[point])}`),
  }));
  return draw("steps", lines, {
    height: 320,
    xaxis: axis("step"),
    yaxis: axis(`length (${unit.name})`, { rangemode: "tozero" }),
  });
}

drawCharts({ changes: drawChanges, steps: drawSteps });
