// The timeline's view and its picked event, with the buttons, keys and gestures that change them.

const RANKS_IN_FOCUS = 16;
const ZOOM_FACTOR = 3;
const SHORTEST_SPAN_S = 1e-8;

class Timeline {
  constructor(data) {
    this.lanes = new Lanes(data);
    this.phases = data.phases;
    const perRank = this.lanes.lanes_per_rank;
    this.lateLanes = new Set(data.late.flatMap((rank) => count(perRank).map((lane) => rank * perRank + lane)));
    this.usualSpan = this.lanes.focus.end - this.lanes.focus.begin;
    this.lanesInFocus = Math.min(this.lanes.count, RANKS_IN_FOCUS * perRank);
    this.height = Math.max(this.lanesInFocus * (perRank > 1 ? 20 : 30), Math.min(this.lanes.count * 44, 200));
    this.picked = null; // a lane and an event
    this.onShow = () => {};
  }

  async start() {
    const chart = await this.showWait(this.lanes.focus);
    this.mark = new Mark("timeline");
    this.pick(this.picked);
    this.listenToButtons();
    this.listenToKeys(chart);
    this.listenToMouse(chart);
  }

  listenToButtons() {
    const actions = {
      "show-focus": () => this.showWait(this.lanes.focus),
      "show-all": () => this.showAll(),
      "zoom-in": () => this.zoom(1 / ZOOM_FACTOR),
      "zoom-out": () => this.zoom(ZOOM_FACTOR),
      earlier: () => this.pan(-0.5, 0),
      later: () => this.pan(0.5, 0),
      "lower-ranks": () => this.pan(0, -0.5),
      "higher-ranks": () => this.pan(0, 0.5),
      "with-messages": () => this.redraw(),
      "with-path": () => this.redraw(),
    };
    for (const [id, action] of Object.entries(actions)) element(id)?.addEventListener("click", action);
  }

  listenToKeys(chart) {
    onKeys(chart, {
      "+": () => this.zoom(1 / ZOOM_FACTOR),
      "=": () => this.zoom(1 / ZOOM_FACTOR),
      "-": () => this.zoom(ZOOM_FACTOR),
      0: () => this.showAll(),
      ArrowLeft: () => this.pickAlong(-1),
      ArrowRight: () => this.pickAlong(1),
      ArrowUp: () => this.pickAcross(-1),
      ArrowDown: () => this.pickAcross(1),
      "Shift+ArrowLeft": () => this.pan(-0.5, 0),
      "Shift+ArrowRight": () => this.pan(0.5, 0),
      "Shift+ArrowUp": () => this.pan(0, -0.5),
      "Shift+ArrowDown": () => this.pan(0, 0.5),
      Enter: () => this.zoomToPicked(),
      Escape: () => this.pick(null),
    });
  }

  listenToMouse(chart) {
    const { per } = this.lanes.unit;
    onDoubleClick(chart, () => this.showAll());
    chart.on("plotly_relayout", (change) => {
      if (!Object.keys(change).some((key) => key.includes("axis.range"))) return;
      const [begin, end] = chart.layout.xaxis.range.map((time) => time / per);
      const [bottom, top] = chart.layout.yaxis.range.map((lane) => Math.round(lane + 0.5));
      this.show({ begin, end, top, bottom });
    });
    // The event under the pointer counts, even if Plotly reports a message that is near it.
    chart.on("plotly_click", ({ event: click }) => {
      if (click.detail > 1) return;
      const { begin, end, top, bottom } = this.view;
      const area = chart.querySelector(".nsewdrag").getBoundingClientRect();
      const lane = Math.floor(top + ((click.clientY - area.top) / area.height) * (bottom - top));
      this.pickAt(clamp(lane, top, bottom - 1), begin + ((click.clientX - area.left) / area.width) * (end - begin));
      chart.focus({ preventScroll: true });
    });
  }

  // Choosing the view

  showAll() {
    return this.show({ begin: 0, end: this.lanes.length, top: 0, bottom: this.lanes.count });
  }

