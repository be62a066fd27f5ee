// A row for each job. Only the rows in sight are in the document.

const ROW_HEIGHT = 22;
const ROWS_IN_SIGHT = 20;
const MOST_PIXELS = 8e6; // browsers lay out nothing much taller

const timeline = { jobs: [] };

const ORDERS = {
  arrival: (first, second) => first.arrived - second.arrived,
  wait: (first, second) => (second.wait ?? -1) - (first.wait ?? -1) || 0,
  size: (first, second) => second.gpus - first.gpus || second.pods - first.pods,
};

const sizeOf = (job) => (job.gpus ? counted(job.gpus, "GPU") : counted(job.pods, "pod"));
const waitedSoFar = (job) => (job.waited ?? 0) + sum(job.waits, (wait) => (wait.end === null ? state.run.now - wait.start : 0));

function listJobs() {
  const [from, to] = span();
  const wanted = byId("job-filter").value.trim().toLowerCase();
  const isInSpan = (job) => job.arrived <= to && (job.end === null || job.end >= from);
  const isWanted = (job) => !wanted || job.name.toLowerCase().includes(wanted);
  const all = state.run.jobs;
  const jobs = all.filter((job) => isShown(job) && isInSpan(job) && isWanted(job)).sort(ORDERS[byId("job-order").value]);
  timeline.jobs = jobs.slice(0, MOST_PIXELS / ROW_HEIGHT);
  const count = timeline.jobs.length;
  fill("job-count", count === all.length ? number(count) : `${number(count)} of ${number(all.length)}`);
  byId("timeline-rows").style.height = `${count * ROW_HEIGHT}px`;
}

/** The times in which any of the rows held, less the gaps that are too short to see. */
function merged(rows, least) {
  const parts = [];
  for (const { start, end } of rows) {
    const last = parts.at(-1);
    if (last && start <= last[1] + least) last[1] = Math.max(last[1], end ?? Infinity);
    else parts.push([start, end ?? Infinity]);
  }
  return parts;
}

function story(job) {
  const facts = [`${job.name}, in queue ${job.queue}: ${counted(job.pods, "pod")}`];
  if (job.gpus) facts.push(counted(job.gpus, "GPU"));
  facts.push(job.waited === null && job.wait !== Infinity ? "came running" : `waited ${duration(waitedSoFar(job))}`);
  if (job.started !== null && job.waited !== null) facts.push(`started at ${timeText(job.started)}`);
  facts.push(job.end === null ? `still ${job.state}` : `${job.state} at ${timeText(job.end)}`);
  return `${facts.join(", ")}. ${job.reason?.message ?? ""}`.trim();
}

function jobRow(job, index, width) {
  const [from, to] = span();
  const share = (time) => Math.max(0, Math.min(1, (time - from) / (to - from)));
  const bars = (rows, kind, style) =>
    merged(rows, (to - from) / width)
      .filter(([start, end]) => start <= to && end >= from)
      .map(([start, end]) => {
        const left = Math.min(width * share(start), width - 2);
        return element("i", { class: kind, style: { left: `${left}px`, width: `${width * share(end) - left}px`, ...style } });
      });
  const evictions = (state.run.evictionsOf.get(job.name) ?? []).map(({ time }) => ({ start: time, end: time }));
  const attributes = {
    id: `job-${index}`,
    class: "row",
    role: "option",
    title: visible(job.name),
    "aria-label": visible(story(job)),
    "aria-selected": job.id === state.job,
    "aria-posinset": index + 1,
    "aria-setsize": timeline.jobs.length,
    style: { top: `${index * ROW_HEIGHT}px` },
    on: { click: () => (job.id === state.job ? choose({ job: null }) : goTo(job)) },
  };
  return element(
    "div",
    attributes,
    element("span", { class: "label" }, element("span", { class: "name" }, job.name), hint(sizeOf(job))),
    element(
      "span",
      { class: "track" },
      bars(job.waits, "wait"),
      bars(job.podRuns, "run", { background: `var(${colourOf(job.queue)})` }),
      bars(evictions, "eviction", { width: "" }),
    ),
  );
}

function goTo(job) {
  const isRunning = job.podRuns.some((podRun) => holdsAt(podRun, moment()));
  choose(isRunning || !job.podRuns.length ? { job: job.id } : { job: job.id, moment: job.podRuns[0].start });
}

function drawTimeline() {
  const box = byId("timeline");
  const [from, to] = span();
  const names = parseFloat(getComputedStyle(box).getPropertyValue("--names"));
  const width = Math.max(50, box.clientWidth - names);
  const left = (time) => ({ left: `${names + Math.min(width - 1, (width * (time - from)) / (to - from))}px` });
  const rule = (time, more = "") => element("div", { class: `rule ${more}`, role: "presentation", style: left(time) });
  const ticks = timeTicks(width);
  const first = Math.max(0, Math.floor(box.scrollTop / ROW_HEIGHT) - 5);
  const rows = timeline.jobs.slice(first, first + ROWS_IN_SIGHT + 10).map((job, index) => jobRow(job, first + index, width));
  fill("timeline-axis", ticks.map((time) => element("span", { style: left(time) }, timeText(time))));
  fill("timeline-rows", ticks.map((time) => rule(time)), rows, from <= moment() && moment() <= to ? rule(moment(), "now") : []);

  const active = rows.find((row) => row.getAttribute("aria-selected") === "true");
  if (active) box.setAttribute("aria-activedescendant", active.id);
  else box.removeAttribute("aria-activedescendant");
  const chosen = state.job === null ? null : timeline.jobs.find((job) => job.id === state.job);
  fill("job", chosen ? story(chosen) : timeline.jobs.length ? "Choose a job to see its story, and its place on the map." : "No jobs.");
}

function timelineKey(event) {
  const { jobs } = timeline;
  const at = jobs.findIndex((job) => job.id === state.job);
  const index = moved(event.key, at, jobs.length, 1, ROWS_IN_SIGHT);
  if (index !== undefined) {
    const box = byId("timeline");
    const top = index * ROW_HEIGHT;
    box.scrollTop = Math.min(top, Math.max(box.scrollTop, top + ROW_HEIGHT - box.clientHeight));
    choose({ job: jobs[index].id });
  } else if (event.key === "Enter" && jobs[at]?.podRuns.length) choose({ moment: jobs[at].podRuns[0].start });
  else if (event.key === "Escape") choose({ job: null });
  else return;
  event.preventDefault();
}
