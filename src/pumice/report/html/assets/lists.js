// The headline figures, what waits and why, the evictions and the Reservations.

const NAMES_LISTED = 4;

const tile = (title, value, note) => element("div", {}, element("dt", {}, title), element("dd", {}, value), element("dd", {}, note));

function drawTiles() {
  const { run } = state;
  const last = run.machines.filter((machine) => machine.end === null);
  const gpuUse = averageUse(run, "gpus");
  const jobs = placed(run.jobs);
  const { median, high, unstarted } = waitFigures(jobs);
  const size = (resource) => amount(resource, sum(last, (machine) => machine[resource]));
  const nodes = counted(last.filter((machine) => machine.is_node).length, "node");
  fill(
    "tiles",
    gpuUse === null
      ? tile("CPU use", percent(averageUse(run, "cpu") ?? 0), `of ${size("cpu")} on ${nodes}`)
      : tile("GPU use", percent(gpuUse), `of ${size("gpus")} on ${nodes}`),
    tile("Jobs started", number(jobs.length - unstarted), `in ${duration(run.now - run.horizon)}`),
    tile("Not started", number(unstarted), `of ${counted(jobs.length, "job")}`),
    tile("Median wait", waitText(median), "of all jobs"),
    tile("p95 wait", waitText(high), "of all jobs"),
    tile("GPU-hours lost", hours(sum(run.evictions, (each) => each.lost)),
      `${counted(sum(run.evictions, (each) => each.pods), "pod")} evicted`),
  );
}

function drawWaiting() {
  const groups = [...grouped(state.run.reasons.filter(({ job }) => isShown(job)), ({ message }) => message)];
  groups.sort((first, second) => second[1].length - first[1].length);
  const cells = ([message, reasons]) => {
    const named = ({ job }) => element("div", {}, swatch(colourOf(job.queue)), job.name, " ", hint(sizeOf(job)));
    const rest = reasons.length - NAMES_LISTED;
    const longest = reasons.reduce((most, { job }) => Math.max(most, waitedSoFar(job)), 0);
    return [
      [...reasons.slice(0, NAMES_LISTED).map(named), ...(rest > 0 ? [hint(`and ${number(rest)} more`)] : [])],
      number(sum(reasons, ({ pods }) => pods)),
      duration(longest),
      message.split(/(?<=\.) (?=[A-Z0-9])/).map((sentence) => element("div", {}, sentence)),
    ];
  };
  fill("waiting-when", state.data.live ? "now" : "at the end");
  const headers = ["Jobs", ">Pods", ">Longest wait", "Why"];
  fill("waiting", groups.length ? table("What waits", headers, groups, cells, { titled: false }) : hint("Nothing."));
}

function drawReservations() {
  const reservations = [...state.run.reservations].sort((first, second) => first.start - second.start);
  const headers = ["Name", "Phase", ">From", ">For", "Queues", ">Nodes", "Which"];
  const cells = ({ name, phase, message, start, end, queues, nodes }) => {
    const rest = nodes.length - NAMES_LISTED;
    const which = nodes.slice(0, NAMES_LISTED).join(", ") + (rest > 0 ? ` and ${number(rest)} more` : "");
    return [
      name, phase, timeText(Math.max(start, 0)), duration(Math.max(end - Math.max(start, 0), 0)),
      queues.join(", ") || "(maintenance)", number(nodes.length), [which && message ? `${which} ` : which, hint(message)],
    ];
  };
  byId("reservations").parentElement.hidden = !reservations.length;
  fill("reservations", reservations.length ? table("Reservations", headers, reservations, cells, { titled: false }) : []);
}

function drawEvictions() {
  const evictions = state.run.evictions.filter((each) => isShown(each) || each.for_queue === state.queue);
  if (state.data.live) evictions.reverse();
  const headers = [">At", "Job", "Queue", "For", "Queue", "Why", ">Pods", ">GPU-hours lost"];
  const cells = (each) => [
    timeText(each.time), each.job, queueCell(each.queue), each.for_job || "-", queueCell(each.for_queue), each.reason,
    number(each.pods), hours(each.lost),
  ];
  fill("evictions", evictions.length ? table("Evictions", headers, evictions, cells, { titled: false }) : hint("Nobody."));
}
