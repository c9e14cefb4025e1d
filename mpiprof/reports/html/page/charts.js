// The charts of one run that have a row for each rank or a point for each step.

const [WORK, WAIT, TRANSFER, UNMATCHED, , FILE_IO] = STATES;
// The parts of a rank's bar, in the order of TimeParts.
const TIME_PARTS = [WORK, WAIT, TRANSFER, FILE_IO, UNMATCHED];
const STEP_PARTS = [
  { name: "input", colour: "#009e73", ink: "#000", pattern: "\\" },
  { name: "forward", colour: "#0072b2", ink: "#fff" },
  { name: "backward", colour: "#003a5c", ink: "#fff", pattern: "-" },
  { name: "optimizer", colour: "#cc79a7", ink: "#000", pattern: "x" },
  { name: "other", colour: "#c8c8c8", ink: "#000", pattern: "|" },
  WAIT,
  TRANSFER,
];
const MOST_LATE_TICKS = 8;
const LEAST_SHARE_DRAWN = 0.001; // a part of a bar that is shorter on all ranks would only crowd the legend

function rowNames(rows) {
  return rows.first.map((first, row) => (first === rows.last[row] ? `${first}` : `${first}–${rows.last[row]}`));
}

const rowPhrases = (rows) => rowNames(rows).map((name, row) => `${rows.sizes[row] > 1 ? "ranks" : "rank"} ${name}`);
const rowsHeight = (rows) => 80 + rows.sizes.length * (rows.sizes.length > 12 ? 15 : 26);

// The places that get a tick, at least `step` apart. If the late places are few, they come first.
function spacedTicks(places, late, step) {
  const ticks = [];
  const regular = places.filter((place) => place % step === 0);
  for (const place of late.length > MOST_LATE_TICKS ? regular : [...late, ...regular]) {
    if (ticks.every((tick) => Math.abs(tick - place) >= step)) ticks.push(place);
  }
  return ticks.sort((a, b) => a - b);
}

// An axis of ranks with at most so many ticks.
function rankAxis(title, rows, most, more) {
  const names = rowNames(rows);
  const all = count(names.length);
  const tickvals = spacedTicks(all, all.filter((row) => rows.late[row]), Math.ceil(names.length / most));
  const ticktext = tickvals.map((row) => (rows.late[row] ? `<b>late: ${names[row]}</b>` : names[row]));
  return axis(title, { tickvals, ticktext, showgrid: false, range: [names.length - 0.5, -0.5], ...more });
}

// A stacked bar for each row of ranks. `times` has a list of seconds for each of the parts.
async function drawBars(id, rows, parts, times) {
  const unit = timeUnit(largest(times));
  const bars = times.map((values, part) => ({
    type: "bar",
    orientation: "h",
    name: parts[part].name,
    visible: largest(values) > LEAST_SHARE_DRAWN * largest(times),
    x: values.map((value) => value * unit.per),
    customdata: rowPhrases(rows).map((ranks, row) => `${ranks}: ${parts[part].name} ${duration(values[row])}`),
    marker: fill(parts[part]),
  }));
  await draw(id, bars, {
    height: rowsHeight(rows),
    barmode: "stack",
    showlegend: true,
    xaxis: axis(`time (${unit.name})`),
    yaxis: rankAxis("rank", rows, 64),
  });
  readWithKeys(id);
}

const drawTimes = ({ rows, times }) => drawBars("times", rows, TIME_PARTS, times);
const drawStepParts = ({ rows, step_parts: times }) => drawBars("step-parts", rows, STEP_PARTS, times);