  // Show a typical wait, and pick it. If the waiting rank is too far from the late one, pick the late rank's work.
  showWait({ begin, end, late_rank: late, waiting_rank: waiting, waiting_at: time }) {
    const drawn = this.show({ begin, end, ...this.lanesAround(late ?? 0) });
    if (late === null) return drawn;
    const lanesOf = (rank) => count(this.lanes.lanes_per_rank).map((lane) => rank * this.lanes.lanes_per_rank + lane);
    const waitsThere = (lane) => {
      const event = this.lanes.eventAt(lane, time);
      return event >= 0 && STATES[this.lanes.stateOf(event)]?.name === "wait";
    };
    const waitingLane = lanesOf(waiting).find((lane) => lane >= this.view.top && lane < this.view.bottom && waitsThere(lane));
    this.pickAt(waitingLane ?? lanesOf(late)[0], time);
    return drawn;
  }

  // Bring the timeline into the window, and give it the keyboard.
  enter() {
    element("timeline-section").scrollIntoView();
    element("timeline").focus({ preventScroll: true });
  }

  lanesAround(rank) {
    const top = (rank - RANKS_IN_FOCUS / 2) * this.lanes.lanes_per_rank;
    return { top, bottom: top + this.lanesInFocus };
  }

  // Zoom around the picked event, or else around the middle. Few ranks stay as they are, unless some are hidden.
  zoom(factor) {
    const { begin, end, top, bottom } = this.view;
    const time = this.picked ? clamp(this.pickedMiddle(), begin, end) : (begin + end) / 2;
    const lane = this.picked ? this.picked.lane : (top + bottom) / 2;
    const reach = ((end - begin) * factor) / 2;
    const wanted = Math.round((bottom - top) * factor);
    const laneCount = factor > 1 ? wanted : Math.max(wanted, Math.min(bottom - top, this.lanesInFocus));
    const newTop = laneCount === bottom - top ? top : Math.round(lane - laneCount / 2);
    return this.show({ begin: time - reach, end: time + reach, top: newTop, bottom: newTop + laneCount });
  }

  zoomToPicked() {
    if (!this.picked) return;
    const { lane, event } = this.picked;
    const [start, end] = [this.lanes.startOf(event), this.lanes.endOf(lane, event)];
    const hasManyLanes = this.view.bottom - this.view.top > this.lanesInFocus;
    const lanes = hasManyLanes ? this.lanesAround(Math.floor(lane / this.lanes.lanes_per_rank)) : this.view;
    this.show({ ...lanes, begin: start - (end - start), end: end + (end - start) });
  }

  // Move by shares of the view's width and height.
  pan(across, down) {
    const { begin, end, top, bottom } = this.view;
    const time = across * (end - begin);
    const lanes = Math.sign(down) * Math.ceil(Math.abs(down) * (bottom - top));
    return this.show({ begin: begin + time, end: end + time, top: top + lanes, bottom: bottom + lanes });
  }

  // Show a view, after moving it to lie within the run.
  show({ begin, end, top, bottom }) {
    const span = clamp(end - begin, SHORTEST_SPAN_S, this.lanes.length);
    const laneCount = clamp(bottom - top, 1, this.lanes.count);
    const first = clamp(begin, 0, this.lanes.length - span);
    const firstLane = clamp(top, 0, this.lanes.count - laneCount);
    this.view = { begin: first, end: first + span, top: firstLane, bottom: firstLane + laneCount };
    this.pick(this.picked && this.isInView(this.picked) ? this.picked : null);
    this.onShow(this.view);
    return this.redraw();
  }

