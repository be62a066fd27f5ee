// What happened to one job, in words.

const EVENTS_LISTED = 8;

const sizeOf = (job) => (job.gpus ? counted(job.gpus, "GPU") : counted(job.pods, "pod"));

function summary(job) {
  const facts = [`${job.name}, in queue ${job.queue}: ${counted(job.pods, "pod")}`];
  if (job.gpus) facts.push(counted(job.gpus, "GPU"));
  facts.push(job.wait === null ? "came running" : `waited ${duration(job.waitedSoFar)}`);
  if (job.started !== null && job.waited !== null) facts.push(`started at ${timeText(job.started)}`);
  facts.push(job.end === null ? `still ${job.state}` : `${job.state} at ${timeText(job.end)}`);
  return `${facts.join(", ")}.`;
}

/** Its place in line and its estimated start, as far as they are known. */
function prospects({ place, start }) {
  return [place, start === null ? "" : `starts about ${timeText(start)}`].filter(Boolean).join(", ");
}

function interruptionText({ reason, evicted, pods, for_job, lost }) {
  const what = evicted ? `Evicted${for_job ? ` for ${for_job}` : ""}` : "Interrupted";
  return `${what} (${reason}): ${counted(Math.max(pods, evicted), "pod")}${lost ? `, ${hours(lost)} GPU-hours lost` : ""}.`;
}

function story(job) {
  const events = [
    ...job.interruptions.map((each) => [each.time, interruptionText(each)]),
    ...job.pastReasons.map(({ time, message }) => [time, `Waited: ${message}`]),
  ].sort(([first], [second]) => first - second);
  const line = (when, text) => element("li", {}, element("b", {}, when), " ", text);
  const [shown, more] = someOf(`story ${job.id}`, events, EVENTS_LISTED);
  const { reason } = job;
  const outlook = reason && prospects(reason) ? `${capitalised(prospects(reason))}. ` : "";
  return [
    element("p", {}, summary(job)),
    element("ul", {}, shown.map(([time, text]) => line(timeText(time), text))),
    more,
    reason ? element("ul", {}, line(state.data.live ? "Now" : "At the end", outlook + reason.message)) : [],
  ];
}
