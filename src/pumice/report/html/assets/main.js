// What is drawn when, and where the data comes from.

const POLL_MILLISECONDS = 3000;
const SHORTEST_SPAN = 5;

/** In order, each with the parts of the state that it shows. */
const PAINTERS = [
  [drawTiles, ["run"]],
  [drawToolbar, ["run", "zoom", "moment"]],
  [drawUse, ["run", "resource", "queue", "zoom"]],
  [drawMoment, ["run", "resource", "queue", "zoom", "moment"]],
  [surveyMap, ["run", "moment"]],
  [drawMap, ["run", "resource", "queue", "moment", "job"]],
  [listJobs, ["run", "queue", "zoom"]],
  [drawTimeline, ["run", "queue", "zoom", "moment", "job"]],
  [drawWaits, ["run", "queue"]],
  [drawWaiting, ["run", "queue"]],
  [drawEvictions, ["run", "queue"]],
  [drawReservations, ["run"]],
];

function choose(changes) {
  Object.assign(state, changes);
  for (const [paint, shown] of PAINTERS) if (shown.some((name) => name in changes)) paint();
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

function drawToolbar() {
  const [from, to] = span();
  const slider = byId("moment");
  const text = state.data.live && state.moment === null ? "present" : timeText(moment());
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
  on("node-filter", "input", inTurn(surveyMap, drawMap));
  on("map", "click", mapClick);
  on("map", "keydown", mapKey);
  on("job-filter", "input", inTurn(listJobs, drawTimeline));
  on("job-order", "change", inTurn(listJobs, drawTimeline));
  on("timeline", "scroll", drawTimeline);
  on("timeline", "keydown", timelineKey);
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
  if (comparison) drawComparison(comparison);
  if (live) fill("zoom-all", "All history");
  state.resource = runs.some((run) => run.machines.some((machine) => machine.gpus)) ? "gpus" : "cpu";
  // A browser may restore the form as it was before a reload.
  document.querySelector(`[name=resource][value=${state.resource}]`).checked = true;
  document.querySelector("[name=side][value='1']").checked = true;
  state.moment = live ? null : Math.min(busiestMoment(runs.at(-1)), wholeSpan()[1]);
  document.querySelector("main").hidden = false;
  listen();
}

function show(data) {
  const isFirst = state.data === null;
  const runs = data.runs.map(readRun);
  const isAfresh = !isFirst && runs[0].origin !== state.run.origin; // pumice has restarted
  Object.assign(state, { data: { ...data, runs: null }, runs }, isAfresh ? { job: null, zoom: null, moment: null } : {});
  colourQueues(runs);
  if (!queueColours.has(state.queue)) state.queue = null;
  if (isFirst) introduce(data, runs);
  choose({ run: runs.at(-1) });
}

async function poll() {
  const began = performance.now();
  try {
    if (!document.hidden || state.data === null) {
      const response = await fetch("history.json");
      if (!response.ok) throw new Error(await response.text());
      const data = await response.json();
      show(data);
      fill("notice", data.inStep ? "" : "pumice has lost touch with the API server, so this may be out of date.");
    }
  } catch (error) {
    fill("notice", error instanceof TypeError ? "pumice does not answer, so this may be out of date." : error.message.trim());
  }
  setTimeout(poll, state.data === null ? 500 : Math.max(POLL_MILLISECONDS, 10 * (performance.now() - began)));
}

const embedded = JSON.parse(byId("data").textContent);
byId("data").remove();
if (embedded) show(embedded);
else poll();
