// The flame graph, which is Plotly's icicle chart. A box is a number, and box 0 holds all others.

const ROW_HEIGHT = 22;
const THINNEST_BOX_PIXELS = 2;
const LEAST_SHARE_OF_PICKED = 0.02; // of the graph's width. The graph zooms in on a picked box that is thinner
// From even to uneven. Dark text can be read on each.
const WARM = ["#eceff2", "#fdebc8", "#fad08c", "#f5b04f", "#ee8f2e"];
const COOL = "#b9ddf5";

class Flame {
  constructor({ flame }) {
    Object.assign(this, flame);
    this.boxes = count(this.parent.length); // a box comes after its caller
    this.depth = [];
    for (const box of this.boxes) this.depth.push(box ? this.depth[this.parent[box]] + 1 : 0);
    this.views = [this.viewOfAll(), ...this.comparisons.flatMap((comparison) => this.viewsOf(comparison))];
    this.view = this.views[0];
    this.root = 0; // the box that fills the width
    this.picked = null;
    this.matches = [];
  }

  // A view has the width of each box in seconds, and says how to colour, label and describe a box.
  viewOfAll() {
    const { mean, most, most_rank: mostRank } = this;
    const isCompared = (box) => this.rank_count > 1 && box > 0;
    const ratio = (box) => (isCompared(box) ? most[box] / mean[box] : 1);
    const times = (box) => `${Number(ratio(box).toPrecision(2))}×`;
    return {
      name: "all ranks",
      key: "A box has the mean rank's time, and then the slowest rank's as a multiple. It is darkest from 2× on.",
      width: mean,
      colour: (box) => warmth(ratio(box) - 1),
      figures: (box) => duration(mean[box]) + (isCompared(box) ? `, ${times(box)}` : ""),
      describe: (box) => {
        const time = `${duration(mean[box])}, ${percent(mean[box] / mean[0])} of the sampled time.`;
        return isCompared(box) ? `${time} Rank ${mostRank[box]} takes longest: ${duration(most[box])}, ${times(box)} the mean.` : time;
      },
    };
  }

  viewsOf({ ranks, late, others }) {
    const view = (name, width, otherName, otherWidth) => ({
      name: `${name} against ${otherName}`,
      key: `A box has the time of ${name}, and then that of ${otherName}. Orange is longer, and blue is shorter.`,
      width,
      colour: (box) => (width[box] < 0.9 * otherWidth[box] ? COOL : warmth(width[box] / otherWidth[box] - 1)),
      figures: (box) => `${duration(width[box])} vs ${duration(otherWidth[box])}`,
      describe: (box) => `${duration(width[box])} on ${name}, against ${duration(otherWidth[box])} on ${otherName}.`,
    });
    return [view(`late ${ranks}`, late, "the others", others), view("the others", others, `late ${ranks}`, late)];
  }

  async start() {
    const chart = await this.redraw();
    const chooser = element("flame-view");
    chooser?.append(...this.views.map((view) => new Option(view.name)));
    chooser?.addEventListener("change", () => this.chooseView(chooser.selectedIndex));
    chart.on("plotly_icicleclick", ({ points: [point] }) => {
      this.picked = Number(point.id);
      this.zoomTo(this.picked);
      return false; // Plotly's own zoom would hide the callers
    });
    const search = element("flame-search");
    search.addEventListener("input", () => this.search(search.value));
    onKeys(search, { Enter: () => this.pickNextMatch() });
    element("flame-in").addEventListener("click", () => this.zoomIn());
    element("flame-out").addEventListener("click", () => this.zoomOut());
    element("flame-all").addEventListener("click", () => this.zoomTo(0));
    onKeys(element("flame-window"), {
      ArrowUp: () => this.move((box) => this.parent[box]),
      ArrowDown: () => this.move((box) => this.callees(box)[0]),
      ArrowLeft: () => this.move((box) => this.sibling(box, -1)),
      ArrowRight: () => this.move((box) => this.sibling(box, 1)),
      Enter: () => this.zoomIn(),
      "+": () => this.zoomIn(),
      "=": () => this.zoomIn(),
      "-": () => this.zoomOut(),
      0: () => this.zoomTo(0),
    });
  }

  // The widest first, as they are drawn.
  callees(caller) {
    const { width } = this.view;
    return this.boxes.filter((box) => this.parent[box] === caller && width[box] > 0).sort((a, b) => width[b] - width[a]);
  }

  sibling(box, direction) {
    const siblings = this.callees(this.parent[box]);
    return siblings[siblings.indexOf(box) + direction];
  }

  // A box with its callers, the outermost first.
  pathTo(box) {
    return box < 0 ? [] : [...this.pathTo(this.parent[box]), box];
  }

  chooseView(number) {
    this.view = this.views[number];
    if (element("flame-view")) element("flame-view").selectedIndex = number;
    this.root = 0;
    this.search(element("flame-search").value);
  }

  showCause(cause) {
    const { comparison, box } = this.causes[cause];
    this.picked = null;
    this.chooseView(comparison === null ? 0 : 1 + 2 * comparison);
    if (box !== null) this.pick(box);
  }

  showFunction(name) {
    element("flame-search").value = name;
    this.picked = null;
    this.chooseView(0);
    this.pickNextMatch();
  }

  enter() {
    element("flame-section").scrollIntoView();
    element("flame-window").focus({ preventScroll: true });
  }

