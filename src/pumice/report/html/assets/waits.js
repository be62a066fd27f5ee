// How long jobs waited: in all, by queue and by size.

const WAIT_CLASSES = [
  ["at once", 0], ["up to 1m", 60], ["up to 10m", 600], ["up to 1h", 3600], ["up to 6h", 21600], ["up to 1d", 86400],
  ["longer", Infinity],
];
const UNFINISHED = ["still waiting", "deleted while waiting", "never started"];

const placed = (jobs) => jobs.filter((job) => job.wait !== null);

/**
 * As `pumice compare` does. `wait` is null for a job that came running, and infinite for one that can never start.
 * `unfinished` says why a wait did not end in a start.
 */
function measureWait(job, run) {
  const waits = job.state === "waiting";
  const isCutOff = waits ? run.cutShort : job.state === "deleted";
  const [still, deleted, never] = UNFINISHED;
  job.waitedSoFar = (job.waited ?? 0) + (waits ? run.now - job.waits.at(-1).start : 0);
  if (waits) job.unfinished = isCutOff || job.started !== null ? still : never;
  else job.unfinished = job.started !== null ? "" : isCutOff ? deleted : never;
  job.wait = !job.unfinished ? job.waited : isCutOff ? job.waitedSoFar : Infinity;
}

function waitFigures(jobs) {
  const least = Float64Array.from(jobs, (job) => job.wait).sort();
  const most = Float64Array.from(jobs, (job) => (job.unfinished ? Infinity : job.wait)).sort();
  const [median, high] = [50, 95].map((percentile) => {
    const rank = Math.ceil((percentile * jobs.length) / 100) - 1;
    return rank < 0 ? "-" : least[rank] === Infinity ? "never" : `${least[rank] < most[rank] ? "≥ " : ""}${duration(least[rank])}`;
  });
  const waiting = jobs.filter((job) => job.unfinished === UNFINISHED[0]).length;
  return { median, high, waiting, never: jobs.filter((job) => job.unfinished).length - waiting };
}

function drawWaits() {
  const jobs = placed(state.run.jobs).filter(isShown);
  if (!jobs.length) return fill("waits", hint("No job had to be placed."));
  const inOrder = (names, classOf) => {
    const groups = grouped(jobs, classOf);
    return names.filter((name) => groups.has(name)).map((name) => [name, groups.get(name)]);
  };
  const namesOf = (classes) => classes.map(([name]) => name);
  const first = (classes, value) => classes.find(([, most]) => value <= (most ?? Infinity))[0];
  const spread = inOrder([...namesOf(WAIT_CLASSES), ...UNFINISHED], (job) => job.unfinished || first(WAIT_CLASSES, job.wait));
  const largest = Math.max(...spread.map(([, members]) => members.length));
  const bar = (members) => {
    const byColour = grouped(members, (job) => colourOf(job.queue));
    const part = (colour) =>
      element("i", { style: { width: percent(byColour.get(colour).length / largest), background: `var(${colour})` } });
    return element("span", { class: "bar" }, [...new Set(queueColours.values())].filter((each) => byColour.has(each)).map(part));
  };
  const breakdown = (title, noun, groups, nameCell) =>
    table(title, [noun, ">Jobs", ">Never started", ">Waiting", ">Median", ">p95"], groups, ([name, members]) => {
      const { median, high, never, waiting } = waitFigures(members);
      return [nameCell(name), number(members.length), number(never), number(waiting), median, high];
    });
  const queues = [...grouped(jobs, (job) => job.queue)].sort(([one], [other]) => (one < other ? -1 : 1));
  fill(
    "waits",
    table("All jobs", ["Wait", ">Jobs", ""], spread, ([name, members]) => [name, number(members.length), bar(members)]),
    breakdown("Waits by queue", "Queue", queues, queueCell),
    breakdown("Waits by size", "Size", inOrder(namesOf(state.data.sizes), (job) => first(state.data.sizes, job.gpus)), String),
  );
}
