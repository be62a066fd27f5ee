// Time and amounts along an axis.

const TIME_STEPS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400, 172800];
const CLOCK = new Intl.DateTimeFormat("en-GB", { hour: "2-digit", minute: "2-digit", second: "2-digit" });
const DATE = new Intl.DateTimeFormat("en-GB", { day: "numeric", month: "short", hour: "2-digit", minute: "2-digit" });

/** The reader's own time of day for a real cluster, and otherwise the time since the start. */
function timeText(time) {
  const { now, origin } = state.run;
  if (!state.data.live) return duration(time, 3);
  return (time < now - 86400 || time > now + 43200 ? DATE : CLOCK).format((origin + time) * 1000);
}

function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return [1, 2, 4, 5, 10].map((each) => each * power).find((step) => step >= least);
}

/** To the second or the minute, if that moves it by less than `slack`. */
function rounded(time, slack) {
  const unit = [60, 1].find((each) => each <= slack);
  return unit ? Math.round(time / unit) * unit : time;
}

function timeTicks(width) {
  if (wholeSpan()[1] === 0) return [0];
  const [from, to] = span();
  const least = (to - from) / Math.max(2, width / 90);
  const step = TIME_STEPS.find((each) => each >= least) ?? 86400 * roundStep(least / 86400);
  const shift = state.data.live ? state.run.origin : 0;
  const ticks = [];
  for (let time = Math.ceil((from + shift) / step) * step - shift; time <= to; time += step) ticks.push(time);
  return ticks;
}

/** Up to the first that is no less than `most`. */
function amountTicks(resource, most, count) {
  const [, unit] = unitOf(resource, most);
  const step = unit * roundStep(Math.max(most / unit / count, resource === "jobs" || !most ? 1 : 0));
  return Array.from({ length: Math.max(1, Math.ceil(most / step - 1e-9)) + 1 }, (_, index) => index * step);
}
