"""Volcano's and YuniKorn's schedulers, from binaries that the user brings. Each gets the workload in its spelling."""

import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from benchmarks.contestants import CLIENT_QPS, Process, Result, load, measure
from benchmarks.workloads import GROUP, Json, pod_group
from testbed.cluster import Cluster
from testbed.control_plane import ControlPlane

_YUNIKORN = "yunikorn.apache.org"


def volcano(program: Path, seconds: int, objects: list[Json]) -> Result:
    """Its built-in configuration. What its controllers would make, an open Queue and PodGroups, is ready-made."""
    with ControlPlane() as plane:
        cluster = Cluster(plane)
        cluster.create(
            {
                "apiVersion": "scheduling.volcano.sh/v1beta1",
                "kind": "Queue",
                "metadata": {"name": "default"},
                "spec": {"weight": 1},
            }
        )
        cluster.patch("Queue", "default", {"status": {"state": "Open"}}, status=True)
        load(plane, list(for_volcano(objects)))
        flags = [f"--kubeconfig={plane.kubeconfig}", "--leader-elect=false"]
        flags += [f"--kube-api-qps={CLIENT_QPS}", f"--kube-api-burst={CLIENT_QPS}"]
        return measure(plane, objects, lambda: _start(plane, program, *flags, DEBUG_SOCKET_DIR=plane.folder), seconds)


def yunikorn(program: Path, seconds: int, objects: list[Json]) -> Result:
    """Its built-in queues. It logs only warnings, since by default it writes many lines for each pod."""
    settings = {"kubernetes.qps": str(CLIENT_QPS), "kubernetes.burst": str(CLIENT_QPS), "log.level": "WARN"}
    with ControlPlane() as plane:
        configuration = {"metadata": {"name": "yunikorn-configs"}, "data": settings}
        plane.request("POST", "/api/v1/namespaces/default/configmaps", configuration)
        load(plane, list(for_yunikorn(objects)))
        return measure(plane, objects, lambda: _start(plane, program, KUBECONFIG=plane.kubeconfig), seconds)


def for_volcano(objects: list[Json]) -> Iterator[Json]:
    """Pods that are in no gang share a PodGroup with their app, as those of a ReplicaSet do."""
    apps = set()
    for each in objects:
        if each["kind"] != "Pod" or _gang(each):
            yield each
            continue
        if (app := each["metadata"]["labels"]["app"]) not in apps:
            apps.add(app)
            yield pod_group(app, 1)
        yield each | {"metadata": each["metadata"] | {"annotations": {GROUP: app}}}


def for_yunikorn(objects: list[Json]) -> Iterator[Json]:
    """A gang is an application with one task group. Pods that are in no gang share an application with their app."""
    sizes = Counter(_gang(each) for each in objects if each["kind"] == "Pod")
    for each in objects:
        if each["kind"] == "Pod":
            yield _yunikorn_pod(each, sizes[_gang(each)])
        elif each["kind"] != "PodGroup":
            yield each


def _yunikorn_pod(pod: Json, gang_size: int) -> Json:
    labels, annotations = pod["metadata"]["labels"], {}
    if gang := _gang(pod):
        requests = pod["spec"]["containers"][0]["resources"]["requests"]
        annotations = {
            f"{_YUNIKORN}/task-group-name": "main",
            f"{_YUNIKORN}/task-groups": json.dumps([{"name": "main", "minMember": gang_size, "minResource": requests}]),
            f"{_YUNIKORN}/schedulingPolicyParameters": "gangSchedulingStyle=Hard",
        }
    labels = labels | {"applicationId": gang or labels["app"], "queue": "root.default"}
    metadata = pod["metadata"] | {"labels": labels, "annotations": annotations}
    return pod | {"metadata": metadata, "spec": pod["spec"] | {"schedulerName": "yunikorn"}}


def _gang(pod: Json) -> str | None:
    return pod["metadata"].get("annotations", {}).get(GROUP)


def _start(plane: ControlPlane, program: Path, *flags: str, **variables: Path) -> Process:
    # Nothing is inherited: inside a pod, YuniKorn would take that pod's cluster before the kubeconfig.
    return plane.spawn("env", "-i", *(f"{name}={value}" for name, value in variables.items()), str(program), *flags)
