// One view of the timeline as Plotly's traces: bars where events are few, and otherwise shares of each pixel.

const MOST_BARS = 2500;
const MOST_ARROWS = 600;
const MOST_PATH_STEPS = 1500;

class Picture {
  // The view has the times `begin` and `end`, and the lanes from `top` to before `bottom`. The size is in pixels.
  constructor(lanes, view, width, height) {
    Object.assign(this, view, { lanes, width, height, span: view.end - view.begin, per: lanes.unit.per });
    this.notes = []; // on what the picture leaves out
  }

  traces(withMessages, withPath) {
    const { lanes } = this;
    let events = 0;
    for (let lane = this.top; lane < this.bottom; lane++) events += lanes.search(lane, this.end) - lanes.search(lane, this.begin) + 1;
    const inDetail = !lanes.shares || (this.begin >= lanes.detail.begin && this.end <= lanes.detail.end);
    const asBars = inDetail && events <= MOST_BARS && (this.bottom - this.top) * 4 <= this.height;
    if (!asBars) this.notes.push("Each row stacks the states' shares of the time, with work at the bottom. Zoom in for single events.");
    if (!inDetail) {
      const [from, to] = [lanes.detail.begin, lanes.detail.end].map(duration);
      this.notes.push(`This page has those from ${from} to ${to} only; --perfetto exports them all.`);
    }
    return [
      ...(asBars ? this.bars() : [this.pixels()]),
      ...this.key(),
      ...(withMessages ? this.arrows() : []),
      ...(withPath ? this.criticalPath() : []),
    ];
  }

  // Traces without points, which keep the legend the same in all views.
  key() {
    const states = STATES.filter((_, state) => this.lanes.labels.some(([doing]) => doing === state));
    return states.map((state) => ({ type: "bar", orientation: "h", name: state.name, x: [null], y: [null], marker: fill(state) }));
  }

  // A trace for each state that is in view.
  bars() {
    const bars = STATES.map(() => ({ base: [], x: [], y: [], text: [], customdata: [], edge: [] }));
    const isTall = this.height / (this.bottom - this.top) >= 16;
    for (let lane = this.top; lane < this.bottom; lane++) {
      this.lanes.forEachEvent(lane, this, (start, end, state, name, event) => {
        const pixels = ((end - start) / this.span) * this.width;
        const trace = bars[state];
        trace.base.push(start * this.per);
        trace.x.push((end - start) * this.per);
        trace.y.push(lane);
        trace.text.push(isTall ? asText(fitted(name, pixels)) : "");
        trace.customdata.push(asText(this.lanes.describe(lane, event)));
        trace.edge.push(pixels > 4 ? 0.6 : 0);
      });
    }
    const style = { type: "bar", orientation: "h", width: 0.84, showlegend: false };
    const labels = { textposition: "inside", insidetextanchor: "start", textangle: 0, constraintext: "none" };
    const traces = bars.map(({ edge, ...points }, state) => ({
      ...style,
      ...labels,
      ...points,
      marker: { ...fill(STATES[state]), line: { color: "#fff", width: edge } },
      textfont: { color: STATES[state].ink, size: 11 },
    }));
    return traces.filter((trace) => trace.x.length);
  }

  // For each row of lanes and column of time, the share of each state, summed over the row's lanes.
  addUp(rows, columns, lanesPerRow) {
    const { shares, length, detail } = this.lanes;
    const sums = new Float64Array(rows * columns * NOTHING);
    const width = this.span / columns;
    const slices = shares ? shares.length / this.lanes.count / NOTHING : 0;
    for (let lane = this.top; lane < this.bottom; lane++) {
      const offset = Math.floor((lane - this.top) / lanesPerRow) * columns;
      const add = (start, end, state, weight) => {
        const [from, to] = [Math.max((start - this.begin) / width, 0), Math.min((end - this.begin) / width, columns)];
        for (let column = Math.floor(from); column < to && from < to; column++) {
          sums[(offset + column) * NOTHING + state] += weight * (Math.min(to, column + 1) - Math.max(from, column));
        }
      };
      this.lanes.forEachEvent(lane, this, (start, end, state) => add(start, end, state, 1));
      for (let slice = 0; slice < slices; slice++) {
        const [start, end] = [(slice * length) / slices, ((slice + 1) * length) / slices];
        for (let state = 0; state < NOTHING; state++) {
          const share = shares[(lane * slices + slice) * NOTHING + state] / 255;
          if (!share) continue;
          add(start, Math.min(end, detail.begin), state, share);
          add(Math.max(start, detail.end), end, state, share);
        }
      }
    }
    return sums;
  }

