// Draw the page of one run, and connect its sentences and tables to its charts.

const ARRAYS = { uint8: Uint8Array, uint16: Uint16Array, uint32: Uint32Array, float32: Float32Array, float64: Float64Array };
const RESIZE_PAUSE_MS = 200;

function unpack(_, value) {
  if (value?.base64 === undefined) return value;
  const text = atob(value.base64);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return new ARRAYS[value.dtype](bytes.buffer);
}

// Run an action when a button with this attribute is pressed. The action is given the attribute's value.
function onButtons(attribute, action) {
  for (const button of document.querySelectorAll(`button[${attribute}]`)) {
    button.addEventListener("click", () => action(button.getAttribute(attribute)));
  }
}

function connectLinks(timeline, flame) {
  onButtons("data-wait-of", (cause) => {
    timeline.showWait(timeline.lanes.causes[cause]);
    timeline.enter();
  });
  onButtons("data-code-of", (cause) => {
    flame?.showCause(cause);
    const details = element(`code-of-${cause}`);
    details.open = true;
    details.scrollIntoView();
    details.querySelector("summary").focus({ preventScroll: true });
  });
  onButtons("data-function", (name) => {
    flame.showFunction(name);
    flame.enter();
  });
}

// Plotly follows the window's width by itself, but these charts choose their labels by the room that they have.
function redrawOnResize(data, timeline, flame) {
  let timer;
  addEventListener("resize", () => {
    clearTimeout(timer);
    timer = setTimeout(() => {
      timeline?.redraw();
      flame?.redraw();
      if (data.roofline) drawRoofline(data);
    }, RESIZE_PAUSE_MS);
  });
}

async function drawRun() {
  const data = JSON.parse(element("data").textContent, unpack);
  const timeline = data.timeline && new Timeline(data);
  const flame = data.flame && new Flame(data);
  const charts = {
    roofline: () => drawRoofline(data).then(() => readWithKeys("roofline")),
    "step-parts": drawStepParts,
    times: drawTimes,
    flame: () => flame.start(),
    pacing: drawPacing,
    heat: drawHeat,
    timeline: () => timeline.start(),
    waits: drawWaits,
    traffic: drawTraffic,
  };
  for (const [id, drawChart] of Object.entries(charts)) {
    await new Promise((resume) => setTimeout(resume)); // so that the answer shows at once
    if (element(id)) await drawChart(data, timeline);
  }
  connectLinks(timeline, flame);
  redrawOnResize(data, timeline, flame);
  document.body.dataset.drawn = "yes";
}

drawRun();
