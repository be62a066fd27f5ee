"""The test bed does what the live tests rely on it for."""

import http.client
import json
import ssl
import time

import pytest

from testbed.binaries import Unavailable
from testbed.cluster import NAMESPACE
from testbed.proxy import Call, FaultProxy, Faults
from tests.support import live
from tests.support.live import eventually
from tests.support.manifests import NO_HUGE_PAGES, container, manifest, node

MAPS = "/api/v1/namespaces/default/configmaps"


def config_map(name, **metadata):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, **metadata}}


def bound_pod(name, annotations=None, **spec):
    spec = {"nodeName": "n1", "restartPolicy": "Never", "containers": [{"name": "main", "image": "app"}]} | spec
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "annotations": annotations}, "spec": spec}


def send(kubeconfig, method, path, body=None):
    settings = json.loads(kubeconfig.read_text())
    server = settings["clusters"][0]["cluster"]
    context = ssl.create_default_context(cafile=server["certificate-authority"])
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    connection = http.client.HTTPSConnection(server["server"].removeprefix("https://"), context=context, timeout=30)
    token = settings["users"][0]["user"]["token"]
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    connection.request(method, path, body and json.dumps(body), headers)
    return connection.getresponse()


@pytest.mark.parametrize(
    ("method", "path", "call"),
    [
        ("POST", "/api/v1/namespaces/ml/pods/web/binding", Call("create", "pods/binding", "ml", "web")),
        ("GET", "/api/v1/pods?watch=1", Call("watch", "pods")),
        ("GET", "/api/v1/namespaces/ml", Call("get", "namespaces", "", "ml")),
        ("GET", "/apis/apps/v1/replicasets?limit=500", Call("list", "replicasets")),
    ],
)
def test_a_request_is_named_as_rbac_names_it(method, path, call):
    assert Call.of(method, path) == call


def test_faults_before_a_write_stop_it_and_those_after_do_not(cluster, proxy, pumice_kubeconfig):
    def create(name, faults):
        proxy.faults = faults
        return send(pumice_kubeconfig, "POST", MAPS, config_map(name))

    throttled = create("throttled", Faults(throttle=1))
    assert (throttled.status, throttled.getheader("Retry-After")) == (429, "1")
    assert create("failed", Faults(server_error=1)).status >= 500
    assert create("late", Faults(late_error=1)).status >= 500
    with pytest.raises(ConnectionError):
        create("lost", Faults(lost_reply=1))
    assert create("spared", Faults(throttle=1, only=lambda call: call.resource == "pods")).status == 201

    assert [each["metadata"]["name"] for each in cluster.all("ConfigMap", "default")] == ["late", "lost", "spared"]
    assert proxy.writes == {("create", "configmaps"): 5}
    assert proxy.injected == {"throttle": 1, "server_error": 1, "late_error": 1, "lost_reply": 1}


def test_a_seed_repeats_its_faults(cluster):
    def statuses(seed):
        with FaultProxy(cluster.plane, seed=seed) as proxy:
            proxy.faults = Faults(server_error=0.5)
            kubeconfig = cluster.pumice_kubeconfig(proxy.port)
            return [send(kubeconfig, "GET", MAPS).status for _ in range(10)]

    assert statuses(1) == statuses(1) != statuses(2)


def test_a_watch_lags_and_is_cut(cluster, proxy, pumice_kubeconfig):
    version = cluster.plane.request("GET", MAPS)["metadata"]["resourceVersion"]
    watch = send(pumice_kubeconfig, "GET", f"{MAPS}?watch=1&resourceVersion={version}")
    proxy.faults, before = Faults(watch_lag=0.3), time.monotonic()
    cluster.create(config_map("first"))
    assert json.loads(watch.readline())["object"]["metadata"]["name"] == "first"
    assert time.monotonic() - before >= 0.3

    proxy.faults = Faults(cut_watch=1)
    cluster.create(config_map("second"))
    with pytest.raises(http.client.IncompleteRead):
        watch.read()

    proxy.faults = Faults()
    idle = send(pumice_kubeconfig, "GET", "/api/v1/nodes?watch=1&resourceVersion=0")
    proxy.cut_watches()
    with pytest.raises(http.client.IncompleteRead):
        idle.read()


