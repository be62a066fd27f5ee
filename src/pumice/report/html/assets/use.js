// Use over time, stacked by queue, above the count of jobs that wait.

const LEFT = 52;
const RIGHT = 12;
const MOST_IN_LEGEND = 30;
const GOODPUT = { "--useful": "useful", "--start-up": "start-up", "--lost": "lost" };

const drag = { from: null, to: null }; // as times, since the axis of a live page moves

/** The mean of the rows' amounts in each of `count` equal parts of the span. Its cost does not depend on their length. */
function binned(rows, amountOf, count) {
  const [from, to] = span();
  const scale = count / (to - from);
  const steps = new Float64Array(count + 2);
  const step = (place, size) => {
    const bin = Math.floor(place);
    steps[bin] += size * (1 - (place - bin));
    steps[bin + 1] += size * (place - bin);
  };
  for (const row of rows) {
    const start = Math.max(0, (row.start - from) * scale);
    const end = row.end === null ? count : Math.min(count, (row.end - from) * scale);
    if (start < end) {
      step(start, amountOf(row));
      step(end, -amountOf(row));
    }
  }
  let level = 0;
  return steps.subarray(0, count).map((change) => Math.max(0, (level += change)));
}

/** Each colour with the level at its top, from the bottom up. */
function layers(rows, amountOf, count) {
  const byColour = grouped(rows, (row) => isShown(row.job) && colourOf(row.job.queue));
  let below = new Float64Array(count);
  return [...new Set(queueColours.values())]
    .filter((colour) => byColour.has(colour))
    .map((colour) => {
      below = binned(byColour.get(colour), amountOf, count).map((level, bin) => level + below[bin]);
      return { colour, levels: below };
    });
}

/** In the order of `GOODPUT`. */
function goodputLayers(run, count) {
  const gpus = (rows) => binned(rows, (row) => row.gpus, count);
  const overheads = run.overheads.filter(isShown);
  const held = gpus(run.podRuns.filter((row) => isShown(row.job)));
  const less = (rows) => gpus(rows).map((level, bin) => Math.max(0, held[bin] - level));
  const levels = [less(overheads), less(overheads.filter((row) => row.interruption !== null)), held];
  return Object.keys(GOODPUT).map((colour, index) => ({ colour, levels: levels[index] }));
}

/** The middle of the part of the run in which the most was held. */
function busiestMoment(run) {
  const levels = binned(run.podRuns, (podRun) => podRun[state.resource], 200);
  const [from, to] = wholeSpan();
  const most = Math.max(...levels);
  const middle = from + ((levels.findIndex((level) => level >= most * 0.9999) + 0.5) / 200) * (to - from);
  return rounded(middle, (to - from) / 200);
}

function chart(label, resource, { stack, capacity }, most, width, height) {
  const [from, to] = span();
  const ticks = amountTicks(resource, most, height > 100 ? 5 : 2);
  const x = (time) => LEFT + ((time - from) / (to - from)) * width;
  const y = (level) => Number((height * (1 - level / ticks.at(-1))).toFixed(1));
  const outline = (levels) => {
    let path = `M${LEFT},${y(levels[0])}`;
    levels.forEach((level, bin) => {
      if (bin && y(level) !== y(levels[bin - 1])) path += `H${LEFT + bin}V${y(level)}`;
    });
    return `${path}H${LEFT + width}`;
  };
  const area = ({ colour, levels }) =>
    shape("path", { d: `${outline(levels)}V${height}H${LEFT}Z`, style: { fill: `var(${colour})` } });
  return shape(
    "svg",
    { width: LEFT + width + RIGHT, height: height + 22, role: "img", "aria-label": label },
    ticks.map((level) => shape("line", { class: "grid", x1: LEFT, x2: LEFT + width, y1: y(level), y2: y(level) })),
    ticks.map((level) => shape("text", { x: LEFT - 8, y: y(level) + 4, "text-anchor": "end" }, amount(resource, level))),
    timeTicks(width).map((time) => shape("text", { x: x(time), y: height + 16, "text-anchor": "middle" }, timeText(time))),
    stack.map(area).reverse(),
    capacity ? shape("path", { class: "capacity", d: outline(capacity) }) : [],
    shape("line", { class: "cursor", y1: -4, y2: height + 3 }),
    shape("rect", { class: "brush", height }),
  );
}

function timeUnder({ clientX }) {
  const [from, to] = span();
  const pixel = clientX - byId("use").getBoundingClientRect().left - LEFT;
  return from + Math.max(0, Math.min(1, pixel / chartWidth())) * (to - from);
}

function pixelOf(time) {
  const [from, to] = span();
  return LEFT + ((time - from) / (to - from)) * chartWidth();
}

