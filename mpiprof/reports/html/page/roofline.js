// The roofline of the kernels that ncu measured.

const ROOFLINE_HEIGHT = 440;
const LABEL_HEIGHT = 14;
const LONGEST_KERNEL_LABEL = 30;
const PRECISION_STYLES = [
  { color: "#0072b2", symbol: "circle", dash: "solid" },
  { color: "#d55e00", symbol: "diamond", dash: "dash" },
  { color: "#009e73", symbol: "square", dash: "dot" },
  { color: "#cc79a7", symbol: "triangle-up", dash: "dashdot" },
];

function roofAndPoints(precision, points, style, xRange, hasSeveralRanks) {
  const peak = largest(points.map((point) => point.peak_flop_per_s));
  const bandwidth = largest(points.map((point) => point.peak_bytes_per_s));
  const corners = [10 ** xRange[0], peak / bandwidth, 10 ** xRange[1]];
  const figure = (value) => Number(value.toPrecision(3)).toLocaleString("en");
  const tooltip = (point) =>
    `${asText(point.name)}${hasSeveralRanks ? `, rank ${point.rank}` : ""}: ${asText(percent(point.share_of_roof))} of the roofline.` +
    `<br>${figure(point.flop_per_byte)} FLOP/byte, ${figure(point.flop_per_s / 1e9)} GFLOP/s`;
  const roof = {
    name: `${asText(precision)}: ${figure(bandwidth / 1e9)} GB/s, ${figure(peak / 1e9)} GFLOP/s`,
    x: corners,
    y: corners.map((intensity) => Math.min(intensity * bandwidth, peak) / 1e9),
    mode: "lines",
    line: { color: style.color, dash: style.dash },
  };
  const kernels = {
    showlegend: false,
    x: points.map((point) => point.flop_per_byte),
    y: points.map((point) => point.flop_per_s / 1e9),
    mode: "markers",
    marker: { color: style.color, symbol: style.symbol, size: 10, line: { color: "#fff", width: 1 } },
    customdata: points.map(tooltip),
  };
  return [roof, kernels];
}

// Name each kernel beside its point, the longest kernel first, on a side where the name covers nothing else.
function kernelLabels(points, xRange, yRange, area) {
  const logs = (point) => ({ x: Math.log10(point.flop_per_byte), y: Math.log10(point.flop_per_s / 1e9) });
  const pixels = ({ x, y }) => ({
    x: ((x - xRange[0]) / (xRange[1] - xRange[0])) * area.width,
    y: ((y - yRange[0]) / (yRange[1] - yRange[0])) * area.height,
  });
  const overlap = (a, b) => 2 * Math.abs(a.x - b.x) < a.width + b.width && 2 * Math.abs(a.y - b.y) < a.height + b.height;
  const isInside = (box) => box.x > box.width / 2 && box.x < area.width - box.width / 2 && box.y > box.height / 2;
  const taken = points.map((point) => ({ ...pixels(logs(point)), width: 10, height: 10 }));
  const named = new Set();
  const labels = [];
  for (const point of points) {
    if (named.has(point.name)) continue;
    named.add(point.name);
    const text = fitted(point.name, LONGEST_KERNEL_LABEL * PIXELS_PER_LETTER);
    const size = { width: text.length * PIXELS_PER_LETTER, height: LABEL_HEIGHT + 2 };
    const centre = pixels(logs(point));
    const aside = size.width / 2 + 7;
    // A good kernel lies just under its line, so the places below and to the right come first.
    const shifts = [[aside, -8], [0, -15], [-aside, -8], [aside, 8], [0, 15], [-aside, 8]];
    const boxAt = ([x, y]) => ({ x: centre.x + x, y: centre.y + y, ...size });
    const shift = shifts.find((shift) => isInside(boxAt(shift)) && !taken.some((other) => overlap(boxAt(shift), other)));
    if (!shift) continue;
    taken.push(boxAt(shift));
    labels.push({ ...logs(point), text: asText(text), xshift: shift[0], yshift: shift[1], showarrow: false, borderpad: 0, bgcolor: "#fff" });
  }
  return labels;
}

async function drawRoofline({ roofline }) {
  const logRange = (values, margin) => [Math.log10(Math.min(...values) / margin), Math.log10(Math.max(...values) * margin)];
  const xRange = logRange(roofline.flatMap((point) => [point.flop_per_byte, point.peak_flop_per_s / point.peak_bytes_per_s]), 5);
  const yRange = logRange(roofline.flatMap((point) => [point.flop_per_s / 1e9, point.peak_flop_per_s / 1e9]), 3);
  const hasSeveralRanks = roofline.some((point) => point.rank !== roofline[0].rank);
  const traces = [...new Set(roofline.map((point) => point.precision))].flatMap((precision, index) => {
    const points = roofline.filter((point) => point.precision === precision);
    return roofAndPoints(precision, points, PRECISION_STYLES[index % PRECISION_STYLES.length], xRange, hasSeveralRanks);
  });
  const logarithmic = { type: "log", dtick: 1, exponentformat: "power", minexponent: 4, tickangle: 0 };
  const chart = await draw("roofline", traces, {
    height: ROOFLINE_HEIGHT,
    showlegend: true,
    xaxis: axis("arithmetic intensity (FLOP/byte)", { ...logarithmic, range: xRange }),
    yaxis: axis("performance (GFLOP/s)", { ...logarithmic, range: yRange }),
  });
  await Plotly.relayout(chart, { annotations: kernelLabels(roofline, xRange, yRange, plotArea(chart)) });
}