// The heat map always shows the whole run. It steers the timeline, and marks the part that the timeline shows.
async function drawHeat({ heat, rows, length, ranks, phases }, timeline) {
  const unit = timeUnit(length);
  const slice = length / heat[0].length;
  const times = heat[0].map((_, column) => duration((column + 0.5) * slice));
  const waiting = (share) => (share === null ? "outside the window" : `waiting ${Math.round(share)}%`);
  const map = {
    type: "heatmap",
    z: heat,
    x0: (slice * unit.per) / 2,
    dx: slice * unit.per,
    zmin: 0,
    zmax: 100,
    ygap: 1,
    colorscale: [[0, "#005a8e"], [1, "#ffb524"]],
    colorbar: {
      title: { text: "waiting", side: "right" }, ticksuffix: "%", thickness: 12, outlinewidth: 0, ypad: 0,
      dtick: heat.length > 2 ? 50 : 100,
    },
    customdata: rowPhrases(rows).map((name, row) => times.map((time, column) => `${name} at ${time}: ${waiting(heat[row][column])}`)),
    hoverongaps: false,
  };
  const whole = () => [0, length * unit.per];
  const chart = await draw("heat", [map], {
    height: rowsHeight(rows),
    xaxis: axis(`time since the start (${unit.name})`, { showgrid: false, fixedrange: false, range: whole() }),
    yaxis: rankAxis("rank", rows, 64),
    ...phaseMarks("heat", phases, 0, length, unit),
  });

  function visit([row, column]) {
    const middle = (column + 0.5) * slice;
    const reach = Math.max(slice, Math.min(timeline.usualSpan, length / 3) / 2);
    timeline.show({ begin: middle - reach, end: middle + reach, ...timeline.lanesAround(ranks.indexOf(rows.first[row])) });
  }
  chart.on("plotly_click", ({ points: [point], event: click }) => click.detail > 1 || visit(point.pointIndex));
  onDoubleClick(chart, () => timeline.showAll());
  chart.on("plotly_relayout", (change) => {
    if (!("xaxis.range[0]" in change)) return;
    timeline.show({ ...timeline.view, begin: change["xaxis.range[0]"] / unit.per, end: change["xaxis.range[1]"] / unit.per });
    Plotly.relayout(chart, { "xaxis.range": whole() });
  });
  element("heat-all").addEventListener("click", () => timeline.showAll());
  readWithKeys("heat", (point) => {
    visit(point);
    timeline.enter();
  });
  markViewOf(timeline, rows, length);
}

function markViewOf(timeline, rows, length) {
  const mark = new Mark("heat");
  const rowOf = (lane) => rows.last.findIndex((last) => last >= timeline.lanes.rankOf(lane));
  timeline.onShow = ({ begin, end, top, bottom }) => {
    const isWhole = end - begin >= length && bottom - top === timeline.lanes.count;
    const sides = { left: begin / length, right: end / length, top: rowOf(top) / rows.last.length, bottom: (rowOf(bottom - 1) + 1) / rows.last.length };
    mark.place(isWhole ? null : sides);
  };
}

function stepTooltip({ pacing, ranks }, point) {
  const first = point * pacing.steps_per_point + 1;
  const last = Math.min(first + pacing.steps_per_point - 1, pacing.count);
  const length = duration(pacing.length[point]);
  const lines = [last > first ? `Steps ${first}–${last}: ${length}, and at most ${duration(pacing.longest[point])}.` : `Step ${first}: ${length}.`];
  if (!pacing.latest) return lines[0];
  lines.push(`Without waits, the busiest rank takes ${duration(pacing.most_busy[point])}`);
  lines.push(`and the median rank ${duration(pacing.median_busy[point])}.`);
  lines.push(pacing.latest[point] === null ? "No rank is late." : `Rank ${ranks[pacing.latest[point]]} is latest.`);
  return lines.join("<br>");
}

// The strip below the steps, which has a row for each rank that is the latest in some step.
function latestRanks({ pacing, ranks }, x) {
  const timesLatest = new Map();
  for (const rank of pacing.latest) if (rank !== null) timesLatest.set(rank, (timesLatest.get(rank) ?? 0) + 1);
  const commonest = [...timesLatest.keys()].sort((a, b) => timesLatest.get(b) - timesLatest.get(a));
  const named = commonest.slice(0, commonest.length > 6 ? 5 : 6).sort((a, b) => a - b);
  const ticktext = [...named.map((rank) => `${ranks[rank]}`), ...(named.length < commonest.length ? ["another"] : [])];
  const rowOf = (rank) => (named.includes(rank) ? named.indexOf(rank) : named.length);
  const y = pacing.latest.map((rank) => (rank === null ? null : rowOf(rank)));
  return {
    trace: { x, y, yaxis: "y2", mode: "markers", marker: { color: INK, symbol: "square", size: 5 }, showlegend: false },
    rows: { tickvals: count(ticktext.length), ticktext, range: [ticktext.length - 0.5, -0.5] },
    height: Math.max(16 * ticktext.length, 44),
  };
}

