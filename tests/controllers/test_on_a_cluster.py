"""The writes of the controllers other than the Job's, against the real schemas and under the RBAC that is shipped."""

from tests.support.job_cluster import job, task
from tests.support.live import eventually
from tests.support.manifests import GROUP_ANNOTATION, namespace, node, pod
from tests.support.topology import close_gang, discovery, hard
from tests.support.volcano import command, cron_job, job_flow, job_template, queue

SMALL = job(task(replicas=1))


def status(cluster, kind, name):
    return (cluster.get(kind, name) or {}).get("status") or {}


def order(action, target):
    manifest = command(action, target)
    manifest["target"] |= {"apiVersion": "v1", "uid": "any"}
    return manifest


def test_queues_close_by_command_and_a_lone_pod_gets_its_group(cluster, start_pumice):
    cluster.create(node("n1"), queue("a"), queue("b", {"parent": "a"}), pod("lone", schedulerName="volcano"))
    start_pumice()

    eventually(lambda: status(cluster, "Queue", "default").get("state") == "Open")
    name = eventually(lambda: cluster.get("Pod", "lone")["metadata"].get("annotations", {}).get(GROUP_ANNOTATION))
    eventually(lambda: status(cluster, "PodGroup", name).get("phase") == "Running")

    cluster.create(order("CloseQueue", "a"))
    eventually(lambda: status(cluster, "Queue", "b").get("state") == "Closed" and not cluster.all("Command"))


def test_cron_jobs_and_flows_make_their_jobs(cluster, start_pumice):
    cluster.create(cron_job("c", "@every 1s", SMALL, concurrencyPolicy="Forbid"))
    cluster.create(job_template("a", SMALL), job_flow("f", {"a": ""}))
    start_pumice()

    eventually(lambda: status(cluster, "CronJob", "c").get("active"))
    eventually(lambda: status(cluster, "JobTemplate", "a").get("jobDependsOnList") == ["f-a"])

    cluster.create(order("TerminateJob", "f-a"))
    eventually(lambda: status(cluster, "JobFlow", "f").get("terminatedJobs") == ["f-a"])
    assert status(cluster, "JobFlow", "f")["state"] == {"phase": "Failed"}


def test_labels_make_hyper_nodes_and_a_gang_keeps_to_one(cluster, start_pumice):
    nodes = [node(name, 1, labels={"spine": "s", "rack": name[0]}) for name in ("a1", "b1", "b2")]
    cluster.create(namespace("volcano-system"))
    cluster.create(discovery(), *nodes, *close_gang("train", 2, hard("rack"), schedulerName="volcano"))
    start_pumice()

    def node_counts():
        return sorted(each.get("status", {}).get("nodeCount", 0) for each in cluster.all("HyperNode"))

    eventually(lambda: node_counts() == [1, 2, 3])
    eventually(lambda: {each["spec"].get("nodeName") for each in cluster.all("Pod")} == {"b1", "b2"})
    eventually(lambda: "-tier1-b-" in str(cluster.get("PodGroup", "train")["metadata"].get("annotations")))
