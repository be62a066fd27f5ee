// The headline figures, what waits and why, the interruptions and the reservations.

const NAMES_LISTED = 4;

const tile = (title, value, note) => element("div", {}, element("dt", {}, title), element("dd", {}, value), element("dd", {}, note));
const atTheEnd = () => (state.data.live ? "now" : "at the end");

function goodputTiles(run) {
  const gpuSeconds = (rows) => sum(rows, (row) => row.gpus * lasted(run, row));
  const useful = gpuSeconds(run.podRuns) - gpuSeconds(run.overheads);
  const lost = sum(run.interruptions, (each) => each.lost);
  const all = useful + lost + gpuSeconds(run.overheads.filter((row) => row.interruption === null));
  return [
    tile("Useful GPU-hours", hours(Math.max(0, useful)), all ? `goodput ${percent(useful / all)}` : "none held yet"),
    tile("GPU-hours lost", hours(lost), `in ${counted(run.interruptions.length, "interruption")}`),
  ];
}

function drawTiles() {
  const { run } = state;
  const last = run.machines.filter((machine) => machine.end === null);
  const gpuUse = averageUse(run, "gpus");
  const jobs = placed(run.jobs);
  const { median, high } = waitFigures(jobs);
  const count = (matches) => jobs.filter(matches).length;
  const gone = count((job) => job.started === null && job.state !== "waiting");
  const again = count((job) => job.started !== null && job.state === "waiting");
  const size = (resource) => amount(resource, sum(last, (machine) => machine[resource]));
  const nodes = counted(last.filter((machine) => machine.is_node).length, "node");
  fill(
    "tiles",
    gpuUse === null
      ? tile("CPU use", percent(averageUse(run, "cpu") ?? 0), `of ${size("cpu")} on ${nodes}`)
      : [...goodputTiles(run), tile("GPUs held", percent(gpuUse), `of ${size("gpus")} on ${nodes}`)],
    tile("Jobs started", number(count((job) => job.started !== null)),
      gone ? `${number(gone)} gone before starting` : `in ${duration(run.now - run.horizon)}`),
    tile("Jobs waiting", number(count((job) => job.state === "waiting")),
      again ? `${number(again)} to run again` : atTheEnd()),
    tile("Median wait", median, "of all jobs"),
    tile("p95 wait", high, "of all jobs"),
  );
}

/** Chooses a job, and shows its story. */
function jobLink(job) {
  const onclick = (event) => {
    event.preventDefault();
    goTo(job);
    byId("job").scrollIntoView({ block: "nearest" });
  };
  return element("a", { href: `#${new URLSearchParams({ job: job.name })}`, draggable: false, onclick }, job.name);
}

function drawWaiting() {
  const placeOf = ({ place }) => parseInt(place) || Infinity;
  const reasons = state.run.reasons.filter(({ job }) => isShown(job)).sort((first, second) => placeOf(first) - placeOf(second) || 0);
  const groups = [...grouped(reasons, ({ message }) => message)];
  const named = (reason) =>
    element("div", { "data-key": reason.job.id }, swatch(colourOf(reason.job.queue)), jobLink(reason.job), " ",
      hint([sizeOf(reason.job), prospects(reason)].filter(Boolean).join(", ")));
  const keys = ([, members]) => members[0].job.id;
  const cells = (group) => {
    const [message, members] = group;
    const [shown, more] = someOf(`waiting ${keys(group)}`, members, NAMES_LISTED);
    return [
      [...shown.map(named), ...more],
      number(sum(members, ({ pods }) => pods)),
      duration(members.reduce((most, { job }) => Math.max(most, job.waitedSoFar), 0)),
      message.split(/(?<=\.) (?=[A-Z0-9])/).map((sentence) => element("div", {}, sentence)),
    ];
  };
  fill("waiting-when", atTheEnd());
  const headers = ["Jobs", ">Pods", ">Longest wait", "Why"];
  fill("waiting", groups.length ? table("What waits", headers, groups, cells, { keys }) : hint("Nothing."));
}

function nodeNames(key, nodes) {
  const [shown, more] = someOf(key, nodes, NAMES_LISTED);
  return [shown.join(", "), ...more];
}

function drawReservations() {
  const { run } = state;
  const booked = [...run.reservations].sort((first, second) => first.start - second.start);
  const bookedCells = ({ name, phase, message, start, end, queues, nodes }) => [
    name, phase, timeText(Math.max(start, 0)), duration(Math.max(end - Math.max(start, 0), 0)),
    queues.join(", ") || "(maintenance)", number(nodes.length),
    [...nodeNames(`booked ${name}`, nodes), nodes.length && message ? " " : "", hint(message)],
  ];
  const bookedHeaders = ["Name", "Phase", ">From", ">For", "Queues", ">Nodes", "Which"];
  const kept = run.reservedRoom.filter((each) => isShown(each) && holdsAt(each, moment()));
  const keptKey = ({ job, purpose, nodes }) => `${job} ${purpose} ${nodes[0]}`;
  const keptCells = (each) => [
    [swatch(colourOf(each.queue)), each.job], `It ${each.purpose}.`, timeText(each.start),
    each.end !== null ? timeText(each.end) : each.latest_end === null ? "it starts" : `${timeText(each.latest_end)} at most`,
    each.nodes.length ? nodeNames(`kept ${keptKey(each)}`, each.nodes) : `A part of the limit of queue ${each.queue}`,
  ];
  const keptHeaders = ["For", "Why", ">From", ">Until", "Where"];
  byId("reservations").parentElement.hidden = !booked.length && !run.reservedRoom.length;
  fill(
    "reservations",
    booked.length ? table("Reservations", bookedHeaders, booked, bookedCells, { keys: ({ name }) => name }) : [],
    run.reservedRoom.length ? element("h3", { "data-key": "kept" }, `Room kept for jobs at ${timeText(moment())}`) : [],
    kept.length ? table("Room kept", keptHeaders, kept, keptCells, { keys: keptKey }) : run.reservedRoom.length ? hint("None.") : [],
  );
}

function drawInterruptions() {
  const rows = state.run.interruptions.filter((each) => isShown(each) || each.for_queue === state.queue);
  if (state.data.live) rows.reverse();
  const headers = [">At", "Job", "Queue", "For", "Queue", "Why", ">Pods", ">GPU-hours lost"];
  const cells = (each) => [
    timeText(each.time), each.job ? jobLink(each.job) : each.name, queueCell(each.queue), each.for_job || "-",
    queueCell(each.for_queue), each.reason, number(Math.max(each.pods, each.evicted)), hours(each.lost),
  ];
  fill("evictions", rows.length ? table("Evictions", headers, rows, cells, { keys: ({ id }) => id }) : hint("Nobody."));
}
