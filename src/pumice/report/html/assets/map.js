// The nodes at one moment: a tile for each, and in it a cell for each GPU, filled by those who hold it.

const MOST_CELLS = 128;
const MOST_TENANTS_LISTED = 40;
const MARGIN = 4;

const map = { machines: [], podRunsOn: new Map(), pooled: new Map(), keptBy: new Map(), layout: null };

/** Room that no pod holds, but that is not free for every pod, is hatched in one of these colours. */
const HATCHES = { "--down": "cordoned or not ready", "--tainted": "tainted", "--reserved": "reserved" };

function idleColour({ name, closed }) {
  if (closed && !closed.startsWith("tainted")) return "--down";
  return map.keptBy.has(name) ? "--reserved" : closed ? "--tainted" : "--free";
}

function hatch(pen, colour, background) {
  const tile = new OffscreenCanvas(6, 6).getContext("2d");
  Object.assign(tile, { fillStyle: background, strokeStyle: colour, lineWidth: 1.5 });
  tile.fillRect(0, 0, 6, 6);
  tile.stroke(new Path2D("M-3 3l6-6M0 6l6-6M3 9l6-6"));
  return pen.createPattern(tile.canvas, "repeat");
}

/** Tiles are as large as lets them all be seen at once, and have names while those can be read. */
function layOut(count, width) {
  const sized = (cell) => {
    const gap = cell >= 10 ? 2 : cell >= 5 ? 1 : 0;
    const [wide, high, label] = [4 * cell + 3 * gap, 2 * cell + gap, cell >= 16 ? 17 : 0];
    const apart = Math.max(2, Math.round(cell * 0.6));
    const columns = Math.max(1, Math.floor((width - 2 * MARGIN + apart) / (wide + apart)));
    const [across, down] = [wide + apart, high + label + apart];
    return { cell, gap, wide, high, label, columns, across, down, height: Math.ceil(count / columns) * down + 2 * MARGIN };
  };
  return [22, 16, 10, 7, 5, 4].map(sized).find(({ height }) => height <= 600) ?? sized(3);
}

/** For each GPU, its name if it has one, and who holds how much of it. Whole GPUs have no names, and fill in order. */
function cellsOf(machine) {
  const podRuns = map.podRunsOn.get(machine.name) ?? [];
  const cells = new Map(machine.cards.map((name) => [name, { name, parts: machine.is_node ? [] : map.pooled.get(name) ?? [] }]));
  const plain = Array.from({ length: Math.min(MOST_CELLS, Math.ceil(machine.gpus - cells.size)) }, () => ({ parts: [] }));
  let filled = 0;
  for (const podRun of machine.is_node ? podRuns : []) {
    for (const [name, part] of podRun.cards) cells.get(name)?.parts.push([podRun, part]);
    const until = Math.min(plain.length, filled + podRun.gpus - sum(podRun.cards, ([, part]) => part));
    while (until - filled > 1e-4) {
      const index = Math.floor(filled + 1e-9);
      const next = Math.min(until, index + 1);
      plain[index].parts.push([podRun, next - filled]);
      filled = next;
    }
  }
  return [...cells.values(), ...plain].slice(0, MOST_CELLS);
}

function surveyMap() {
  const time = moment();
  const wanted = state.nodeFilter.trim().toLowerCase();
  const podRuns = state.run.podRuns.filter((podRun) => holdsAt(podRun, time));
  map.machines = state.run.machines.filter((each) => holdsAt(each, time) && each.name.toLowerCase().includes(wanted));
  map.podRunsOn = grouped(podRuns, (podRun) => podRun.node);
  const kept = [
    ...state.run.reservations.filter((each) => holdsAt(each, time)).map(({ nodes, name }) => [nodes, `Kept by Reservation ${name}`]),
    ...state.run.reservedRoom.filter((each) => holdsAt(each, time))
      .map(({ nodes, job, purpose }) => [nodes, `Room is kept for ${job}, which ${purpose}`]),
  ];
  map.keptBy = grouped(kept.flatMap(([nodes, text]) => nodes.map((node) => ({ node, text }))), ({ node }) => node);
  const shares = map.machines.every((each) => each.is_node) ? [] : podRuns;
  map.pooled = new Map(shares.flatMap((podRun) => podRun.cards.map(([name, part]) => [name, [[podRun, part]]])));
}

