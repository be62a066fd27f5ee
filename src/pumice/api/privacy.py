"""What one namespace may be told of another: that it has work there, and not what that is called."""

from __future__ import annotations

import re

from pumice.api.memos import memoized

ANOTHERS_JOB = "a job in another namespace"

_NAMESPACE = r"[a-z0-9][-a-z0-9]*"
_NAMED = re.compile(
    rf"\b(?:[Pp]od|PodGroup|\w*[Jj]ob) ({_NAMESPACE})/[-a-z0-9.]*[a-z0-9]"
    # An application's name is any text, so only the words that follow it show where it ends.
    rf"|\bApplication ({_NAMESPACE})/.*?(?=,? which | and the pod | until its | on node |\.?\Z)",
    re.DOTALL,
)


@memoized(1024)
def as_seen_from(namespace: str, message: str) -> str:
    """The message without the names of other namespaces' jobs and pods."""
    return _NAMED.sub(lambda found: found[0] if namespace in found.groups() else ANOTHERS_JOB, message)
