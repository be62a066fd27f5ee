// A row for each job. Only the rows in sight are in the document.

const ROW_HEIGHT = 22;
const ROWS_IN_SIGHT = 20;
const MOST_PIXELS = 8e6; // browsers lay out nothing much taller
const NAMES_COMPARED = 200; // so many rows are shortened alike, and do not change as they scroll
const LABEL_PADDING = 28;

const timeline = { jobs: [] };

const ORDERS = {
  arrival: (first, second) => first.arrived - second.arrived,
  wait: (first, second) => second.waitedSoFar - first.waitedSoFar,
  size: (first, second) => second.gpus - first.gpus || second.pods - first.pods,
};

/** A search finds jobs at any time, whatever the zoom. */
function listJobs() {
  const [from, to] = span();
  const wanted = state.jobFilter.trim().toLowerCase();
  const isInSpan = (job) => job.arrived <= to && (job.end === null || job.end >= from);
  const isWanted = (job) => (wanted ? job.name.toLowerCase().includes(wanted) : isInSpan(job));
  const [all, box] = [state.run.jobs, byId("timeline")];
  const topIndex = Math.floor(box.scrollTop / ROW_HEIGHT);
  const top = state.isRefreshing && box.scrollTop ? timeline.jobs[topIndex] : null;
  const jobs = all.filter((job) => isShown(job) && isWanted(job)).sort(ORDERS[state.order]);
  timeline.jobs = jobs.slice(0, MOST_PIXELS / ROW_HEIGHT);
  const count = timeline.jobs.length;
  fill("job-count", count === all.length ? number(count) : `${number(count)} of ${number(all.length)}`);
  byId("timeline-rows").style.height = `${count * ROW_HEIGHT}px`;
  // Jobs that come or go above do not move those in sight.
  const index = top ? timeline.jobs.findIndex((job) => job.id === top.id) : -1;
  if (index >= 0 && index !== topIndex) box.scrollTop += (index - topIndex) * ROW_HEIGHT;
}

function scrollToJob(id) {
  const box = byId("timeline");
  const top = timeline.jobs.findIndex((job) => job.id === id) * ROW_HEIGHT;
  if (top >= 0) box.scrollTop = Math.min(top, Math.max(box.scrollTop, top + ROW_HEIGHT - box.clientHeight));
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

function jobRow(job, index, width, shortened) {
  const [from, to] = span();
  const share = (time) => Math.max(0, Math.min(1, (time - from) / (to - from)));
  const bars = (rows, kind, style) =>
    merged(rows, (to - from) / width)
      .filter(([start, end]) => start <= to && end >= from)
      .map(([start, end]) => {
        const left = Math.min(width * share(start), width - 2);
        return element("i", { class: kind, style: { left: `${left}px`, width: `${width * share(end) - left}px`, ...style } });
      });
  const evictions = job.interruptions.map(({ time }) => ({ start: time, end: time }));
  const lost = job.interruptions.flatMap((each) => each.overheads).sort((first, second) => first.start - second.start);
  const attributes = {
    id: `job-${index}`,
    "data-key": job.id,
    class: "row",
    role: "option",
    title: visible(job.name),
    "aria-label": visible(summary(job)),
    "aria-selected": job.id === state.job,
    "aria-posinset": index + 1,
    "aria-setsize": timeline.jobs.length,
    style: { top: `${index * ROW_HEIGHT}px` },
    onclick: () => (job.id === state.job ? choose({ job: null }) : goTo(job)),
  };
  return element(
    "div",
    attributes,
    element("span", { class: "label" }, element("span", { class: "name" }, shortened(job.name)), hint(sizeOf(job))),
    element(
      "span",
      { class: "track" },
      bars(job.waits, "wait"),
      bars(job.podRuns, "run", { background: `var(${colourOf(job.queue)})` }),
      bars(lost, "lost"),
      bars(evictions, "eviction", { width: "" }),
    ),
  );
}

function goTo(job) {
  const isRunning = job.podRuns.some((podRun) => holdsAt(podRun, moment()));
  const isOutside = state.zoom && (job.arrived > state.zoom[1] || (job.end ?? Infinity) < state.zoom[0]);
  choose({
    job: job.id,
    ...(isRunning || !job.podRuns.length ? {} : { moment: job.podRuns[0].start }),
    ...(isOutside ? { zoom: null } : {}),
  });
  scrollToJob(job.id);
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
  const block = first - (first % NAMES_COMPARED);
  const compared = timeline.jobs.slice(block, block + NAMES_COMPARED + ROWS_IN_SIGHT + 10).map((job) => job.name);
  const style = getComputedStyle(box);
  const room = names - LABEL_PADDING - parseFloat(style.getPropertyValue("--sizes"));
  const shortened = shortener(compared, `12px ${style.fontFamily}`, room);
  const rows = timeline.jobs.slice(first, first + ROWS_IN_SIGHT + 10).map((job, index) => jobRow(job, first + index, width, shortened));
  fill("timeline-axis", ticks.map((time) => element("span", { style: left(time) }, timeText(time))));
  fill("timeline-rows", ticks.map((time) => rule(time)), rows, from <= moment() && moment() <= to ? rule(moment(), "now") : []);

  const active = rows.find((row) => row.getAttribute("aria-selected") === "true");
  if (active) box.setAttribute("aria-activedescendant", active.id);
  else box.removeAttribute("aria-activedescendant");
}

function drawStory() {
  const chosen = chosenJob();
  fill("job", chosen ? story(chosen) : state.run.jobs.length ? "Choose a job to see its story, and its place on the map." : "No jobs.");
}

function timelineKey(event) {
  const { jobs } = timeline;
  const at = jobs.findIndex((job) => job.id === state.job);
  const index = moved(event.key, at, jobs.length, 1, ROWS_IN_SIGHT);
  if (index !== undefined) {
    scrollToJob(jobs[index].id);
    choose({ job: jobs[index].id });
  } else if (event.key === "Enter" && jobs[at]?.podRuns.length) choose({ moment: jobs[at].podRuns[0].start });
  else if (event.key === "Escape") choose({ job: null });
  else return;
  event.preventDefault();
}
