"""The shipped roles and admission policies, as a namespace's users meet them on a real API server."""

import json

import pytest

from testbed.binaries import binary
from testbed.cluster import Cluster
from testbed.control_plane import ControlPlane
from tests.support.job_cluster import job, task
from tests.support.live import eventually, program
from tests.support.manifests import manifest, pod, pod_group
from tests.support.timelines import workload

RBAC = "rbac.authorization.k8s.io/v1"
USER_INFO = "yunikorn.apache.org/user.info"
SUE, ROOT = '{"user": "sue", "groups": ["dev"]}', '{"user": "root"}'
CONTROLLERS = "clusterrole-aggregation,cronjob,daemonset,deployment,job,replicaset,replicationcontroller,statefulset"


class User:
    """Someone in the group `dev`, who calls the API server through the administrator's right to impersonate."""

    def __init__(self, cluster, name):
        self.cluster, self.name = cluster, name

    def kubectl(self, *arguments, stdin=None):
        return self.cluster.plane.kubectl(f"--as={self.name}", "--as-group=dev", *arguments, stdin=stdin)

    def create(self, *manifests, dry_run="none"):
        """The refusals, a line for each."""
        text = "\n".join(map(json.dumps, manifests))
        return self.kubectl("create", "--validate=false", f"--dry-run={dry_run}", "-f", "-", stdin=text).stderr

    def tries(self, *manifests):
        return self.create(*manifests, dry_run="server")

    def patch(self, target, patch):
        return self.kubectl("patch", target, "--type=merge", "-p", json.dumps(patch)).stderr

    def may(self, verb, resource, subresource=""):
        name, _, group = resource.partition(".")
        asked = {"namespace": "default", "verb": verb, "group": group, "resource": name, "subresource": subresource}
        review = {"spec": {"user": self.name, "resourceAttributes": asked}}
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        return self.cluster.plane.request("POST", path, review)["status"]["allowed"]


def grant(role, user, kind="RoleBinding"):
    reference = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role}
    return manifest(RBAC, kind, f"{role}-{user}", roleRef=reference, subjects=[{"kind": "User", "name": user}])


def command(name, kind, target, action):
    reference = {"apiVersion": "any/v1", "kind": kind, "name": target, "uid": "1"}
    return manifest("bus.volcano.sh/v1alpha1", "Command", name, action=action, target=reference)


def admitted(group):
    return group | {"status": {"phase": "Inqueue"}}


@pytest.fixture(scope="module")
def cluster():
    """Each of Kubernetes' controllers has its own ServiceAccount, as in a real cluster."""
    program("kube-apiserver")
    with ControlPlane() as plane:
        cluster = Cluster(plane)
        flags = ["--use-service-account-credentials", "--leader-elect=false", "--secure-port=0"]
        manager = binary("kube-controller-manager")
        plane.spawn(manager, f"--kubeconfig={plane.kubeconfig}", f"--controllers={CONTROLLERS}", *flags)
        cluster.create(grant("view", "vic"), grant("edit", "sue"), grant("edit", "bob"), grant("admin", "ada"))
        for name, verb in (("vic", "list"), ("sue", "create"), ("bob", "create"), ("ada", "create")):
            user = User(cluster, name)
            eventually(lambda: user.may(verb, "jobs.batch.volcano.sh") and user.may("list", "pods"))  # noqa: B023
        forbidden = [command("c", "Queue", "q", "CloseQueue"), admitted(pod_group("g", 1)), *workloads("w", ROOT)[:1]]
        eventually(lambda: User(cluster, "sue").tries(*forbidden).count("ValidatingAdmissionPolicy") == 3)
        yield cluster


@pytest.fixture
def sue(cluster):
    return User(cluster, "sue")