def test_the_proxy_notes_what_rbac_refuses(proxy, pumice_kubeconfig):
    assert send(pumice_kubeconfig, "DELETE", "/api/v1/nodes/n1").status == 403
    assert proxy.forbidden.pop() == Call("delete", "nodes", "", "n1")


def test_kubelets_run_pods_and_see_them_out_across_a_restart(cluster, kubelets):
    def phases():
        return {each["metadata"]["name"]: each["status"]["phase"] for each in cluster.all("Pod")}

    cluster.create(bound_pod("slow", terminationGracePeriodSeconds=1))
    eventually(lambda: phases() == {"slow": "Running"})
    cluster.plane.restart_api_server()
    cluster.create(
        bound_pod("good", {"sim.pumice/run-for": "100ms"}),
        bound_pod("bad", {"sim.pumice/run-for": "100ms", "sim.pumice/exit-code": "3"}),
    )
    eventually(lambda: phases() == {"slow": "Running", "good": "Succeeded", "bad": "Failed"})
    assert cluster.get("Pod", "bad")["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"] == 3

    before = time.monotonic()
    cluster.delete("Pod", "slow")
    eventually(lambda: cluster.get("Pod", "slow") is None)
    assert time.monotonic() - before >= 1


def test_kubelets_write_nodes_and_pods_as_real_ones_do(cluster, kubelets):
    kubelets.refusing["n2"] = "UnexpectedAdmissionError"
    containers = [container("zebra", {"cpu": 2}), container("ant", {"cpu": 1})]
    cluster.create(manifest("v1", "Node", "n1", status={"capacity": {"cpu": "4"}}))
    cluster.create(bound_pod("two", containers=containers), bound_pod("refused", nodeName="n2"))

    statuses = eventually(lambda: cluster.get("Pod", "two")["status"].get("containerStatuses"))
    assert [(it["name"], it["allocatedResources"]["cpu"]) for it in statuses] == [("ant", "1"), ("zebra", "2")]
    eventually(lambda: cluster.get("Node", "n1")["status"]["allocatable"] == {"cpu": "4"} | NO_HUGE_PAGES)
    eventually(lambda: cluster.get("Pod", "refused")["status"]["phase"] == "Failed")
    refused = cluster.get("Pod", "refused")["status"]
    assert (refused["reason"], refused.get("containerStatuses")) == ("UnexpectedAdmissionError", None)


def test_the_controller_manager_collects_what_a_custom_resource_owned(cluster, controller_manager):
    api_version = "scheduling.volcano.sh/v1beta1"
    [group] = cluster.create({"apiVersion": api_version, "kind": "PodGroup", "metadata": {"name": "owner"}})
    owner = {"apiVersion": api_version, "kind": "PodGroup", "name": "owner", "uid": group["metadata"]["uid"]}
    cluster.create(config_map("owned", ownerReferences=[owner]))
    cluster.delete("PodGroup", "owner")
    eventually(lambda: cluster.get("ConfigMap", "owned") is None)


def test_clearing_removes_what_was_made_and_restores_what_was_installed(cluster):
    namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "ml"}}
    held = config_map("held", namespace="ml", finalizers=["example.com/held"])
    cluster.create(namespace, held, node("n1"), bound_pod("web"))
    cluster.patch("ConfigMap", "pumice", {"data": {"a": "b"}}, NAMESPACE)
    cluster.delete("CustomResourceDefinition", "commands.bus.volcano.sh")

    cluster.clear()

    assert cluster.all("Node") == cluster.all("Pod") == cluster.all("Command") == []
    assert "data" not in cluster.get("ConfigMap", "pumice", NAMESPACE)
    cluster.create(namespace, held)


@pytest.mark.parametrize(("ci", "outcome"), [("", pytest.skip.Exception), ("true", pytest.fail.Exception)])
def test_a_missing_control_plane_is_a_failure_only_in_ci(monkeypatch, ci, outcome):
    def unavailable(name):
        raise Unavailable("no build for this platform")

    monkeypatch.setattr(live, "binary", unavailable)
    monkeypatch.setenv("CI", ci)
    with pytest.raises((pytest.skip.Exception, pytest.fail.Exception), match="no build for this platform") as raised:
        live.program("etcd")
    assert raised.type is outcome
