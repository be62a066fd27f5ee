// What is drawn when, and what the reader can do.

const SHORTEST_SPAN = 5;

/** In order, each with the parts of the state that it shows. */
const PAINTERS = [
  [drawTiles, ["run"]],
  [drawComparison, ["run", "shown"]],
  [drawControls, ["run", "resource", "order", "jobFilter", "nodeFilter"]],
  [drawToolbar, ["run", "zoom", "moment", "isStale"]],
  [drawUse, ["run", "resource", "queue", "zoom"]],
  [drawMoment, ["run", "resource", "queue", "zoom", "moment"]],
  [surveyMap, ["run", "moment", "nodeFilter"]],
  [drawMap, ["run", "resource", "queue", "moment", "job", "nodeFilter"]],
  [drawChoice, ["node", "shown"]],
  [listJobs, ["run", "queue", "zoom", "order", "jobFilter"]],
  [drawTimeline, ["run", "queue", "zoom", "moment", "job", "order", "jobFilter"]],
  [drawStory, ["run", "job", "shown"]],
  [drawWaits, ["run", "queue", "shown"]],
  [drawWaiting, ["run", "queue", "shown"]],
  [drawReservations, ["run", "queue", "moment", "shown"]],
  [drawInterruptions, ["run", "queue", "shown"]],
];

function choose(changes) {
  Object.assign(state, changes);
  for (const [paint, shown] of PAINTERS) if (shown.some((name) => name in changes)) paint();
  writeAddress();
}

function followAddress() {
  choose(readAddress());
  scrollToJob(state.job);
}

function zoomTo(from, to) {
  const [first, last] = wholeSpan();
  const length = Math.max(to - from, SHORTEST_SPAN);
  if (length >= last - first) return choose({ zoom: null });
  const start = Math.max(first, Math.min(from, last - length));
  const isInside = start <= moment() && moment() <= start + length;
  choose({ zoom: [start, start + length], ...(isInside ? {} : { moment: start + length / 2 }) });
}

function zoomBy(factor) {
  const [from, to] = span();
  zoomTo(moment() - ((to - from) * factor) / 2, moment() + ((to - from) * factor) / 2);
}

/** They follow the state, since an address may set that, and a browser may restore a form as it was before a reload. */
function drawControls() {
  document.querySelector(`[name=resource][value=${state.resource}]`).checked = true;
  document.querySelector(`[name=side][value='${state.runs.indexOf(state.run)}']`).checked = true;
  for (const [id, value] of [["job-order", state.order], ["job-filter", state.jobFilter], ["node-filter", state.nodeFilter]]) {
    if (byId(id).value !== value) byId(id).value = value;
  }
}

function drawToolbar() {
  const [from, to] = span();
  const slider = byId("moment");
  const text = state.data.live && state.moment === null && !state.isStale ? "present" : timeText(moment());
  slider.value = ((moment() - from) / (to - from)) * slider.max;
  slider.disabled = wholeSpan()[1] === 0;
  slider.setAttribute("aria-valuetext", text);
  fill("moment-text", text);
}

function slide({ target }) {
  const [from, to] = span();
  const step = (to - from) / target.max;
  const time = target.value === target.max ? to : rounded(from + target.value * step, step);
  choose({ moment: time >= wholeSpan()[1] ? null : time });
}

function listen() {
  const on = (id, type, listener) => byId(id).addEventListener(type, listener);
  const inTurn = (...painters) => () => painters.forEach((paint) => paint());
  on("sides", "change", ({ target }) => choose({ run: state.runs[target.value], job: null }));
  on("resources", "change", ({ target }) => choose({ resource: target.value }));
  on("moment", "input", slide);
  on("zoom-in", "click", () => zoomBy(0.5));
  on("zoom-out", "click", () => zoomBy(2));
  on("zoom-all", "click", () => choose({ zoom: null }));
  on("use", "pointerdown", startDrag);
  on("use", "pointermove", moveDrag);
  on("use", "pointerup", endDrag);
  on("use", "lostpointercapture", cancelDrag);
  on("node-filter", "input", ({ target }) => choose({ nodeFilter: target.value }));
  on("map", "click", mapClick);
  on("map", "keydown", mapKey);
  on("job-filter", "input", ({ target }) => choose({ jobFilter: target.value }));
  on("job-order", "change", ({ target }) => choose({ order: target.value }));
  on("timeline", "scroll", drawTimeline);
  on("timeline", "keydown", timelineKey);
  window.addEventListener("hashchange", followAddress);
  window.addEventListener("resize", inTurn(drawUse, drawMoment, drawMap, drawTimeline));
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawMap);
}

function introduce({ live, comparison }, runs) {
  const title = live ? "live" : comparison ? "compare" : "simulate";
  const lines = comparison ? [`Baseline: ${runs[0].label}`, `Candidate: ${runs[1].label}`] : [runs[0].label];
  if (!live && !comparison) lines[0] = `${duration(runs[0].now)} under ${lines[0]}${runs[0].cutShort ? ", stopped with more to come" : ""}`;
  document.title = `pumice ${title}`;
  fill("title", title);
  fill("subtitle", lines.map((line) => element("div", {}, line)));
  if (live) fill("zoom-all", "All history");
  state.resource = runs.some((run) => run.machines.some((machine) => machine.gpus)) ? "gpus" : "cpu";
  state.moment = live ? null : Math.min(busiestMoment(runs.at(-1)), wholeSpan()[1]);
  address.defaults = { ...state };
  document.querySelector("main").hidden = false;
  listen();
  followAddress();
}

function show(data) {
  const isFirst = state.data === null;
  const runs = data.runs.map(readRun);
  const isAfresh = !isFirst && runs[0].origin !== state.run.origin; // pumice has restarted
  Object.assign(state, { data: { ...data, runs: null }, runs }, isAfresh ? { job: null, zoom: null, moment: null } : {});
  colourQueues(runs);
  if (isFirst) return introduce(data, runs);
  if (!queueColours.has(state.queue)) state.queue = null;
  choose({ run: runs.at(-1), isRefreshing: true });
  state.isRefreshing = false;
}

const embedded = JSON.parse(byId("data").textContent);
byId("data").remove();
if (embedded) show(embedded);
else {
  document.addEventListener("visibilitychange", poll);
  poll();
}
