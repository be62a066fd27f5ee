// The view as the fragment of the page's address, so that a link or a reload shows the same.

const TEXTS = { resource: "resource", queue: "queue", node: "node", order: "order", jobFilter: "find-job", nodeFilter: "find-node" };
const WRITE_MILLISECONDS = 100; // browsers refuse to change an address much more often

const address = { defaults: null, timer: null, isBehind: false };

/** Live times are written as Unix times, which outlast a restart of pumice. */
const timeShift = () => (state.data.live ? state.runs[0].origin : 0);

function writeAddress() {
  address.isBehind = address.timer !== null;
  if (address.isBehind) return;
  const { defaults } = address;
  const time = (value) => Number((value + timeShift()).toFixed(3));
  const fields = new URLSearchParams();
  for (const [name, field] of Object.entries(TEXTS)) if (state[name] !== defaults[name]) fields.set(field, state[name]);
  if (state.run !== state.runs.at(-1)) fields.set("side", "baseline");
  if (chosenJob()) fields.set("job", chosenJob().name);
  if (state.moment !== defaults.moment) fields.set("at", state.moment === null ? "end" : time(state.moment));
  if (state.zoom) ["from", "to"].forEach((field, index) => fields.set(field, time(state.zoom[index])));
  if (`${fields}` === location.hash.slice(1)) return;
  history.replaceState(null, "", `#${fields}`);
  address.timer = setTimeout(() => {
    address.timer = null;
    if (address.isBehind) writeAddress();
  }, WRITE_MILLISECONDS);
}

/** The view that the address asks for, less whatever this history does not have. */
function readAddress() {
  const { defaults } = address;
  const fields = new URLSearchParams(location.hash.slice(1));
  const view = { run: fields.get("side") === "baseline" ? state.runs[0] : state.runs.at(-1) };
  for (const [name, field] of Object.entries(TEXTS)) view[name] = fields.get(field) ?? defaults[name];
  if (!Object.hasOwn(NOUNS, view.resource)) view.resource = defaults.resource;
  if (!Object.hasOwn(ORDERS, view.order)) view.order = defaults.order;
  if (!queueColours.has(view.queue)) view.queue = null;
  view.job = view.run.jobs.findLast((job) => job.name === fields.get("job"))?.id ?? null;
  const [first, last] = wholeSpan();
  const within = (time) => Math.max(first, Math.min(last, time));
  const [at, from, to] = ["at", "from", "to"].map((field) => within(parseFloat(fields.get(field)) - timeShift()));
  view.moment = fields.get("at") === "end" ? null : Number.isNaN(at) ? defaults.moment : at;
  view.zoom = from < to ? [from, to] : null;
  return view;
}