def workloads(name, user_info):
    """An object for each place from which the annotation can reach a pod or a PodGroup."""
    metadata = {"annotations": {USER_INFO: user_info}}

    def builtin(kind, restart="Always"):
        made = workload(kind, f"{name}-{kind.lower()}")
        made["spec"]["template"]["metadata"] |= metadata
        made["spec"]["template"]["spec"]["restartPolicy"] = restart
        return made

    def named(api_version, kind, suffix, **spec):
        return manifest(api_version, kind, f"{name}-{suffix}", spec=spec)

    batch = builtin("Job", "Never")
    tasks = {"tasks": [task("first"), task("second", metadata=metadata)]}
    cron, flow, yearly = "batch.volcano.sh/v1alpha1", "flow.volcano.sh/v1alpha1", "0 0 1 1 *"
    return [
        pod(name, annotations=metadata["annotations"]),
        *map(builtin, ("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet")),
        batch,
        named("v1", "ReplicationController", "rc", template=builtin("Legacy")["spec"]["template"]),
        named("batch/v1", "CronJob", "cron", schedule=yearly, jobTemplate={"spec": batch["spec"]}),
        job(*tasks["tasks"], name=f"{name}-tasks"),
        job(name=f"{name}-own", metadata=metadata),
        named(cron, "CronJob", "tasks", schedule=yearly, jobTemplate={"spec": tasks}),
        named(cron, "CronJob", "own", schedule=yearly, jobTemplate={"metadata": metadata, "spec": job()["spec"]}),
        named(flow, "JobTemplate", "template", **tasks),
        named(flow, "JobFlow", "flow", flows=[{"name": "a"}, {"name": "b", "patch": {"jobSpec": tasks}}]),
        manifest("scheduling.volcano.sh/v1beta1", "PodGroup", name, **metadata, spec={"minMember": 1}),
    ]


def test_view_reads_and_edit_and_admin_write_work_but_no_status_and_no_queue(cluster):
    work = [
        "jobs.batch",
        "cronjobs.batch",
        "jobflows.flow",
        "jobtemplates.flow",
        "podgroups.scheduling",
        "commands.bus",
    ]
    viewer, *writers = (User(cluster, name) for name in ("vic", "sue", "ada"))

    for resource in (f"{each}.volcano.sh" for each in work):
        assert viewer.may("watch", resource)
        assert not any(viewer.may(verb, resource) for verb in ("create", "patch", "delete"))
        for user in writers:
            assert all(user.may(verb, resource) for verb in ("get", "create", "update", "patch", "delete"))
            assert not any(user.may(verb, resource, "status") for verb in ("update", "patch"))
    assert viewer.may("list", "queuepolicies.scheduling.pumice")
    for resource in (
        "queues.scheduling.volcano.sh",
        "queuepolicies.scheduling.pumice",
        "reservations.scheduling.pumice",
        "usagerecords.scheduling.pumice",
        "hypernodes.topology.volcano.sh",
    ):
        assert not any(user.may(verb, resource) for user in writers for verb in ("create", "update", "patch"))


def test_a_command_for_a_queue_needs_the_right_to_update_that_queue(cluster, sue):
    rule = {"apiGroups": ["scheduling.volcano.sh"], "resources": ["queues"], "resourceNames": ["ours"]}
    role = manifest(RBAC, "ClusterRole", "our-queue", rules=[rule | {"verbs": ["update"]}])
    cluster.create(role, grant("our-queue", "sue", "ClusterRoleBinding"), grant("our-queue", "bob"))
    bob = User(cluster, "bob")  # his RoleBinding gives no right to a Queue, which is in no namespace

    eventually(lambda: not sue.tries(command("ours", "Queue", "ours", "OpenQueue")))
    assert not sue.create(command("ours", "Queue", "ours", "OpenQueue"), command("job", "Job", "train", "AbortJob"))
    assert "the Queue theirs needs the right" in sue.tries(command("theirs", "Queue", "theirs", "CloseQueue"))
    assert "which bob does not have" in bob.tries(command("bobs", "Queue", "ours", "CloseQueue"))
    assert "needs the right" in sue.patch("command/job", {"action": "CloseQueue", "target": {"kind": "Queue"}})
    assert "needs the right" in bob.patch("command/ours", {"action": "CloseQueue"})
    assert not bob.patch("command/ours", {"metadata": {"labels": {"seen": "yes"}}})


