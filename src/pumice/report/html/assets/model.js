// The histories, and what the reader has chosen to see of them.

const COLOURS = 10;
const REST = "--rest";

const state = {
  data: null,
  runs: [],
  run: null,
  resource: "gpus",
  queue: null, // the only one to show
  job: null, // an ID
  node: null, // a name
  zoom: null, // [from, to]
  moment: null, // null follows the end
  order: "arrival",
  jobFilter: "",
  nodeFilter: "",
  shown: new Map(), // how many items of each list, where the reader has asked for more
  isRefreshing: false, // what is being drawn is new data, and no choice of the reader's
  isStale: false,
};

/** The custom property that holds each queue's colour. A queue keeps its colour for as long as it is in the history. */
const queueColours = new Map();
const colourOf = (queue) => queueColours.get(queue) ?? REST;
const isShown = (job) => state.queue === null || job.queue === state.queue;
const chosenJob = () => state.run.jobsById.get(state.job);
const holdsAt = (row, time) => row.start <= time && (row.end === null || time < row.end);

function objects({ fields, rows }) {
  return rows.map((row) => {
    const made = {};
    for (let index = 0; index < fields.length; index++) made[fields[index]] = row[index];
    return made;
  });
}

function grouped(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    const group = groups.get(key);
    if (group) group.push(item);
    else groups.set(key, [item]);
  }
  return groups;
}

const sum = (items, valueOf) => items.reduce((total, item) => total + valueOf(item), 0);

function readRun(given) {
  const { stints, ...rest } = given;
  const run = { ...rest, podRuns: stints };
  for (const [name, value] of Object.entries(run)) if (value.rows) run[name] = objects(value);
  const jobs = (run.jobsById = new Map());
  for (const job of run.jobs) {
    jobs.set(job.id, Object.assign(job, { waits: [], podRuns: [], interruptions: [], pastReasons: [], reason: null }));
  }
  for (const name of ["waits", "podRuns", "interruptions"]) {
    for (const row of run[name]) (row.job = jobs.get(row.job))?.[name].push(row);
  }
  for (const reason of run.reasons) (reason.job = jobs.get(reason.job)).reason = reason;
  for (const reason of run.pastReasons) for (const id of reason.jobs) jobs.get(id)?.pastReasons.push(reason);
  const lostIn = grouped(run.overheads, (row) => row.interruption);
  for (const each of run.interruptions) {
    each.overheads = lostIn.get(each.id) ?? [];
    each.lost = sum(each.overheads, (row) => row.gpus * ((row.end ?? run.now) - row.start));
  }
  for (const job of run.jobs) measureWait(job, run);
  run.jobs = run.jobs.filter((job) => job.end === null || job.end >= run.horizon);
  const order = new Intl.Collator("en", { numeric: true });
  run.machines.sort((first, second) => order.compare(first.name, second.name));
  return run;
}

function colourQueues(runs) {
  const weights = new Map();
  for (const run of runs) {
    for (const job of run.jobs) {
      const used = sum(job.podRuns, (podRun) => (podRun.gpus + podRun.cpu / 1e6) * (1 + lasted(run, podRun)));
      weights.set(job.queue, (weights.get(job.queue) ?? 0) + used);
    }
  }
  for (const queue of queueColours.keys()) if (!weights.has(queue)) queueColours.delete(queue);
  const taken = new Set(queueColours.values());
  const spare = Array.from({ length: COLOURS }, (_, index) => `--q${index}`).filter((each) => !taken.has(each));
  for (const [queue] of [...weights].sort((first, second) => second[1] - first[1])) {
    if (!queueColours.has(queue)) queueColours.set(queue, spare.shift() ?? REST);
  }
}

const lasted = (run, row) => Math.max(0, (row.end ?? run.now) - Math.max(row.start, run.horizon));

function averageUse(run, resource) {
  const weigh = (row) => row[resource] * (run.now > run.horizon ? lasted(run, row) : row.end === null);
  const offered = sum(run.machines, weigh);
  return offered ? sum(run.podRuns, weigh) / offered : null;
}

/** The time that all the runs cover. */
const wholeSpan = () => [state.runs[0].horizon, Math.max(...state.runs.map((run) => run.now))];
const moment = () => Math.max(state.moment ?? wholeSpan()[1], wholeSpan()[0]);

function span() {
  const [from, to] = state.zoom ?? wholeSpan();
  return [from, to > from ? to : from + 1];
}

const queueCell = (queue) => (queue ? [swatch(colourOf(queue)), queue] : "-");
