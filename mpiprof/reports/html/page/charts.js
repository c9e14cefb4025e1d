// The charts of one run, other than the timeline.

// Okabe and Ito's colours, which stay apart with any kind of colour blindness. The order is that of `Doing`.
const STATES = [
  { name: "work", colour: "#0072b2", ink: "#fff" },
  { name: "wait", colour: "#e69f00", ink: "#000" },
  { name: "transfer", colour: "#8fd0f5", ink: "#000" },
  { name: "unmatched", colour: "#cc79a7", ink: "#000" },
  { name: "blocked on GPU", colour: "#c8c8c8", ink: "#000" },
];
// The parts of a rank's bar, in the order of TimeParts.
const BAR_PARTS = [...STATES.slice(0, 3), { name: "I/O", colour: "#009e73" }, STATES[3]];
const ARRAYS = { uint8: Uint8Array, uint16: Uint16Array, uint32: Uint32Array, float64: Float64Array };

function unpack(_, value) {
  if (value?.base64 === undefined) return value;
  const text = atob(value.base64);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return new ARRAYS[value.dtype](bytes.buffer);
}

function rowNames(rows) {
  return rows.first.map((first, row) => (first === rows.last[row] ? `${first}` : `${first}–${rows.last[row]}`));
}

// At most so many ticks, and those of late ranks for certain.
function rankAxis(title, rows, most, more) {
  const names = rowNames(rows);
  const step = Math.ceil(names.length / most);
  const late = step > 1 && rows.late.filter(Boolean).length > 8 ? [] : count(names.length).filter((row) => rows.late[row]);
  const isClear = (row) => late.every((other) => Math.abs(other - row) >= step);
  const ticks = count(names.length).filter((row) => late.includes(row) || (row % step === 0 && isClear(row)));
  const ticktext = ticks.map((row) => (rows.late[row] ? `<b>late: ${names[row]}</b>` : names[row]));
  return axis(title, { tickvals: ticks, ticktext, showgrid: false, range: [names.length - 0.5, -0.5], ...more });
}

const rowsHeight = (rows) => 80 + rows.sizes.length * (rows.sizes.length > 12 ? 14 : 26);

function drawTimes({ times, rows }) {
  const unit = timeUnit(largest(times));
  const bars = times.map((values, state) => ({
    type: "bar",
    orientation: "h",
    name: BAR_PARTS[state].name,
    visible: state < 3 || largest(values) > 0,
    x: values.map((value) => value * unit.per),
    customdata: rowNames(rows).map((name, row) => `rank ${name}: ${BAR_PARTS[state].name} ${duration(values[row])}`),
    hovertemplate: "%{customdata}",
    marker: { color: BAR_PARTS[state].colour },
  }));
  return draw("times", bars, {
    height: rowsHeight(rows),
    barmode: "stack",
    xaxis: axis(`time (${unit.name})`),
    yaxis: rankAxis("rank", rows, 64, { fixedrange: true }),
  });
}

async function drawHeat({ heat, rows, length, ranks }, timeline) {
  const unit = timeUnit(length);
  const slice = length / heat[0].length;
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
      title: { text: "waiting" }, ticksuffix: "%", thickness: 12, outlinewidth: 0, ypad: 0,
      dtick: heat.length > 2 ? 50 : 100,
    },
    text: rowNames(rows).map((name) => heat[0].map(() => name)),
    hoverongaps: false,
    hovertemplate: `rank %{text} at %{x:.4~r} ${unit.name}: waiting %{z:.0f}%`,
  };
  const chart = await draw("heat", [map], {
    height: rowsHeight(rows),
    xaxis: axis(`time since the start (${unit.name})`, { showgrid: false }),
    yaxis: rankAxis("rank", rows, 64, { fixedrange: true }),
  });
  chart.on("plotly_click", ({ points: [point] }) => {
    const reach = Math.max(slice, timeline.usualSpan / 2);
    timeline.visit(point.x / unit.per - reach, point.x / unit.per + reach, ranks.indexOf(rows.first[point.y]));
  });
}

async function drawPacing({ pacing, ranks }, timeline) {
  const unit = timeUnit(largest(pacing.longest));
  const line = (name, values, style, more = () => "") => ({
    name,
    x: values.map((_, point) => point * pacing.step + 1),
    y: values.map((value) => value * unit.per),
    mode: values.length > 60 ? "lines" : "lines+markers",
    line: style,
    marker: { size: 5 },
    customdata: values.map((value, point) => `${name}${more(point)}: ${duration(value)}`),
    hovertemplate: "%{customdata}",
  });
  const lines = [
    line("iteration", pacing.length, { color: "#1b1f24", width: 3 }),
    line("busiest rank, without waits", pacing.most_busy, { color: "#d55e00", width: 1.5 }, (point) => ` (rank ${pacing.busiest_rank[point]})`),
    line("median rank, without waits", pacing.median_busy, { color: "#0072b2", width: 1.5, dash: "dot" }),
  ];
  if (pacing.step > 1) lines.push(line(`longest of ${pacing.step}`, pacing.longest, { color: "#9aa4af", width: 1 }));
  const chart = await draw("pacing", lines, {
    height: 250,
    hovermode: "x unified",
    xaxis: axis("iteration", { tickformat: "d", ...(pacing.count < 12 && { dtick: 1 }) }),
    yaxis: axis(`time (${unit.name})`, { rangemode: "tozero" }),
  });
  chart.on("plotly_click", ({ points: [{ pointIndex }] }) => {
    const [begin, end] = pacing.edges.slice(pointIndex, pointIndex + 2);
    timeline.visit(begin - (end - begin) / 2, end + (end - begin) / 2, ranks.indexOf(pacing.busiest_rank[pointIndex]));
  });
}

