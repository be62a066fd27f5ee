"""Pods and Jobs that run shell scripts in real containers, and ways to look at them."""

from testbed.nodes.images import WORKLOAD
from tests.support.live import eventually
from tests.support.manifests import GPU, manifest

# Process 1 ignores a signal that it has no handler for. 143 is what a program ends with when SIGTERM kills it.
UNTIL_STOPPED = "trap 'exit 143' TERM; touch /tmp/up; sleep 9999 & wait"
UNTIL_TOLD = "trap 'exit 143' TERM; until [ -e /tmp/done ]; do sleep 0.2; done"
RESTART_IF_EVICTED = [{"event": "PodEvicted", "action": "RestartJob"}, {"event": "PodFailed", "action": "TerminateJob"}]
UNREACHABLE = "node.kubernetes.io/unreachable"
IMPATIENT = [{"key": UNREACHABLE, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 1}]


def container(script, name="main", *, gpus=None, **fields):
    resources = {"resources": {"limits": {GPU: str(gpus)}}} if gpus else {}
    return {"name": name, "image": WORKLOAD, "command": ["sh", "-ec", script]} | resources | fields


def out_of_memory():
    """It lingers, since containerd says OOMKilled only if it hears of the kill before it hears of the exit."""
    script = "sleep 1; dd if=/dev/zero of=/dev/null bs=200M || { code=$?; sleep 1; exit $code; }"
    return container(script, resources={"limits": {"memory": "32Mi"}})


def pod_spec(script, *, gpus=None, **spec):
    return {"restartPolicy": "Never", "containers": [container(script, gpus=gpus)]} | spec


def task(name, replicas, script, **keywords):
    return {"name": name, "replicas": replicas, "template": {"spec": pod_spec(script, **keywords)}}


def job(name, *tasks, **spec):
    return manifest("batch.volcano.sh/v1alpha1", "Job", name, spec={"tasks": list(tasks)} | spec)


def status_of(cluster, name):
    return {"state": {}} | cluster.get("Job", name).get("status", {})


def await_phase(cluster, name, phase):
    eventually(lambda: status_of(cluster, name)["state"].get("phase") == phase, seconds=120)
    return status_of(cluster, name)


def pods_of(cluster, name):
    return [pod for pod in cluster.all("Pod", "default") if pod["metadata"]["name"].startswith(f"{name}-")]


def await_running(cluster, name, count, *, instead_of=()):
    """The node of each running pod of a Job, by UID, once there are that many that are not among `instead_of`."""

    def running():
        found = {
            pod["metadata"]["uid"]: pod["spec"]["nodeName"]
            for pod in pods_of(cluster, name)
            if pod["status"]["phase"] == "Running" and pod["metadata"]["uid"] not in instead_of
        }
        return len(found) == count and found

    return eventually(running, seconds=120)


def lines(cluster, pod):
    return [line.partition(" ")[2] for line in cluster.log(pod).splitlines()]
