// The timeline's data: lanes of events, and the messages between them. Times are seconds, and an event is a number.

// Okabe and Ito's colours, which stay apart with any kind of colour blindness. The order is that of `Doing`.
const STATES = [
  { name: "work", colour: "#0072b2", ink: "#fff" },
  { name: "wait", colour: "#e69f00", ink: "#000", pattern: "/" },
  { name: "transfer", colour: "#56b4e9", ink: "#000", pattern: "." },
  { name: "unmatched", colour: "#cc79a7", ink: "#000", pattern: "x" },
  { name: "blocked on GPU", colour: "#c8c8c8", ink: "#000", pattern: "|" },
  { name: "I/O", colour: "#009e73", ink: "#000", pattern: "\\" },
];
const NOTHING = STATES.length;
const MOST_MESSAGES_TOLD = 3;

function sizeUnit(bytes) {
  const power = clamp(Math.floor(Math.log10(bytes) / 3), 0, 4);
  return { name: ["B", "kB", "MB", "GB", "TB"][power], per: 1000 ** -power };
}

function sizeText(bytes) {
  const unit = sizeUnit(bytes);
  return `${Number((bytes * unit.per).toPrecision(3))} ${unit.name}`;
}

class Lanes {
  constructor({ timeline, ranks, length, pacing }) {
    Object.assign(this, timeline, { ranks, length, pacing, unit: timeUnit(length) });
    this.count = ranks.length * this.lanes_per_rank;
  }

  seconds(ticks) {
    return this.detail.begin + ticks * this.detail.tick;
  }

  startOf(event) {
    return this.seconds(this.events[event]);
  }

  endOf(lane, event) {
    return event + 1 < this.first[lane + 1] ? this.startOf(event + 1) : this.detail.end;
  }

  stateOf(event) {
    return this.labels[this.label[event]][0];
  }

  // The lane's last event that has begun by then, or its first.
  search(lane, time) {
    let [low, high] = [this.first[lane], this.first[lane + 1] - 1];
    while (low < high) {
      const middle = (low + high + 1) >> 1;
      if (this.startOf(middle) <= time) low = middle;
      else high = middle - 1;
    }
    return low;
  }

  // The event at a time, or -1 if the page has no single events there.
  eventAt(lane, time) {
    const isEmpty = this.first[lane] === this.first[lane + 1];
    return isEmpty || time < this.detail.begin || time > this.detail.end ? -1 : this.search(lane, time);
  }

  // The next event in a direction (1 or -1) in which the lane does something, or -1.
  neighbour(lane, event, direction) {
    for (let next = event + direction; next >= this.first[lane] && next < this.first[lane + 1]; next += direction) {
      if (this.stateOf(next) !== NOTHING) return next;
    }
    return -1;
  }

  // Call `action` for each of a lane's events between two times, with its start and end cut to those.
  forEachEvent(lane, { begin, end }, action) {
    for (let event = this.search(lane, begin); event < this.first[lane + 1]; event++) {
      const [start, stop] = [this.startOf(event), this.endOf(lane, event)];
      if (start >= end) break;
      const [state, name] = this.labels[this.label[event]];
      if (state !== NOTHING && stop > begin) action(Math.max(start, begin), Math.min(stop, end), state, name, event);
    }
  }

  rankOf(lane) {
    return this.ranks[Math.floor(lane / this.lanes_per_rank)];
  }

  name(lane) {
    return this.lanes_per_rank > 1 ? `${this.rankOf(lane)} ${lane % 2 ? "GPU" : "host"}` : `${this.rankOf(lane)}`;
  }

  moment(time) {
    return `${Number((time * this.unit.per).toFixed(6))} ${this.unit.name}`;
  }

  // A clause such as ", in step 17", where the page knows each step's edges.
  stepClause(time) {
    if (this.pacing?.steps_per_point !== 1) return "";
    const step = this.pacing.edges.findIndex((edge) => edge > time);
    return step > 0 ? `, in step ${step}` : "";
  }

  describe(lane, event) {
    const [state, name] = this.labels[this.label[event]];
    const what = state === NOTHING ? "nothing" : STATES[state].name + (name && ` in ${name}`);
    const start = this.startOf(event);
    return `Rank ${this.name(lane)}: ${what}, ${duration(this.endOf(lane, event) - start)} from ${this.moment(start)}`;
  }

  describeMessage(message) {
    const { from, to, sent, received, size } = this.messages;
    const what = size[message] < 0 ? "A message" : `A message of ${sizeText(size[message])}`;
    const time = duration(Math.max(this.seconds(received[message]) - this.seconds(sent[message]), 0));
    return `${what} from rank ${this.rankOf(from[message])} to rank ${this.rankOf(to[message])}, received ${time} after it was sent.`;
  }

  // An event with its step and its messages, so that these can be read without pointing at them.
  describeFully(lane, event) {
    const { from, to, sent, received } = this.messages;
    const start = this.events[event];
    const end = event + 1 < this.first[lane + 1] ? this.events[event + 1] : Infinity;
    const isSentHere = (message) => from[message] === lane && sent[message] >= start && sent[message] < end;
    const isReceivedHere = (message) => to[message] === lane && received[message] > start && received[message] <= end;
    const messages = count(from.length).filter((message) => isSentHere(message) || isReceivedHere(message));
    const middle = (this.startOf(event) + this.endOf(lane, event)) / 2;
    const sentences = [`${this.describe(lane, event)}${this.stepClause(middle)}.`];
    sentences.push(...messages.slice(0, MOST_MESSAGES_TOLD).map((message) => this.describeMessage(message)));
    if (messages.length > MOST_MESSAGES_TOLD) sentences.push(`There are ${messages.length} messages in all.`);
    return sentences.join(" ");
  }
}
