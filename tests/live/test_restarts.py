"""Gangs that restart, or cannot be bound, on a real API server."""

from tests.support import sharing
from tests.support.cli import run
from tests.support.live import eventually
from tests.support.manifests import manifest, node

HOLD = "example.com/hold"


def running(cluster, job):
    pods = (each for each in cluster.all("Pod") if each["metadata"]["name"].startswith(job))
    alive = (each for each in pods if "deletionTimestamp" not in each["metadata"])
    return {each["spec"]["nodeName"] for each in alive if each["status"]["phase"] == "Running"}


def records(cluster):
    return [name for name in cluster.get("Queue", "a")["metadata"].get("annotations", {}) if "restart" in name]


def is_kept_out(cluster, name):
    """Whether a new pod of the other queue is found no node."""
    cluster.create(sharing.pod(f"other-{name}", gpus=8, queue="b", schedulerName="volcano"))
    eventually(lambda: "conditions" in cluster.get("Pod", f"other-{name}")["status"])
    return "nodeName" not in cluster.get("Pod", f"other-{name}")["spec"]


def test_a_gang_restarts_on_its_nodes_while_other_queues_wait_and_pumice_is_killed(cluster, kubelets, start_pumice):
    big = sharing.job("big", 4, gpus=8, queue="a", grace=1)
    big["spec"]["policies"] = [{"events": ["PodEvicted", "PodFailed"], "action": "RestartJob"}]
    cluster.create(*(node(f"n{index}", gpus=8) for index in range(4)), sharing.queue("a"), sharing.queue("b"), big)
    process = start_pumice()
    eventually(lambda: len(running(cluster, "big")) == 4)
    cluster.create(node("spare", gpus=8), sharing.job("other", 2, gpus=8, queue="b"))
    eventually(lambda: cluster.get("PodGroup", f"other-{cluster.get('Job', 'other')['metadata']['uid']}"))

    # The Job makes no pod until the last old one has gone, and the finalizer lets the test say when that is.
    cluster.patch("Pod", "big-w-3", {"metadata": {"finalizers": [HOLD]}})
    drained = cluster.get("Pod", "big-w-0")["spec"]["nodeName"]
    cluster.patch("Node", drained, {"spec": {"unschedulable": True}})
    cluster.delete("Pod", "big-w-0")
    eventually(lambda: records(cluster) and not any(cluster.get("Pod", f"big-w-{index}") for index in range(3)))
    assert is_kept_out(cluster, "before")
    process.kill()
    process.wait()
    start_pumice()
    assert is_kept_out(cluster, "after")

    jobs = run("explain", "-o", "json", "--kubeconfig", cluster.plane.kubeconfig).json()["jobs"]
    [estimate] = [each["start"]["inSeconds"] for each in jobs if each["name"].startswith("big")]
    assert estimate is not None
    assert estimate < 60

    cluster.patch("Pod", "big-w-3", {"metadata": {"finalizers": None}})
    eventually(lambda: running(cluster, "big") == {"n0", "n1", "n2", "n3", "spare"} - {drained})
    eventually(lambda: not records(cluster))
    assert not running(cluster, "other")


def test_a_group_says_that_a_members_binding_is_refused(cluster, kubelets, proxy, start_pumice):
    admission = "admissionregistration.k8s.io/v1"
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/binding"]}
    check = {"expression": "!request.name.endsWith('-w-1')", "message": "refused by policy"}
    policy = {"matchConstraints": {"resourceRules": [rule]}, "validations": [check]}
    cluster.create(
        manifest(admission, "ValidatingAdmissionPolicy", "refuse", spec=policy),
        manifest(
            admission,
            "ValidatingAdmissionPolicyBinding",
            "refuse",
            spec={"policyName": "refuse", "validationActions": ["Deny"]},
        ),
        node("n1"),
    )
    start_pumice()
    eventually(lambda: cluster.get("Queue", "default"))
    cluster.create(sharing.job("big", 2))

    def status():
        return next((each.get("status", {}) for each in cluster.all("PodGroup")), {})

    eventually(lambda: any("refused by policy" in each.get("message", "") for each in status().get("conditions", ())))
    assert (status()["phase"], status()["conditions"][0]["reason"]) == ("Inqueue", "BindingRefused")

    cluster.delete("ValidatingAdmissionPolicyBinding", "refuse")
    eventually(lambda: status()["phase"] == "Running")