function drawMap() {
  const { machines } = map;
  const canvas = byId("map");
  const width = byId("map-frame").clientWidth - 8;
  const layout = (map.layout = layOut(machines.length, width));
  const scale = window.devicePixelRatio;
  Object.assign(canvas, { width: width * scale, height: layout.height * scale });
  Object.assign(canvas.style, { width: `${width}px`, height: `${layout.height}px` });
  const pen = canvas.getContext("2d");
  pen.scale(scale, scale);
  const style = getComputedStyle(canvas);
  const inks = new Map(["--free", "--dim", ...queueColours.values()].map((name) => [name, style.getPropertyValue(name)]));
  for (const name of Object.keys(HATCHES)) inks.set(name, hatch(pen, style.getPropertyValue(name), inks.get("--free")));
  pen.font = `11px ${style.fontFamily}`;
  const shortened = shortener(layout.label ? machines.map(({ name }) => name) : [], pen.font, layout.wide);

  const isPicking = state.job !== null && [...map.podRunsOn.values()].flat().some(({ job }) => job.id === state.job);
  const boxes = new Map([...inks.keys()].map((colour) => [colour, { strong: [], faint: [] }]));
  const paint = (parts, idle, x, y, wide, high) => {
    let level = 0;
    for (const [{ job }, part] of parts) {
      const size = Math.min(part * high, high - level);
      const tone = isShown(job) && (!isPicking || state.job === job.id) ? "strong" : "faint";
      // A hairline tells two tenants of one queue apart.
      boxes.get(colourOf(job.queue))[tone].push(x, y + high - level - size, wide, level && size > 3 ? size - 1 : size);
      level += size;
    }
    if (level < high) boxes.get(idle).strong.push(x, y, wide, high - level);
  };
  pen.fillStyle = inks.get("--dim");
  machines.forEach((machine, index) => {
    const { gap, wide, high, label } = layout;
    const [x, y] = cornerOf(index);
    const idle = idleColour(machine);
    if (state.resource === "gpus" && machine.gpus) {
      const cells = cellsOf(machine);
      const columns = Math.max(4, Math.ceil(Math.sqrt(2 * cells.length)));
      const rows = Math.max(machine.cards.length ? 1 : 2, Math.ceil(cells.length / columns)); // shares need height
      const between = cells.length > 8 ? gap / 2 : gap;
      const [across, down] = [(wide + between) / columns, (high + between) / rows];
      cells.forEach(({ parts }, at) =>
        paint(parts, idle, x + (at % columns) * across, y + Math.floor(at / columns) * down, across - between, down - between));
    } else {
      const resource = state.resource === "gpus" ? "cpu" : state.resource;
      const podRuns = machine[resource] ? map.podRunsOn.get(machine.name) ?? [] : [];
      paint(podRuns.map((podRun) => [podRun, podRun[resource] / machine[resource]]), idle, x, y, wide, high);
    }
    if (label) pen.fillText(shortened(machine.name), x, y - 6);
  });
  // A colour at a time, since changing the pen costs more than drawing.
  for (const [colour, { strong, faint }] of boxes) {
    for (const [own, alpha] of [[strong, 1], [faint, 0.22]]) {
      Object.assign(pen, { fillStyle: inks.get(colour), globalAlpha: alpha });
      for (let at = 0; at < own.length; at += 4) pen.fillRect(own[at], own[at + 1], own[at + 2], own[at + 3]);
    }
  }
  const isPlain = machines.some((machine) => !machine.gpus);
  const cellsKey = `A cell is a GPU.${isPlain ? " A node that has none shows its CPU." : ""}`;
  const idleColours = new Set(machines.map(idleColour));
  fill(
    "map-key",
    state.resource === "gpus" ? cellsKey : `A node fills with the ${NOUNS[state.resource]} that is requested.`,
    element("span", {}, swatch("--free"), "free"),
    Object.entries(HATCHES).filter(([colour]) => idleColours.has(colour))
      .map(([colour, text]) => element("span", {}, element("i", { class: "swatch hatched", style: { color: `var(${colour})` } }), text)),
  );
  fill("map-when", `at ${timeText(moment())}`);
  drawChoice();
}