function drawMatrix(id, rows, values, { unit, colours, rowTitle, columnTitle, describe }) {
  const names = rowNames(rows);
  const map = {
    type: "heatmap",
    z: values.map((row) => row.map((value) => (value > 0 ? value * unit.per : null))),
    zmin: 0,
    zmax: largest(values) * unit.per || 1,
    xgap: 1,
    ygap: 1,
    colorscale: colours.map((colour, index) => [index / (colours.length - 1), colour]),
    colorbar: { title: { text: unit.name }, thickness: 12, outlinewidth: 0 },
    text: values.map((row, y) => row.map((_, x) => describe(names[y], names[x], y, x))),
    hoverongaps: false,
    hovertemplate: "%{text}",
  };
  const frame = { showline: true, mirror: true, linecolor: "#c5ccd3" };
  return draw(id, [map], {
    height: names.length > 8 ? 460 : 320,
    margin: { l: 60, r: 16, t: 16, b: 44 },
    xaxis: rankAxis(columnTitle, rows, 16, { ...frame, range: [-0.5, names.length - 0.5], tickangle: largest(rows.sizes) > 1 ? -90 : 0 }),
    yaxis: rankAxis(rowTitle, rows, 20, frame),
  });
}

function drawWaits({ waits, rows }) {
  return drawMatrix("waits", rows, waits, {
    unit: timeUnit(largest(waits)),
    colours: ["#fff3d9", "#e69f00", "#5c3000"],
    rowTitle: "waiting rank",
    columnTitle: "rank waited for",
    describe: (waiter, late, y, x) => `rank ${waiter} waits ${duration(waits[y][x])} for rank ${late}`,
  });
}

function drawTraffic({ traffic, rows }) {
  const power = Math.min(Math.max(Math.floor(Math.log10(largest(traffic.bytes)) / 3), 0), 4);
  const unit = { name: ["B", "kB", "MB", "GB", "TB"][power], per: 1000 ** -power };
  const size = (y, x) => (traffic.sizes_known ? `, ${Number((traffic.bytes[y][x] * unit.per).toPrecision(3))} ${unit.name}` : "");
  const bySize = traffic.sizes_known && largest(traffic.bytes) > 0;
  return drawMatrix("traffic", rows, bySize ? traffic.bytes : traffic.messages, {
    unit: bySize ? unit : { name: "messages", per: 1 },
    colours: ["#e3f2fb", "#56b4e9", "#003a5c"],
    rowTitle: "sending rank",
    columnTitle: "receiving rank",
    describe: (sender, receiver, y, x) => `rank ${sender} to ${receiver}: ${traffic.messages[y][x]} messages${size(y, x)}`,
  });
}

function drawRoofline({ roofline }) {
  const places = roofline.flatMap((point) => [point.flop_per_byte, point.peak_flop_per_s / point.peak_bytes_per_s]);
  const [left, right] = [Math.min(...places) / 5, Math.max(...places) * 5];
  const styles = [
    ["#0072b2", "circle", "solid"], ["#d55e00", "diamond", "dash"], ["#009e73", "square", "dot"],
    ["#cc79a7", "triangle-up", "dashdot"],
  ];
  const traces = [...new Set(roofline.map((point) => point.precision))].flatMap((precision, index) => {
    const points = roofline.filter((point) => point.precision === precision);
    const [color, symbol, dash] = styles[index % styles.length];
    const [peak, bandwidth] = ["peak_flop_per_s", "peak_bytes_per_s"].map((key) => largest(points.map((point) => point[key])));
    const corners = [left, peak / bandwidth, right];
    const isFirst = (point) => points.length < 40 && points.find((other) => other.name === point.name) === point;
    return [
      {
        name: `${asText(precision)} ceiling: ${(bandwidth / 1e9).toFixed(0)} GB/s, ${(peak / 1e9).toFixed(0)} GFLOP/s`,
        x: corners,
        y: corners.map((intensity) => Math.min(intensity * bandwidth, peak) / 1e9),
        mode: "lines",
        line: { color, dash },
        hoverinfo: "skip",
      },
      {
        showlegend: false,
        x: points.map((point) => point.flop_per_byte),
        y: points.map((point) => point.flop_per_s / 1e9),
        mode: "markers+text",
        marker: { color, symbol, size: 10, line: { color: "#fff", width: 1 } },
        text: points.map((point) => (isFirst(point) ? asText(point.name.slice(0, 40)) : "")),
        textposition: "top right", // a good kernel lies just under its line
        customdata: points.map((point) => `${asText(point.name)}, rank ${point.rank}, bound by ${point.bound ?? "?"}`),
        hovertemplate: "%{customdata}<br>%{x:.3~r} FLOP/byte, %{y:.3~r} GFLOP/s",
      },
    ];
  });
  const logarithmic = { type: "log", dtick: 1, tickformat: ",~r" };
  return draw("roofline", traces, {
    height: 420,
    showlegend: true,
    xaxis: axis("arithmetic intensity (FLOP/byte)", logarithmic),
    yaxis: axis("performance (GFLOP/s)", logarithmic),
  });
}

async function drawAll() {
  const data = JSON.parse(element("data").textContent, unpack);
  const timeline = data.timeline && new Timeline(data);
  const charts = {
    roofline: drawRoofline, times: drawTimes, heat: drawHeat, pacing: drawPacing,
    timeline: () => timeline.start(), waits: drawWaits, traffic: drawTraffic,
  };
  for (const [id, drawChart] of Object.entries(charts)) {
    await new Promise((resume) => setTimeout(resume)); // so that the answer shows at once
    if (element(id)) await drawChart(data, timeline);
  }
  document.body.dataset.drawn = "yes";
}

drawAll();
