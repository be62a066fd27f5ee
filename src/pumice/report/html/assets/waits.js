// How long jobs waited: in all, by queue and by size.

const WAIT_CLASSES = [
  ["at once", 0], ["up to 1m", 60], ["up to 10m", 600], ["up to 1h", 3600], ["up to 6h", 21600], ["up to 1d", 86400],
  ["longer", Number.MAX_VALUE], ["not started", Infinity],
];

const placed = (jobs) => jobs.filter((job) => job.wait !== null);
const waitText = (wait) => (wait === undefined ? "-" : wait < Infinity ? duration(wait) : state.data.live ? "waiting" : "never");

function waitFigures(jobs) {
  const waits = Float64Array.from(jobs, (job) => job.wait).sort();
  const [median, high] = [50, 95].map((rank) => waits[Math.ceil((rank * waits.length) / 100) - 1]);
  const firstUnstarted = waits.indexOf(Infinity);
  return { median, high, unstarted: firstUnstarted < 0 ? 0 : waits.length - firstUnstarted };
}

function drawWaits() {
  const jobs = placed(state.run.jobs).filter(isShown);
  if (!jobs.length) return fill("waits", hint("No job had to be placed."));
  const inOrder = (classes, fits) => {
    const groups = grouped(jobs, (job) => classes.find(([, most]) => fits(job, most))[0]);
    return classes.filter(([name]) => groups.has(name)).map(([name]) => [name, groups.get(name)]);
  };
  const spread = inOrder(WAIT_CLASSES, (job, most) => job.wait <= most);
  const largest = Math.max(...spread.map(([, members]) => members.length));
  const bar = (members) => {
    const byColour = grouped(members, (job) => colourOf(job.queue));
    const part = (colour) =>
      element("i", { style: { width: percent(byColour.get(colour).length / largest), background: `var(${colour})` } });
    return element("span", { class: "bar" }, [...new Set(queueColours.values())].filter((each) => byColour.has(each)).map(part));
  };
  const breakdown = (title, noun, groups, nameCell) =>
    table(title, [noun, ">Jobs", ">Not started", ">Median", ">p95"], groups, ([name, members]) => {
      const { median, high, unstarted } = waitFigures(members);
      return [nameCell(name), number(members.length), number(unstarted), waitText(median), waitText(high)];
    });
  const queues = [...grouped(jobs, (job) => job.queue)].sort(([first], [second]) => (first < second ? -1 : 1));
  fill(
    "waits",
    table("All jobs", ["Wait", ">Jobs", ""], spread, ([name, members]) => [name, number(members.length), bar(members)]),
    breakdown("Waits by queue", "Queue", queues, queueCell),
    breakdown("Waits by size", "Size", inOrder(state.data.sizes, (job, most) => most === null || job.gpus <= most), String),
  );
}