  redraw() {
    const { begin, end, top, bottom } = this.view;
    const { unit } = this.lanes;
    const picture = new Picture(this.lanes, this.view, element("timeline").clientWidth - LEFT_MARGIN - 16, this.height);
    const traces = picture.traces(element("with-messages")?.checked, element("with-path")?.checked);
    element("timeline-note").textContent = picture.notes.join(" ");
    const zooming = { fixedrange: false, showgrid: false };
    return draw("timeline", traces, {
      height: this.height + 94,
      margin: { l: LEFT_MARGIN, r: 16, t: 22, b: 44 },
      showlegend: true,
      legend: { orientation: "h", x: 0, y: 1, yref: "container", yanchor: "top", itemclick: false, itemdoubleclick: false },
      barmode: "overlay",
      hovermode: "closest",
      hoverdistance: 6,
      xaxis: axis(`time since the start (${unit.name})`, { ...zooming, range: [begin * unit.per, end * unit.per], ticks: "outside", tickangle: 0 }),
      yaxis: axis("rank", { ...zooming, range: [bottom - 0.5, top - 0.5], ...this.ticks() }),
      ...phaseMarks("timeline", this.phases, begin, end, unit),
    });
  }

  // As many ticks as there is room for, and those of late ranks for certain.
  ticks() {
    const { top, bottom } = this.view;
    const step = 2 ** Math.max(Math.ceil(Math.log2((14 * (bottom - top)) / this.height)), 0);
    const shown = count(bottom - top).map((lane) => lane + top);
    const lanes = spacedTicks(shown, shown.filter((lane) => this.lateLanes.has(lane)), step);
    const label = (lane) => (this.lateLanes.has(lane) ? `<b>late: ${this.lanes.name(lane)}</b>` : this.lanes.name(lane));
    return { tickvals: lanes, ticktext: lanes.map(label) };
  }

  // Picking an event

  isInView({ lane, event }) {
    const { begin, end, top, bottom } = this.view;
    return lane >= top && lane < bottom && this.lanes.startOf(event) < end && this.lanes.endOf(lane, event) > begin;
  }

  pickedMiddle() {
    const { lane, event } = this.picked;
    return (this.lanes.startOf(event) + this.lanes.endOf(lane, event)) / 2;
  }

  // Mark and describe an event, or none.
  pick(picked) {
    this.picked = picked;
    element("timeline-picked").textContent = picked ? this.lanes.describeFully(picked.lane, picked.event) : "";
    if (!picked) return this.mark?.place(null);
    const { begin, end, top, bottom } = this.view;
    this.mark?.place({
      left: (this.lanes.startOf(picked.event) - begin) / (end - begin),
      right: (this.lanes.endOf(picked.lane, picked.event) - begin) / (end - begin),
      top: (picked.lane - top) / (bottom - top),
      bottom: (picked.lane + 1 - top) / (bottom - top),
    });
  }

  pickAt(lane, time) {
    const event = this.lanes.eventAt(lane, time);
    this.pick(event < 0 ? null : { lane, event, time });
    if (event < 0) element("timeline-picked").textContent = `This page has no single events at ${this.lanes.moment(time)}.`;
  }

  pickMiddle() {
    const { begin, end, top, bottom } = this.view;
    this.pickAt(Math.floor((top + bottom - 1) / 2), (begin + end) / 2);
  }

  // Pick the lane's next or previous event, and follow it if it is out of view.
  pickAlong(direction) {
    if (!this.picked) return this.pickMiddle();
    const { lane } = this.picked;
    const event = this.lanes.neighbour(lane, this.picked.event, direction);
    if (event < 0) return;
    if (!this.isInView({ lane, event })) {
      const nearEdge = direction > 0 ? this.lanes.startOf(event) : this.lanes.endOf(lane, event);
      const reach = (this.view.end - this.view.begin) / 2;
      this.show({ ...this.view, begin: nearEdge - reach, end: nearEdge + reach });
    }
    const start = Math.max(this.lanes.startOf(event), this.view.begin);
    const end = Math.min(this.lanes.endOf(lane, event), this.view.end);
    this.pick({ lane, event, time: (start + end) / 2 });
  }

  // Pick what the next or previous lane does at the same time.
  pickAcross(direction) {
    if (!this.picked) return this.pickMiddle();
    const lane = clamp(this.picked.lane + direction, 0, this.lanes.count - 1);
    const time = clamp(this.picked.time, this.view.begin, this.view.end);
    if (lane < this.view.top || lane >= this.view.bottom) this.pan(0, direction / 2);
    this.pickAt(lane, time);
  }
}