function startDrag(event) {
  if (event.button || !event.target.closest("svg")) return;
  drag.from = drag.to = timeUnder(event);
  byId("use").setPointerCapture(event.pointerId);
}

function moveDrag(event) {
  if (drag.from === null) return;
  drag.to = timeUnder(event);
  drawBrush();
}

function cancelDrag() {
  drag.from = drag.to = null;
  drawBrush();
}

function endDrag(event) {
  if (drag.from === null) return;
  const [from, to] = span();
  const ends = [drag.from, timeUnder(event)].sort((first, second) => first - second);
  cancelDrag();
  if (pixelOf(ends[1]) - pixelOf(ends[0]) > 4) zoomTo(...ends);
  else choose({ moment: Math.min(rounded(ends[0], (to - from) / chartWidth()), wholeSpan()[1]) });
}

function drawBrush() {
  const [left, right] = [drag.from, drag.to].map(pixelOf).sort((first, second) => first - second);
  for (const brush of byId("use").querySelectorAll(".brush")) {
    brush.setAttribute("x", left);
    brush.setAttribute("width", right - left);
  }
}

const chartWidth = () => Math.max(100, byId("use").clientWidth - LEFT - RIGHT);

function drawUse() {
  const { resource, runs } = state;
  const width = chartWidth();
  const amountOf = (row) => row[resource];
  const uses = runs.map((run) => ({
    stack: layers(run.podRuns, amountOf, width),
    capacity: binned(run.machines, amountOf, width),
  }));
  const lines = runs.map((run) => ({ stack: layers(run.waits, () => 1, width) }));
  // Two runs share their scales, or a taller picture might be of less.
  const top = (all) => Math.max(0, ...all.flatMap((each) => [...(each.stack.at(-1)?.levels ?? []), ...(each.capacity ?? [])]));
  const titled = (noun, key, index, ...rest) => {
    const title = runs.length > 1 ? `${index ? "Candidate" : "Baseline"}: ${noun}` : capitalised(noun);
    return [element("h3", {}, title, key), chart(`${title}, over time`, ...rest)];
  };
  const height = runs.length > 1 ? 140 : 210;
  const hasOverheads = resource === "gpus" && runs.some((run) => run.overheads.length);
  const works = hasOverheads ? runs.map((run) => ({ stack: goodputLayers(run, width) })) : [];
  const goodputKey = () => element("span", { class: "key" }, Object.entries(GOODPUT).map(([colour, text]) => [swatch(colour), text]));
  fill(
    "use",
    uses.map((use, index) => titled(`${NOUNS[resource]} held`, [], index, resource, use, top(uses), width, height)),
    works.map((work, index) => titled("useful against lost GPUs", goodputKey(), index, resource, work, top(works), width, 90)),
    top(lines) ? lines.map((line, index) => titled("jobs waiting", [], index, "jobs", line, top(lines), width, 64)) : [],
  );
  drawBrush();
}

/** The cursors, and the legend with what each queue holds at the moment. */
function drawMoment() {
  const { run, resource } = state;
  const [from, to] = span();
  const time = moment();
  for (const cursor of byId("use").querySelectorAll(".cursor")) {
    cursor.style.display = time < from || time > to ? "none" : "";
    for (const end of ["x1", "x2"]) cursor.setAttribute(end, pixelOf(time));
  }
  const atMoment = (rows) => grouped(rows.filter((row) => holdsAt(row, time)), (row) => row.job.queue);
  const [held, waiting] = [atMoment(run.podRuns), atMoment(run.waits)];
  const entry = (queue) => {
    const used = amount(resource, sum(held.get(queue) ?? [], (podRun) => podRun[resource]));
    const onclick = () => choose({ queue: state.queue === queue ? null : queue });
    return element(
      "button",
      { type: "button", "aria-pressed": state.queue === queue, "data-key": queue, onclick },
      swatch(colourOf(queue)),
      element("span", { class: "name" }, queue),
      element("b", {}, used),
      waiting.has(queue) ? hint(`${number(waiting.get(queue).length)} waiting`) : [],
    );
  };
  const queues = [...queueColours.keys()];
  const others = queues.slice(MOST_IN_LEGEND).sort();
  const option = (queue) => Object.assign(element("option", { value: queue }, queue), { selected: queue === state.queue });
  const onchange = (event) => choose({ queue: event.target.value || null });
  const rest = element(
    "select",
    { "aria-label": "Other queues", "data-key": " more", onchange },
    element("option", { value: "" }, `and ${number(others.length)} more`),
    others.map(option),
  );
  fill("legend", queues.slice(0, MOST_IN_LEGEND).map(entry), others.length ? rest : []);
}
