// The charts of a scaling study.

// Okabe and Ito's colours. Each line has a symbol of its own too.
const COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00"];
const SYMBOLS = ["circle", "square", "diamond", "triangle-up", "triangle-down"];
const GREY = "#505a66";
const MARGIN = { l: 60, r: 16, t: 30, b: 44 };

function sizeAxis(sizes) {
  const ranks = sizes.map((size) => size.ranks);
  return axis("ranks", { type: "log", tickvals: ranks, ticktext: ranks.map(String) });
}

// Times span orders of magnitude, so each tick has a unit of its own.
function timeAxis(times) {
  const logs = times.filter((time) => time > 0).map(Math.log10);
  const range = [Math.min(...logs) - 0.15, Math.max(...logs) + 0.15];
  const span = range[1] - range[0];
  const digits = span > 3 ? [1] : span > 1 ? [1, 2, 5] : [1, 1.5, 2, 3, 5, 7];
  const decades = count(Math.ceil(span) + 1).map((step) => 10 ** (Math.floor(range[0]) + step));
  const tickvals = decades.flatMap((decade) => digits.map((digit) => digit * decade));
  return axis("time", { type: "log", range, tickvals, ticktext: tickvals.map(duration) });
}

function guide(name, sizes, values, dash) {
  const line = { color: GREY, dash, width: 1.5 };
  return { name, x: sizes.map((size) => size.ranks), y: values, mode: "lines", line };
}

// A line through the sizes. `number` chooses its colour and its symbol, and `asWords` writes a value for the tooltip.
function series(name, sizes, values, asWords, number = 0) {
  return {
    name: asText(name),
    x: sizes.map((size) => size.ranks),
    y: values,
    mode: "lines+markers",
    line: { color: COLOURS[number] },
    marker: { size: 9, symbol: sizes.map((size) => (size.spoiled ? "x" : SYMBOLS[number])) },
    customdata: sizes.map((size, index) => `${asText(name)} on ${size.ranks}: ${asText(asWords(values[index]))}`),
  };
}

function drawTime({ sizes }) {
  const measured = series("measured", sizes, sizes.map((size) => size.time), duration);
  measured.error_y = {
    array: sizes.map((size) => size.longest - size.time),
    arrayminus: sizes.map((size) => size.time - size.shortest),
    visible: sizes.some((size) => size.longest > size.shortest),
  };
  const ideal = guide("ideal", sizes, sizes.map((size) => size.ideal), "dash");
  const yaxis = timeAxis(sizes.flatMap((size) => [size.ideal, size.shortest, size.longest]));
  return draw("time", [measured, ideal], { height: 320, margin: MARGIN, xaxis: sizeAxis(sizes), yaxis });
}

function drawEfficiency({ sizes, wanted }) {
  const shares = sizes.map((size) => size.efficiency);
  const lines = [series("efficiency", sizes, shares, percent), guide(percent(wanted), sizes, sizes.map(() => wanted), "dot")];
  const yaxis = axis("efficiency", { range: [0, 1.08 * largest(shares)], tickformat: ".0%" });
  return draw("efficiency", lines, { height: 320, margin: MARGIN, xaxis: sizeAxis(sizes), yaxis });
}

function drawParts({ sizes, limits }) {
  // A part that takes next to no time at some size would stretch the axis, so that point is left out.
  const shown = (times) => times.map((time, index) => (time > sizes[index].time / 1000 ? time : null));
  const lines = limits.map((limit, number) => series(limit.name, sizes, shown(limit.times), duration, number));
  lines.push(guide("the whole run, if ideal", sizes, sizes.map((size) => size.ideal), "dash"));
  const yaxis = timeAxis(lines.flatMap((line) => line.y));
  return draw("parts", lines, { height: 380, margin: MARGIN, xaxis: sizeAxis(sizes), yaxis });
}

drawCharts({ time: drawTime, efficiency: drawEfficiency, parts: drawParts });
