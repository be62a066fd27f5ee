"""Accounts, budgets and time limits on a real API server."""

import time
from datetime import datetime

from tests.support.cli import run
from tests.support.live import eventually
from tests.support.manifests import manifest, namespace, node
from tests.support.sharing import job, pod, queue_rules

RBAC = "rbac.authorization.k8s.io"
OFTEN = (
    "-c",
    "from pumice.accounts import records; from pumice.scheduler import budgets; from pumice.cli import main;"
    "records.SAVE_SECONDS = budgets.SAVE_SECONDS = 0.5; main()",
)


def seconds(text):
    return datetime.fromisoformat(text).timestamp()


def test_the_accounts_and_a_budget_outlast_three_kills_and_a_change_of_leader(cluster, kubelets, start_pumice):
    """The bounds are the times at which the test saw things happen, so they hold on a machine of any speed."""

    def start(name):
        """When it started, at the earliest and at the latest. A `startTime` is rounded down to the second."""
        asked = time.time()
        cluster.create(pod(f"{name}/train", gpus=2, schedulerName="pumice"))
        eventually(lambda: cluster.get("Pod", "train", name)["status"]["phase"] == "Running")
        return asked - 1, saved_after(time.time())

    def saved():
        budget = cluster.get("QueuePolicy", "default").get("status", {}).get("budget")
        records = [seconds(each["spec"]["until"]) for each in cluster.all("ClusterUsageRecord")]
        return min(seconds(budget["asOf"]), max(records)) if budget and records else 0

    def saved_after(moment):
        return eventually(lambda: (last := saved()) > moment and last)

    def usage(kubeconfig=cluster.plane.kubeconfig, *flags):
        return run("usage", "--by", "namespace", "-o", "json", "--kubeconfig", kubeconfig, *flags).json()

    names = ["stays", "ends0", "ends1", "ends2"]
    cluster.create(
        node("n1", gpus=8), *map(namespace, names), queue_rules("default", budget={"hours": 9, "per": "month"})
    )
    leader = start_pumice(program=OFTEN)
    stays, bounds = start("stays"), {}
    for name in names[1:]:
        earliest, latest = start(name)
        last_saved = saved_after(latest)
        leader.kill()
        leader.wait()
        cluster.delete("Pod", "train", name, gracePeriodSeconds=0)
        bounds[name] = last_saved - latest, time.time() - earliest  # a kill loses only what was not yet saved
        leader = start_pumice(program=OFTEN)
    saved_after(time.time())
    standby = start_pumice(program=OFTEN)
    eventually(lambda: "starting" in standby.log.read_text())
    leader.terminate()
    leader.wait()
    saved_after(saved_after(time.time()))
    standby.terminate()
    standby.wait()

    records, found = cluster.all("ClusterUsageRecord"), usage()
    since, until = seconds(records[0]["spec"]["since"]), seconds(records[-1]["spec"]["until"])
    assert abs(found["cluster"]["total"] * 3600 - 8 * (until - since)) < 0.1
    counted = {row["namespace"]: row["allocated"] * 3600 / 2 for row in found["rows"] if row["namespace"]}
    for name, (least, most) in (bounds | {"stays": (until - stays[1], until - stays[0])}).items():
        assert least <= counted[name] <= most, name
    assert found["total"]["jobs"] == 4
    budget = cluster.get("QueuePolicy", "default")["status"]["budget"]
    ran = [*bounds.values(), (seconds(budget["asOf"]) - stays[1], seconds(budget["asOf"]) - stays[0])]
    if seconds(budget["since"]) < since:  # or a new month has begun
        assert sum(least for least, _ in ran) <= budget["usedHours"] * 3600 / 2 <= sum(most for _, most in ran)

    viewer = {"roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": "pumice-view"}}
    viewer["subjects"] = [{"kind": "ServiceAccount", "name": "user", "namespace": "ends0"}]
    cluster.create(
        manifest("v1", "ServiceAccount", "ends0/user"), manifest(f"{RBAC}/v1", "RoleBinding", "ends0/view", **viewer)
    )
    kubeconfig = cluster.plane.account_kubeconfig("ends0", "user")
    eventually(lambda: run("usage", "--kubeconfig", kubeconfig).status == 0)
    own = usage(kubeconfig)
    assert (own["rows"], own["cluster"]) == ([row for row in found["rows"] if row["namespace"] == "ends0"], None)
    assert run("usage", "-n", "stays", "--kubeconfig", kubeconfig).status == 1


def test_a_job_is_warned_and_terminated_at_its_limit(cluster, kubelets, start_pumice):
    hog = job("hog", 2, grace=1)
    hog["spec"]["policies"] = [{"event": "PodEvicted", "action": "RestartJob"}]
    cluster.create(node("n1"), queue_rules("default", maxRunTime="4s"), hog)

    start_pumice()

    eventually(lambda: cluster.get("Job", "hog").get("status", {}).get("state", {}).get("phase") == "Terminated")
    eventually(lambda: {"TimeLimitNear", "TimeLimitExceeded"} <= {each["reason"] for each in cluster.all("Event")})
    assert not cluster.all("Pod")
