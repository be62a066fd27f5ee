"""Reasons for the jobs that are far back in line, and for most pods of a large job.

A figure such as "24 are free" is out of date as soon as any job starts, and thousands of statuses cannot be written
again each time. So these reasons have no such figures, and stay true.
"""

from __future__ import annotations

import re

from pumice.api.memos import memoized

_NO_NODES = "Too few nodes are available: "
_KEPT = "node(s) were kept for other jobs"
_BY_CAUSE = {
    "queue": "It does not fit within the limits of its queue.",
    "quota": "It does not fit within a ResourceQuota of its namespace.",
    "admission": "Its minResources are more than the cluster has free.",
}
_KUBE_SCHEDULERS = re.compile(r"0/\d+ nodes are available: (\d+ .*?)\.(?: [A-Z]|$)")
_COUNT = re.compile(r"(?:^|, )\d+ ")
_NAMES_A_JOB = re.compile(r"node\(s\) were (?:held|reserved) for ")
_COMES_AND_GOES = re.compile(rf"Insufficient |Too many pods|{re.escape(_KEPT)}")


@memoized(1024)
def without_figures(cause: str, message: str) -> str:
    """A message that has no figures of the moment is returned as it is."""
    if cause == "nodes" and (found := _KUBE_SCHEDULERS.search(message)):
        reasons = {_KEPT if _NAMES_A_JOB.match(each) else each for each in _COUNT.split(found[1])[1:]}
        return f"{_NO_NODES}{'; '.join(sorted(reasons))}."
    is_about_a_limit = message.startswith(
        ("It needs ", "Its minResources ", "Its application ", "Of the ", "The pods ")
    )
    return _BY_CAUSE.get(cause, message) if is_about_a_limit else message


def says_the_same(old: str, new: str) -> bool:
    """Which resources are short changes with each start and end, and is not worth a write either."""
    return old == new or (old.startswith(_NO_NODES) and new.startswith(_NO_NODES) and _gist(old) == _gist(new))


@memoized(1024)
def _gist(message: str) -> frozenset[str]:
    reasons = message.removeprefix(_NO_NODES).removesuffix(".").split("; ")
    return frozenset("" if _COMES_AND_GOES.match(each) else each for each in reasons)