function cornerOf(index) {
  const { columns, across, down, label } = map.layout;
  return [MARGIN + (index % columns) * across, MARGIN + Math.floor(index / columns) * down + label];
}

/** The frame is no part of the canvas, so moving it draws nothing else again. */
function drawChoice() {
  const index = chosenMachine();
  const [x, y] = cornerOf(index);
  const { wide, high } = map.layout;
  Object.assign(byId("map-choice").style, { left: `${x}px`, top: `${y}px`, width: `${wide}px`, height: `${high}px` });
  byId("map-choice").hidden = !map.machines.length;
  describeMachine(map.machines[index]);
}

const chosenMachine = () => Math.max(0, map.machines.findIndex((machine) => machine.name === state.node));

function describeMachine(machine) {
  if (!machine) return fill("node", hint("No nodes."));
  const podRuns = machine.is_node ? map.podRunsOn.get(machine.name) ?? [] : [];
  const cells = cellsOf(machine);
  const heldOf = (resource) => (machine.is_node ? sum(podRuns, (podRun) => podRun[resource]) : sum(cells, (cell) => cell.parts.length));
  const unheld = idleColour(machine) === "--free" ? "free" : "idle";
  const totals = Object.entries(NOUNS)
    .filter(([resource]) => machine[resource])
    .map(([resource, noun]) => {
      const [held, all] = [heldOf(resource), machine[resource]];
      const left = amount(resource, Math.max(0, all - held));
      return `${amount(resource, held)} of ${amount(resource, all)} ${noun} in use, ${left} ${unheld}`;
    });
  const line = (job, held) => element("li", {}, swatch(colourOf(job.queue)), job.name, " ", hint(held));
  const card = ({ name, parts }) => [
    element("li", {}, element("b", {}, name), parts.length ? [] : [" ", hint(unheld)]),
    ...parts.map(([{ job }, part]) => line(job, `${Math.round(100 * part)}%`)),
  ];
  const job = ([each, own]) => {
    const gpus = sum(own, (podRun) => podRun.gpus);
    return line(each, gpus ? counted(gpus, "GPU") : `${amount("cpu", sum(own, (podRun) => podRun.cpu))} CPU`);
  };
  const others = [...grouped(podRuns.filter((podRun) => !podRun.cards.length), (podRun) => podRun.job)];
  const lines = [...cells.filter((cell) => cell.name).flatMap(card), ...others.map(job)];
  const [shown, more] = someOf(`tenants ${machine.name}`, lines, MOST_TENANTS_LISTED);
  fill(
    "node",
    element("h3", {}, machine.name),
    element("div", { class: "red" }, machine.closed && capitalised(machine.closed)),
    element("div", {}, (map.keptBy.get(machine.name) ?? []).map(({ text }) => element("div", {}, text))),
    element("div", {}, totals.map((total) => element("div", { class: "hint" }, total))),
    element("ul", {}, shown),
    more,
  );
}

function chooseMachine(index) {
  if (map.machines[index]) choose({ node: map.machines[index].name });
}

function mapClick({ offsetX, offsetY }) {
  const { columns, across, down } = map.layout;
  const column = Math.min(columns - 1, Math.max(0, Math.floor((offsetX - MARGIN) / across)));
  chooseMachine(column + columns * Math.max(0, Math.floor((offsetY - MARGIN) / down)));
}

function mapKey(event) {
  const { columns, down } = map.layout;
  const index = moved(event.key, chosenMachine(), map.machines.length, columns, 10 * columns);
  if (index === undefined) return;
  event.preventDefault();
  const [frame, top] = [byId("map-frame"), Math.floor(index / columns) * down];
  frame.scrollTop = Math.min(top, Math.max(frame.scrollTop, top + down + 4 * MARGIN - frame.clientHeight));
  chooseMachine(index);
}
