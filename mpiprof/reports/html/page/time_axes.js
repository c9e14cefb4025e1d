// What the heat map and the timeline share: the marks of the run's phases, and a frame around a part of the chart.

// The rectangle between a chart's axes, in pixels from the chart's corner.
function plotArea(chart) {
  const area = chart.querySelector(".nsewdrag");
  const [left, top, width, height] = ["x", "y", "width", "height"].map((name) => Number(area.getAttribute(name)));
  return { left, top, width, height };
}

// A frame that lies over a chart. It is no shape of Plotly's, since moving such a shape draws the whole chart anew.
class Mark {
  constructor(id) {
    this.chart = element(id);
    this.frame = element(`${id}-mark`);
    this.chart.on("plotly_afterplot", () => this.place(this.sides));
  }

  // The sides are shares of the plot area's width and height. Without them, the mark is hidden.
  place(sides) {
    this.sides = sides;
    this.frame.hidden = !sides;
    if (!sides) return;
    const area = plotArea(this.chart);
    const [left, right] = [sides.left, sides.right].map((share) => area.left + clamp(share, 0, 1) * area.width);
    const [top, bottom] = [sides.top, sides.bottom].map((share) => area.top + clamp(share, 0, 1) * area.height);
    Object.assign(this.frame.style, { left: `${left}px`, top: `${top}px`, width: `${right - left}px`, height: `${bottom - top}px` });
  }
}

// The layout that marks the phases between two times: a line where each begins, and its name where that fits.
function phaseMarks(id, phases, begin, end, unit) {
  const pixelsPerSecond = (element(id).clientWidth - 2 * LEFT_MARGIN) / (end - begin);
  const shapes = [];
  const annotations = [];
  for (const phase of phases) {
    const from = Math.max(phase.begin, begin);
    const to = Math.min(phase.end, end);
    if (to <= from) continue;
    if (from > begin) {
      const x = from * unit.per;
      const line = { color: INK, width: 1.5, dash: "dash" };
      shapes.push({ type: "line", x0: x, x1: x, yref: "paper", ysizemode: "scaled", y0: 0, y1: 1.02, line });
    }
    const fits = (to - from) * pixelsPerSecond > phase.name.length * PIXELS_PER_LETTER;
    const label = { text: phase.name, yref: "paper", y: 1, yanchor: "bottom", showarrow: false };
    if (fits) annotations.push({ ...label, x: ((from + to) / 2) * unit.per });
  }
  return { shapes, annotations };
}
