// The data of a live page, and whether it is up to date.

const POLL_MILLISECONDS = 3000;
const LATE_MILLISECONDS = 5000;
const ABANDON_MILLISECONDS = 30000;

const polling = { timer: null, isAsking: false };

/** Says why the page may be out of date; with an empty text, that it is not. */
function warn(text) {
  fill("notice", text && state.run ? `${text} This is how things stood at ${timeText(state.run.now)}.` : text);
  if (state.run) choose({ isStale: Boolean(text) });
}

async function ask() {
  const abort = new AbortController();
  const timers = [
    setTimeout(() => warn("pumice does not answer."), LATE_MILLISECONDS),
    setTimeout(() => abort.abort(), ABANDON_MILLISECONDS),
  ];
  try {
    const response = await fetch("history.json", { signal: abort.signal });
    clearTimeout(timers[0]);
    const text = await response.text();
    if (response.ok) return text;
    warn(response.status === 503 ? text.trim() : `pumice answers with status ${response.status}.`);
  } catch {
    warn("pumice does not answer.");
  } finally {
    timers.forEach(clearTimeout);
  }
  return null;
}

/** The pause grows with the time that drawing takes, and not with the time that pumice took to answer. */
async function poll() {
  if (polling.isAsking || (document.hidden && state.data !== null)) return;
  clearTimeout(polling.timer);
  polling.isAsking = true;
  const text = await ask();
  const began = performance.now();
  try {
    if (text !== null) {
      show(JSON.parse(text));
      warn(state.data.inStep ? "" : "pumice has lost touch with the API server.");
    }
  } catch (error) {
    warn("pumice's answer cannot be read: reload the page.");
    throw error;
  } finally {
    polling.isAsking = false;
    polling.timer = setTimeout(poll, state.data === null ? 500 : Math.max(POLL_MILLISECONDS, 10 * (performance.now() - began)));
  }
}
