"""What the nodes say is wrong with a job's pods."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from pumice.api.pod_trouble import trouble_of
from pumice.api.wire import Json
from pumice.report.words import counted

_MOST_REASONS = 5


def troubles(pods: Iterable[Json]) -> list[str]:
    """A sentence for each reason, about the first pod that has it."""
    by_reason: defaultdict[str, list[tuple[str, str, str]]] = defaultdict(list)
    for pod in pods:
        if (node := pod["spec"].get("nodeName")) and (trouble := trouble_of(pod)):
            by_reason[trouble.reason].append((pod["metadata"]["name"], node, trouble.description))
    sentences = []
    for reason, found in sorted(by_reason.items())[:_MOST_REASONS]:
        name, node, description = min(found)
        others = f" {counted(len(found) - 1, 'more pod')} with {reason}." if len(found) > 1 else ""
        sentences.append(f"Pod {name} on node {node}: {description}.{others}")
    return sentences