def test_only_a_scheduler_writes_the_status_of_a_pod_group(cluster, sue):
    scheduler = User(cluster, "scheduler")
    cluster.create(grant("view", "scheduler"), grant("pumice-scheduler", "scheduler", "ClusterRoleBinding"))
    eventually(lambda: scheduler.may("get", "pods", "log") and scheduler.may("create", "pods", "binding"))

    assert "only a scheduler" in sue.tries(admitted(pod_group("gang", 2)))
    assert not sue.create(pod_group("gang", 2) | {"status": {"phase": "Pending"}})
    assert "only a scheduler" in sue.patch("pg/gang", {"status": {"phase": "Running"}})
    assert not scheduler.patch("pg/gang", {"status": {"phase": "Running", "running": 2, "failed": 0}})
    assert "only a scheduler" in sue.patch("pg/gang", {"status": {"succeeded": 2}})
    assert not sue.patch("pg/gang", {"spec": {"minMember": 3}, "status": {"failed": None}})


@pytest.mark.parametrize("key", ["hami.io/vgpu-devices-allocated", "volcano.sh/vgpu-ids-new", "huawei.com/npu-core"])
def test_only_a_scheduler_or_a_device_plugin_writes_a_pods_cards(cluster, sue, key):
    name, refusal = key[:3], f"may set, change or remove these annotations: {key}"
    rules = [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get", "patch"]}]
    cluster.create(manifest(RBAC, "ClusterRole", name, rules=rules), grant(name, name, "ClusterRoleBinding"))
    plugin = User(cluster, name)

    def annotate(user, **annotations):
        return user.patch(f"pod/{name}", {"metadata": {"annotations": annotations}})

    eventually(lambda: refusal in sue.tries(pod("p", annotations={key: "0"}, nodeName="n1")))
    assert refusal in sue.tries(pod("p", annotations={key: "0"}, schedulerName="default-scheduler"))
    assert not sue.tries(pod("copy", annotations={key: "0"}, schedulerName="volcano"))
    assert not sue.create(pod(name, nodeName="n1"))
    assert refusal in annotate(sue, **{key: "0"})
    eventually(lambda: not annotate(plugin, **{key: "0"}))
    assert refusal in annotate(sue, **{key: "1"})
    assert refusal in annotate(sue, **{key: None})
    assert not annotate(sue, note="mine")


def test_a_tenants_pod_cannot_claim_to_be_a_daemon_sets(sue):
    owners = {"ownerReferences": [{"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "logs", "uid": "1"}]}
    claiming = pod("claiming")
    claiming["metadata"] |= owners

    eventually(lambda: "only a controller" in sue.tries(claiming))
    assert not sue.create(pod("plain"))
    assert "only a controller" in sue.patch("pod/plain", {"metadata": owners})


def test_user_info_must_be_the_callers_own(sue):
    true = [
        SUE,
        "",
        '{"user":"sue"}',
        '{"user":"sue","groups":null}',
        '{"user":"sue","groups":[]}',
        '{\n  "groups": ["system:authenticated", "dev"],\n  "user": "sue"\n}\n',
    ]
    false = [
        ROOT,
        "sue",
        '{"user":"sue2"}',
        '{"user":"sue","groups":["dev","admins"]}',
        '{"user":"sue","groups":["groups"]}',
        '{"user":"sue","groups":["dev]","admins"]}',
        '{"groups":["admins"],"user":"sue"}',
        '{"user":"sue","user":"root"}',
        '{"user":"sue","groups":["dev"],"groups":["admins"]}',
        '{"user":"sue","\\u0075ser":"root"}',
        '{"note":{"user":"sue"},"user":"root"}',
    ]

    def pods(texts):
        return [pod(f"p{index}", annotations={USER_INFO: text}) for index, text in enumerate(texts)]

    assert not sue.tries(*pods(true))
    advice = 'must name you, and no group that you are not in, as in {"user": "sue", "groups": ["dev", '
    assert sue.tries(*pods(false)).count(advice) == len(false)


def test_a_name_that_json_escapes(cluster):
    name = "CORP\\zoë"
    cluster.create(grant("edit", name) | {"metadata": {"name": "corp"}})
    own = pod("p", annotations={USER_INFO: json.dumps({"user": name}, ensure_ascii=False)})

    eventually(lambda: not User(cluster, name).tries(own))


def test_no_template_may_name_another_user(sue):
    forged = workloads("forged", ROOT)

    assert sue.tries(*forged).count("must name you") == len(forged)


def test_work_with_no_user_info_passes_however_it_spells_that(sue):
    empty = [task("a", metadata={"annotations": None}), task("b", metadata={"creationTimestamp": None}), task("c")]
    empty[2]["template"]["metadata"] = None
    flows = [
        {"name": "a", "patch": {"jobSpec": {"tasks": empty}}},
        {"name": "b", "patch": {"jobSpec": {"tasks": None}}},
    ]

    assert not sue.tries(job(*empty), manifest("flow.volcano.sh/v1alpha1", "JobFlow", "f", spec={"flows": flows}))


def test_a_job_with_the_most_tasks_is_within_the_servers_budget(sue):
    tasks = [task(f"t{index}", metadata={"annotations": {USER_INFO: SUE}}) for index in range(256)]

    assert not sue.tries(job(*tasks))


def test_controllers_make_pods_in_their_owners_name_and_others_cannot_change_that_name(cluster, sue):
    def owners():
        pods = [each["metadata"] for each in cluster.all("Pod", "default")]
        return {owner["kind"] for each in pods for owner in each.get("ownerReferences", ())}

    bob, forged = User(cluster, "bob"), {"metadata": {"annotations": {USER_INFO: ROOT}}}
    cluster.create(manifest("v1", "Node", "n1"))

    assert not sue.create(*workloads("true", SUE))

    eventually(lambda: owners() == {"ReplicaSet", "StatefulSet", "DaemonSet", "Job", "ReplicationController"})
    eventually(lambda: any(each["metadata"]["name"].startswith("true-deployment") for each in cluster.all("Pod")))
    for account in ("kube-system:cronjob-controller", "pumice-system:pumice"):
        assert User(cluster, f"system:serviceaccount:{account}").may("set", "userinfo.scheduling.pumice")
    pumice = User(cluster, "system:serviceaccount:pumice-system:pumice")
    assert not pumice.tries(pod("made", annotations={USER_INFO: SUE}), job(name="made", metadata=forged["metadata"]))
    assert not bob.patch("deployment/true-deployment", {"spec": {"replicas": 0}})
    assert not bob.patch("pod/true", {"metadata": {"labels": {"seen": "yes"}}})
    assert "must name you" in bob.patch("deployment/true-deployment", {"spec": {"template": forged}})
    assert "must name you" in sue.patch("pod/true", forged)


def test_another_operator_is_trusted_by_a_cluster_role_binding_alone(cluster):
    operator, sues = User(cluster, "operator"), pod("made", annotations={USER_INFO: SUE})
    cluster.create(grant("edit", "operator"), grant("pumice-set-any-user", "operator"))
    eventually(lambda: operator.may("set", "userinfo.scheduling.pumice") and operator.may("create", "pods"))
    assert "must name you" in operator.tries(sues)

    cluster.create(grant("pumice-set-any-user", "operator", "ClusterRoleBinding"))

    eventually(lambda: not operator.tries(sues))
