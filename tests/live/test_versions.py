"""Other releases of Kubernetes: earlier ones by the API server's own emulation, later ones by a mock."""

import asyncio
import json

import pytest

from pumice.api.kinds import CONFIG_MAP, NATIVE_GROUP
from pumice.live.commands import fetch_all
from pumice.live.kube import client as client_module
from pumice.live.kube import informer
from pumice.live.kube.client import ApiError, Client
from pumice.live.kube.informer import Informer
from pumice.live.kube.kubeconfig import find_endpoint
from pumice.live.permissions import Detail
from testbed.cluster import Cluster
from testbed.control_plane import ControlPlane
from tests.support.claims import as_beta, claim, device_slice, devices_of, using
from tests.support.cli import run
from tests.support.live import eventually, program
from tests.support.manifests import gang, manifest, node, pod

OURS = {"schedulerName": "pumice"}


@pytest.fixture
def cluster(request):
    """With a parameter, a control plane of its own that has those flags."""
    if not hasattr(request, "param"):
        shared = request.getfixturevalue("session_cluster")
        yield shared
        shared.clear()
        return
    program("kube-apiserver")
    with ControlPlane(*request.param) as plane:
        yield Cluster(plane)


def bound(cluster):
    return sorted(each["metadata"]["name"] for each in cluster.all("Pod") if each["spec"].get("nodeName"))


@pytest.mark.parametrize("cluster", [["--emulated-version=1.31"]], indirect=True, ids=["1.31"])
def test_the_oldest_release_installs_and_runs_jobs_and_gangs(cluster, start_pumice):
    task = {"name": "work", "replicas": 2, "template": {"spec": pod("any")["spec"]}}
    job = manifest("batch.volcano.sh/v1alpha1", "Job", "train", spec={"tasks": [task]})
    cluster.create(node("n1", 3), job, *gang("large", 4, **OURS))

    start_pumice()

    eventually(lambda: bound(cluster) == ["train-work-0", "train-work-1"])
    eventually(lambda: "Unschedulable" in str(cluster.get("Pod", "large-0")["status"]))


DRA_OF_1_32 = [
    "--emulated-version=1.32",
    "--feature-gates=DynamicResourceAllocation=true",
    "--runtime-config=resource.k8s.io/v1beta1=true",
]


@pytest.mark.parametrize("cluster", [DRA_OF_1_32], indirect=True, ids=["1.32"])
def test_claims_are_allocated_and_saved_where_dra_is_beta(cluster, pumice_kubeconfig, start_pumice):
    # The test bed sends JSON with spaces in it, so this claim's finalizer has to be added in protobuf.
    config = [{"opaque": {"driver": "gpu.example.com", "parameters": {"sharing": "none"}}}]
    pair = claim("pair", 2, constraints=[{"matchAttribute": "gpu.example.com/numa"}], config=config)
    objects = [
        manifest("resource.k8s.io/v1", "DeviceClass", "gpu", spec={}),
        device_slice("n1", 3, nodeName="n1"),
        pair,
    ]
    cluster.create(node("n1"), *(as_beta(each, "v1beta1") for each in objects), pod("a", **using("pair"), **OURS))

    start_pumice()
    eventually(lambda: bound(cluster) == ["a"])
    cluster.create(as_beta(claim("late"), "v1beta1"), pod("b", **using("late"), **OURS))
    eventually(lambda: bound(cluster) == ["a", "b"])

    expected = {"pair": ["n1/gpu-0", "n1/gpu-1"], "late": ["n1/gpu-2"]}
    assert {each["metadata"]["name"]: devices_of(each) for each in cluster.all("ResourceClaim")} == expected
    saved = run("snapshot", "--kubeconfig", cluster.plane.kubeconfig).json()["items"]
    [kept] = [each for each in saved if each["kind"] == "ResourceClaim" and each["metadata"]["name"] == "pair"]
    assert (kept["apiVersion"], kept["spec"]["devices"]["requests"][0]["exactly"]["count"]) == ("resource.k8s.io/v1", 2)


class ServingOneGroup(Client):
    """Answers as a server that has one native PodGroup, in `version`. No binary at hand serves the kind."""

    version = "v1alpha2"

    async def request(self, method, path, **_):
        api_version = f"scheduling.k8s.io/{self.version}"
        group = {"metadata": {"name": "train", "namespace": "ml", "uid": "1", "resourceVersion": "1"}}
        answers = {
            "/apis": {"groups": [{"versions": [{"groupVersion": api_version}]}]},
            f"/apis/{api_version}": {"resources": [{"name": "podgroups"}]},
            f"/apis/{api_version}/podgroups": {"metadata": {"resourceVersion": "1"}, "items": [group]},
        }
        if (answer := answers.get(path.partition("?")[0])) is None:
            raise ApiError(404, "not found")
        return json.dumps(answer).encode()

    async def watch(self, kind, *_, **__):
        while self.served(kind).version == self.version:
            yield ()
            await asyncio.sleep(0.01)
        raise ApiError(404, "not found")


def test_the_native_group_is_followed_through_an_upgrade_of_the_server(cluster, caplog, monkeypatch):
    monkeypatch.setattr(informer, "_DOUBT_SECONDS", 0)

    async def follow():
        server, seen = ServingOneGroup(find_endpoint(str(cluster.plane.kubeconfig))), []
        groups = Informer(server, NATIVE_GROUP, Detail.WHOLE, lambda _, new: seen.append(new), lambda: None)
        following = asyncio.create_task(groups.follow())
        for count, version in enumerate(("v1alpha2", "v1beta1", "v9"), 1):
            server.version = version
            await asyncio.to_thread(eventually, lambda count=count: len(seen) == count)
        following.cancel()
        return [each and each.body.spec.scheduled_condition for each in seen]

    assert asyncio.run(follow()) == ["PodGroupScheduled", "PodGroupInitiallyScheduled", None]
    assert "served only in a version that pumice cannot read" in caplog.text


def test_a_list_whose_continue_token_has_expired_is_made_again_in_one_piece(cluster, monkeypatch):
    cluster.create(*(manifest("v1", "ConfigMap", name) for name in "abc"))
    monkeypatch.setattr(client_module, "_PAGE_SIZE", 1)

    class Slow(Client):
        async def request(self, method, path, *rest, **keywords):
            if "continue=" in path:
                raise ApiError(410, "The provided continue parameter is too old")
            return await super().request(method, path, *rest, **keywords)

    async def follow():
        async with Slow(find_endpoint(str(cluster.plane.kubeconfig))) as client:
            maps = Informer(client, CONFIG_MAP, Detail.NAME, lambda *_: None, lambda: None)
            following = asyncio.create_task(maps.follow())
            await asyncio.to_thread(eventually, lambda: maps.is_current)
            following.cancel()
            return maps.objects, await fetch_all(client, CONFIG_MAP, "default")

    followed, fetched = asyncio.run(follow())

    assert followed.keys() >= {"default/a", "default/b", "default/c"}
    assert [name for each in fetched if len(name := each["metadata"]["name"]) == 1] == ["a", "b", "c"]