async function drawPacing(data, timeline) {
  const { pacing } = data;
  const unit = timeUnit(largest(pacing.longest));
  const x = pacing.length.map((_, point) => point * pacing.steps_per_point + 1);
  const mode = x.length > 60 ? "lines" : "lines+markers";
  const line = (name, values, style) => ({ name, x, y: values.map((value) => value * unit.per), mode, line: style, marker: { size: 5 } });
  const traces = [{ ...line("step", pacing.length, { color: INK, width: 3 }), customdata: x.map((_, point) => stepTooltip(data, point)) }];
  if (pacing.steps_per_point > 1) traces.push(line(`longest of ${pacing.steps_per_point}`, pacing.longest, { color: "#77828e", width: 1, dash: "dash" }));
  const layout = {
    height: 250,
    hovermode: "x",
    hoverdistance: -1,
    xaxis: axis("step", { tickformat: "d", ...(pacing.count < 12 && { dtick: 1 }) }),
    yaxis: axis(`time (${unit.name})`, { rangemode: "tozero" }),
  };
  if (pacing.latest) {
    const latest = latestRanks(data, x);
    traces.push(line("busiest rank, without waits", pacing.most_busy, { color: "#d55e00", width: 1.5 }));
    traces.push(line("median rank, without waits", pacing.median_busy, { color: "#0072b2", width: 1.5, dash: "dot" }));
    traces.push(latest.trace);
    layout.height += latest.height + 20;
    const plotHeight = layout.height - 74;
    layout.yaxis.domain = [(latest.height + 20) / plotHeight, 1];
    layout.yaxis2 = axis("latest<br>rank", { ...latest.rows, domain: [0, latest.height / plotHeight] });
    layout.xaxis.anchor = "y2";
  }
  const chart = await draw("pacing", traces, layout);

  function visit(point) {
    const [begin, end] = pacing.edges.slice(point, point + 2);
    timeline.show({ begin: begin - (end - begin) / 2, end: end + (end - begin) / 2, ...timeline.lanesAround(pacing.latest?.[point] ?? 0) });
    timeline.enter();
  }
  chart.on("plotly_click", ({ points: [point] }) => visit(point.pointIndex));
  readWithKeys("pacing", visit);
}

async function drawMatrix(id, rows, values, { unit, colours, rowTitle, columnTitle, describe }) {
  const names = rowPhrases(rows);
  const map = {
    type: "heatmap",
    z: values.map((row) => row.map((value) => (value > 0 ? value * unit.per : null))),
    zmin: 0,
    zmax: largest(values) * unit.per || 1,
    xgap: 1,
    ygap: 1,
    colorscale: colours.map((colour, index) => [index / (colours.length - 1), colour]),
    colorbar: { title: { text: unit.name, side: "right" }, thickness: 12, outlinewidth: 0, exponentformat: "none" },
    customdata: values.map((row, y) => row.map((_, x) => describe(names[y], names[x], y, x))),
    hoverongaps: false,
  };
  const frame = { showline: true, mirror: true, linecolor: "#c5ccd3" };
  const isCrowded = names.length > 4;
  await draw(id, [map], {
    height: names.length > 8 ? 460 : 320,
    margin: { l: 60, r: 16, t: 16, b: 44 },
    xaxis: rankAxis(columnTitle, rows, 16, { ...frame, range: [-0.5, names.length - 0.5], tickangle: isCrowded ? -90 : 0 }),
    yaxis: rankAxis(rowTitle, rows, 20, frame),
  });
  readWithKeys(id);
}

function drawWaits({ waits, rows }) {
  return drawMatrix("waits", rows, waits, {
    unit: timeUnit(largest(waits)),
    colours: ["#fff3d9", "#e69f00", "#5c3000"],
    rowTitle: "waiting rank",
    columnTitle: "rank waited for",
    describe: (waiter, late, y, x) => `${waiter} waiting for ${late}: ${duration(waits[y][x])}`,
  });
}

function drawTraffic({ traffic, rows }) {
  const size = (y, x) => (traffic.sizes_known ? `, ${sizeText(traffic.bytes[y][x])}` : "");
  const bySize = traffic.sizes_known && largest(traffic.bytes) > 0;
  return drawMatrix("traffic", rows, bySize ? traffic.bytes : traffic.messages, {
    unit: bySize ? sizeUnit(largest(traffic.bytes)) : { name: "messages", per: 1 },
    colours: ["#e3f2fb", "#56b4e9", "#003a5c"],
    rowTitle: "sending rank",
    columnTitle: "receiving rank",
    describe: (sender, receiver, y, x) => `${sender} to ${receiver}: ${traffic.messages[y][x]} messages${size(y, x)}`,
  });
}
