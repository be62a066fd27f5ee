"""Holds Reservations to their promise, from the API server's documents alone. It imports nothing from pumice."""

from datetime import datetime
from itertools import combinations

SETTLING_SECONDS = 120  # a lagging watch, the longest backoff, and the pause after a refused eviction
_MARGIN_SECONDS = 15


def complaints(reservations, nodes, pods, queue_of, now, faults_ended):
    """What is wrong with a state that stands until `now`."""
    settled = faults_ended + SETTLING_SECONDS
    if now < settled:
        return
    kept = []
    for each in reservations:
        name, spec, status = each["metadata"]["name"], each["spec"], each.get("status", {})
        start, end = span(each)
        phase, own = status.get("phase"), set(status.get("nodes", ()))
        expected = {"Ended"} if now > end + 1 else {"Active", "Ended"} if now > start + 1 else {"Confirmed", "Active"}
        if phase not in {"Refused", *expected}:
            yield f"{name} is {phase}, and should be {min(expected)}"
        if phase not in ("Confirmed", "Active"):
            continue
        kept.append((each, own))
        for pod in pods if phase == "Active" else ():
            if pod["spec"].get("nodeName") in own and queue_of(pod) not in spec.get("queues", ()):
                yield from _of_outsider(pod, name, start, settled)
    for (first, ours), (second, theirs) in combinations(kept, 2):
        if _overlap(first, second) and ours & theirs:
            yield f"{sorted(ours & theirs)} are promised twice"
    for each, own in kept:
        taken = {node for other, held in kept if other is not each and _overlap(each, other) for node in held}
        usable = {node["metadata"]["name"] for node in nodes if _suits(node, each["spec"])}
        wanted = each["spec"].get("nodes", len(usable))
        if not own <= usable or len(own) > wanted or len(own) < min(wanted, len(usable - taken)):
            yield f"{each['metadata']['name']} wants {wanted} of {sorted(usable - taken)}, and has {sorted(own)}"


def span(reservation):
    start = datetime.fromisoformat(reservation["spec"]["start"]).timestamp()
    return start, start + int(reservation["spec"]["duration"].removesuffix("s"))


def _of_outsider(pod, name, start, settled):
    if pod["status"]["phase"] in ("Succeeded", "Failed"):
        return
    metadata = pod["metadata"]
    if "deletionTimestamp" not in metadata:
        yield f"{metadata['name']} runs on a node of {name}"
        return
    due = datetime.fromisoformat(metadata["deletionTimestamp"]).timestamp()
    grace = pod["spec"].get("terminationGracePeriodSeconds", 0)
    is_on_a_replacement = due - grace > start + 1
    if due > start and start - grace - _MARGIN_SECONDS > settled and not is_on_a_replacement:
        yield f"{metadata['name']} was evicted too late for {name}"


def _suits(node, spec):
    is_selected = spec.get("nodeSelector", {}).get("matchLabels", {}).items() <= node["metadata"]["labels"].items()
    return is_selected and not ("nodes" in spec and (node["spec"].get("unschedulable") or node["spec"].get("taints")))


def _overlap(first, second):
    (start, end), (other_start, other_end) = span(first), span(second)
    return start < other_end and other_start < end
