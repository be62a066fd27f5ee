"""Pumice as the chart installs it on real nodes."""

from tests.support.live import eventually

NAMESPACE = "pumice-system"
CONFIG = """
actions: enqueue, allocate, preempt, backfill
tiers:
- plugins: [{name: priority}, {name: gang, enablePreemptable: false}, {name: conformance}]
- plugins: [{name: predicates}, {name: proportion}, {name: nodeorder}]
"""


def install(cluster, source, image):
    config = cluster.plane.folder / "scheduler.conf"
    config.write_text(CONFIG)
    values = f"--set=image={image}", rf"--set-file=config.volcano-scheduler\.conf={config}"
    cluster.helm("install", "pumice", source / "deploy/chart", "-n", NAMESPACE, "--create-namespace", *values)
    cluster.discover()


def replicas(cluster):
    return cluster.all("Pod", NAMESPACE)


def leader(cluster):
    """The pod that holds the Lease, if any."""
    holder = (cluster.get("Lease", "pumice", NAMESPACE) or {"spec": {}})["spec"].get("holderIdentity") or ""
    return next((pod for pod in replicas(cluster) if holder.startswith(pod["metadata"]["name"])), None)


def is_ready(pod):
    conditions = {each["type"]: each["status"] for each in pod["status"].get("conditions", ())}
    return conditions.get("Ready") == "True" and "deletionTimestamp" not in pod["metadata"]


def await_replicas(cluster):
    """Until there is a leader, and a standby on the other node. After a drain, that takes a new pod."""

    def are_apart():
        pods, leading = replicas(cluster), leader(cluster)
        if len(pods) != 2 or not leading or not all(map(is_ready, pods)):
            return False
        standby = next(pod for pod in pods if pod["metadata"]["name"] != leading["metadata"]["name"])
        if standby["spec"]["nodeName"] == leading["spec"]["nodeName"]:
            cluster.delete("Pod", standby["metadata"]["name"], NAMESPACE)
            return False
        return True

    eventually(are_apart, seconds=180)