  search(words) {
    const { width } = this.view;
    const wanted = words.trim().toLowerCase();
    const isMatch = (box) => box > 0 && width[box] > 0 && `${this.full_name[box]} ${this.place[box]}`.toLowerCase().includes(wanted);
    this.matches = wanted ? this.boxes.filter(isMatch).sort((a, b) => width[b] - width[a]) : [];
    // A match below another match must not count twice.
    const outermost = this.matches.filter((box) => !this.pathTo(this.parent[box]).some(isMatch));
    const time = outermost.reduce((sum, box) => sum + width[box], 0);
    const found = `${this.matches.length} found, with ${duration(time)} (${percent(time / width[0])}). Enter goes to the next.`;
    element("flame-found").textContent = wanted && (this.matches.length ? found : "None found.");
    this.redraw();
  }

  pickNextMatch() {
    if (this.matches.length) this.pick(this.matches[(this.matches.indexOf(this.picked) + 1) % this.matches.length]);
  }

  move(next) {
    const box = this.picked === null ? this.root : next(this.picked);
    if (box >= 0) this.pick(box);
  }

  // Pick a box, and zoom only as far as it takes to see it.
  async pick(box) {
    const { width } = this.view;
    const path = this.pathTo(box);
    const showsBox = (root) => width[box] >= LEAST_SHARE_OF_PICKED * width[root];
    if (!path.includes(this.root) || !showsBox(this.root)) this.root = path.find(showsBox);
    this.picked = box;
    await this.redraw();
    const frame = element("flame-window");
    const top = this.depth[box] * ROW_HEIGHT;
    frame.scrollTop = clamp(frame.scrollTop, top + 3 * ROW_HEIGHT - frame.clientHeight, top - ROW_HEIGHT);
  }

  zoomTo(box) {
    this.root = box;
    this.redraw();
  }

  // Zoom in on the picked box, or else on the widest box that is narrower than the graph.
  zoomIn() {
    if (this.picked !== null && this.picked !== this.root) return this.zoomTo(this.picked);
    const { width } = this.view;
    let box = this.root;
    while (width[box] > 0.9 * width[this.root] && this.callees(box).length) [box] = this.callees(box);
    this.picked = box;
    this.zoomTo(box);
  }

  zoomOut() {
    const { width } = this.view;
    this.zoomTo(this.pathTo(this.root).findLast((box) => width[box] > 1.1 * width[this.root]) ?? 0);
  }

  describe(box) {
    const place = this.place[box] ? ` (${this.place[box]})` : "";
    return `${this.name[box]}${place}: ${this.view.describe(box)}`;
  }

  // The boxes to draw, each with its width in seconds. The root's callers are as wide as the root.
  shownWidths(pixelsPerSecond) {
    const { width } = this.view;
    const widths = new Map(this.pathTo(this.root).map((box) => [box, width[this.root]]));
    for (const box of this.boxes) {
      const isBelowRoot = this.depth[box] > this.depth[this.root] && widths.has(this.parent[box]);
      if (isBelowRoot && width[box] * pixelsPerSecond >= THINNEST_BOX_PIXELS) widths.set(box, width[box]);
    }
    return widths;
  }

  label(box, pixels) {
    const name = (this.matches.includes(box) ? "● " : "") + this.name[box];
    const whole = `${name}  ${this.view.figures(box)}`;
    const text = asText(fitted(whole, pixels) === whole ? whole : fitted(name, pixels));
    return box === this.picked && text ? `<b>${text}</b>` : text;
  }

  redraw() {
    const pixelsPerSecond = element("flame").clientWidth / this.view.width[this.root];
    const widths = this.shownWidths(pixelsPerSecond);
    const boxes = [...widths.keys()];
    const own = new Map(widths);
    for (const box of boxes.slice(1)) own.set(this.parent[box], own.get(this.parent[box]) - widths.get(box));
    if (!widths.has(this.picked)) this.picked = null;
    const outline = (box) => (box === this.picked ? 3 : this.matches.includes(box) ? 1.5 : 0);
    const icicle = {
      type: "icicle",
      ids: boxes.map(String),
      labels: boxes.map(String),
      parents: boxes.map((box) => (box ? String(this.parent[box]) : "")),
      values: boxes.map((box) => Math.max(own.get(box), 0)),
      text: boxes.map((box) => this.label(box, widths.get(box) * pixelsPerSecond)),
      customdata: boxes.map((box) => asText(this.describe(box)).replace(": ", ":<br>")),
      marker: { colors: boxes.map(this.view.colour), line: { color: INK, width: boxes.map(outline) } },
      textinfo: "text",
      textposition: "middle left",
      textfont: { color: INK, size: 11 },
      tiling: { orientation: "v", pad: 2 },
      leaf: { opacity: 1 },
      pathbar: { visible: false },
    };
    if (element("flame-key")) element("flame-key").textContent = this.view.key;
    element("flame-picked").textContent = this.picked === null ? "" : this.describeFully(this.picked);
    const rows = largest(boxes.map((box) => this.depth[box])) + 1;
    return draw("flame", [icicle], { height: rows * ROW_HEIGHT + 4, margin: { l: 2, r: 2, t: 2, b: 2 } });
  }

  describeFully(box) {
    const isShortened = this.full_name[box] !== this.name[box];
    return this.describe(box) + (isShortened ? ` Its whole name is ${this.full_name[box]}` : "");
  }
}

// The colour of a time that is longer than another by this share.
function warmth(excess) {
  return WARM[clamp(Math.round(excess * (WARM.length - 1)), 0, WARM.length - 1)];
}