  // A pixel's commonest state would hide all others, so each column of a row is a small stacked bar.
  pixels() {
    const perRank = this.lanes.lanes_per_rank;
    const lanes = this.bottom - this.top;
    const lanesPerRow = lanes * 4 <= this.height ? 1 : perRank * Math.ceil((lanes * 2) / this.height / perRank);
    const rows = Math.ceil(lanes / lanesPerRow);
    const columns = clamp(this.width, 100, 1000);
    const levels = clamp(Math.floor(this.height / rows / 2), 1, 12);
    const filled = levels > 3 ? levels - 1 : levels;
    const sums = this.addUp(rows, columns, lanesPerRow);
    const z = count(rows * levels).map((line) => {
      const [row, level] = [Math.floor(line / levels), line % levels];
      const lanesHere = Math.min(lanesPerRow, lanes - row * lanesPerRow);
      return count(columns).map((column) => {
        // Where levels are few, a threshold that varies keeps the shares right over several pixels.
        const between = filled > 6 ? 0.5 : (0.5 + column * 0.7548777 + row * 0.5698403) % 1;
        let rest = ((filled - 1 - level + between) / filled) * lanesHere;
        for (let state = 0; state < NOTHING && level < filled; state++) {
          rest -= sums[(row * columns + column) * NOTHING + state];
          if (rest < 0) return state;
        }
        return null;
      });
    });
    const [dx, dy] = [(this.span / columns) * this.per, lanesPerRow / levels];
    return {
      type: "heatmap", z, dx, dy, x0: this.begin * this.per + dx / 2, y0: this.top - 0.5 + dy / 2,
      zmin: 0, zmax: STATES.length - 1, showscale: false, hoverinfo: "none",
      colorscale: STATES.map(({ colour }, state) => [state / (STATES.length - 1), colour]),
    };
  }

  arrows() {
    const { from, to, sent, received } = this.lanes.messages;
    const isShown = (lane) => lane >= this.top && lane < this.bottom;
    const shown = [];
    let leaving = 0;
    for (let message = 0; message < from.length; message++) {
      if (this.lanes.seconds(received[message]) < this.begin || this.lanes.seconds(sent[message]) > this.end) continue;
      leaving += isShown(from[message]) !== isShown(to[message]);
      if (isShown(from[message]) && isShown(to[message])) shown.push(message);
    }
    if (leaving) this.notes.push(`${leaving} messages to or from other ranks are not drawn.`);
    if (shown.length > MOST_ARROWS) this.notes.push("Zoom in to see the messages.");
    if (shown.length > MOST_ARROWS || !shown.length) return [];

    // An arrow has a point at each end and one in its middle, all with its tooltip. A null parts it from the next.
    const along = (first, last) => [first, (first + last) / 2, last, null];
    const time = (ticks) => this.lanes.seconds(ticks) * this.per;
    const sizes = shown.flatMap(() => [0, 0, 7, 0]);
    return [{
      name: "message",
      mode: "lines+markers",
      x: shown.flatMap((message) => along(time(sent[message]), time(received[message]))),
      y: shown.flatMap((message) => along(from[message], to[message])),
      customdata: shown.flatMap((message) => Array(4).fill(this.lanes.describeMessage(message))),
      line: { color: "#333", width: 0.8 },
      marker: { symbol: "arrow", angleref: "previous", size: sizes, opacity: 1, line: { width: 0 } },
    }];
  }

  criticalPath() {
    const { rank, start, end, whole } = this.lanes.path;
    const perRank = this.lanes.lanes_per_rank;
    if (!whole && (this.begin < start[0] || this.end > end.at(-1))) {
      this.notes.push(`This page has the critical path from ${duration(start[0])} to ${duration(end.at(-1))} only.`);
    }
    const line = { x: [], y: [] };
    for (let step = 0; step < rank.length; step++) {
      if (end[step] < this.begin || start[step] > this.end) continue;
      // Under the rank's bar, or between its two, where it covers no name.
      const y = rank[step] * perRank + (perRank > 1 ? 0.5 : 0.4);
      line.x.push(start[step] * this.per, end[step] * this.per);
      line.y.push(y, y);
    }
    if (line.x.length > 2 * MOST_PATH_STEPS) this.notes.push("Zoom in to see the critical path.");
    if (line.x.length > 2 * MOST_PATH_STEPS || !line.x.length) return [];
    // Only the stays on a rank are thick: jumps between ranks take no time, and would cover the picture.
    const withGaps = (values) => values.flatMap((value, index) => (index % 2 ? [value, null] : [value]));
    const jumps = { ...line, mode: "lines", line: { color: "#000", width: 1, dash: "dot" }, showlegend: false, visible: line.x.length <= 120 };
    return [jumps, { name: "critical path", mode: "lines", x: withGaps(line.x), y: withGaps(line.y), line: { color: "#000", width: 4 } }];
  }
}
