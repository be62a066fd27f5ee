"""Where pumice and the scheduler in charge disagree, a line for each."""

from __future__ import annotations

import json

from pumice.api.times import format_time
from pumice.live.shadow import Disagreement, Shadow
from pumice.report.words import counted, duration, escaped, some_of


def disagreement_line(each: Disagreement, now: float, *, as_json: bool) -> str:
    if as_json:
        about = {"job": each.job, "queue": each.queue, "pods": each.pods, "victims": each.victims}
        seconds = round(now - each.since, 1)
        return json.dumps({"time": format_time(now), "disagreement": each.type, **about, "seconds": seconds})
    ago = duration(round(now - each.since))
    evicting = f", evicting {some_of(each.victims)}" if each.victims else ""
    words = {
        "start": f"waits; pumice would have started {counted(len(each.pods), 'pod')} {ago} ago{evicting}",
        "admit": f"is held back without pods; pumice would have admitted it {ago} ago",
        "spare": f"was evicted; pumice would have spared {some_of(each.pods)}",
        "late": f"has started, {ago} later than under pumice",
    }
    return escaped(f"{format_time(now)} {each.type:<5} {each.job} in queue {each.queue} {words[each.type]}")


def closing_line(shadow: Shadow, now: float, *, as_json: bool) -> str:
    counts, undecided = shadow.counts, [each.job for each in shadow.undecided]
    if as_json:
        totals = {name: counts[name] for name in ("start", "late", "admit", "spare")}
        return json.dumps({"time": format_time(now), "disagreements": totals, "undecided": undecided})
    deeds = (
        f"started {counted(counts['start'], 'job')} sooner, admitted {counts['admit']:,} sooner "
        f"and spared {counts['spare']:,} from eviction"
    )
    line = f"Pumice would have {deeds}." if counts else "No disagreements."
    return escaped(line + (f" Too early to tell for {some_of(undecided)}." if undecided else ""))
