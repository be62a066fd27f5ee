"""Times `pumice explain` of one job on a dump of a large cluster: reading, remedies and the estimate together."""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import count
from pathlib import Path
from random import Random
from uuid import UUID

import click
import msgspec

from benchmarks.workloads import Json

_GPU, _PODS_PER_NODE, _WANTED, _IDLE = "nvidia.com/gpu", 20, 32, 29
_NOW = datetime(2026, 3, 1, tzinfo=UTC)
_VOLCANO = "scheduling.volcano.sh/v1beta1"
_TAINT = {"effect": "NoSchedule", "key": "example.com/reserved", "value": "research"}


class Dump:
    """GPU nodes full of training jobs and services. The job ml/llm lacks both whole nodes and quota."""

    def __init__(self, nodes: int, waiting: int, *, is_lean: bool) -> None:
        self._nodes, self._waiting, self._is_lean = nodes, waiting, is_lean
        self._random = Random(0)
        self._versions = count(1)

    def objects(self) -> Iterator[Json]:
        names = [f"gpu-{index:04}" for index in range(self._nodes)]
        reserved, busy = names[_IDLE : _IDLE + 8], names[_IDLE + 8 :]
        yield from (self._node(name, is_tainted=name in reserved) for name in names)
        for name, spec in (("default", {}), ("vision", {"capability": {_GPU: "384"}})):
            yield self._object(_VOLCANO, "Queue", name, spec={"weight": 1} | spec, status={"state": "Open"})
        # Each job has 16 pods of 2 GPUs, on 4 nodes.
        for index, first in enumerate(range(0, len(busy), 4)):
            places = [name for name in busy[first : first + 4] for _ in range(4)]
            yield from self._job(f"train-{index}", "vision" if index < 5 else "default", 2, places)
        owners = [self._owner(f"service-{index}") for index in range(self._nodes // 2 + 1)]
        for index in range(_PODS_PER_NODE * self._nodes - 4 * len(busy)):
            owner = owners[index // 32 % len(owners)]
            metadata = {"labels": {"app": owner["name"]}, "ownerReferences": [owner]}
            requests = {"cpu": "500m", "memory": "1Gi"}
            yield self._pod(f"web/{owner['name']}-{index}", requests, names[index % len(names)], 10**6, metadata)
        yield from self._job("llm", "vision", 8, [""] * _WANTED)
        for index in range(self._waiting):
            yield from self._job(f"next-{index}", "vision", 8, [""] * _WANTED, age=0)

    def _job(self, name: str, queue: str, gpus: int, places: list[str], age: int = 60) -> Iterator[Json]:
        run_time = self._random.randrange(3600, 48 * 3600)
        if not age:  # by default a shorter job would go first, and these are to wait behind it
            run_time = 48 * 3600
        age = self._random.randrange(run_time) if places[0] else age
        spec = {"minMember": len(places), "minResources": {_GPU: str(gpus * len(places))}, "queue": queue}
        status = {"phase": "Running", "running": len(places)} if places[0] else {"phase": "Pending"}
        notes = {"annotations": {"scheduling.pumice/expected-run-time": f"{run_time}s"}}
        yield self._object(_VOLCANO, "PodGroup", f"ml/{name}", age, notes, spec=spec, status=status)
        metadata = {"annotations": {"scheduling.k8s.io/group-name": name}, "labels": {"job": name}}
        requests = {"cpu": str(8 * gpus), "memory": f"{64 * gpus}Gi", _GPU: str(gpus)}
        for index, node in enumerate(places):
            yield self._pod(f"ml/{name}-{index}", requests, node, age, metadata)

    def _node(self, name: str, *, is_tainted: bool) -> Json:
        amounts = {"cpu": "96", "memory": "768Gi", _GPU: "8", "pods": "110"}
        status = {"allocatable": amounts, "capacity": amounts, "conditions": [{"status": "True", "type": "Ready"}]}
        labels = {"kubernetes.io/hostname": name, "node.kubernetes.io/instance-type": "gpu.8x"}
        spec = {"taints": [_TAINT]} if is_tainted else {}
        return self._object("v1", "Node", name, 10**7, {"labels": labels}, spec=spec, status=status)

    def _pod(self, key: str, requests: Json, node: str, age: int, metadata: Json) -> Json:
        container = {"image": "example.test/work:1", "name": "main"}
        spec: Json = {"containers": [container | {"resources": {"limits": requests, "requests": requests}}]}
        spec |= {"schedulerName": "volcano"} | ({"nodeName": node} if node else {})
        status: Json = {"phase": "Running", "startTime": _ago(age)} if node else {"phase": "Pending"}
        if not self._is_lean:
            self._fill_in(spec, status)
        return self._object("v1", "Pod", key, age, metadata, spec=spec, status=status)

    def _fill_in(self, spec: Json, status: Json) -> None:
        """What the API server and a kubelet add to every pod."""
        token = f"kube-api-access-{self._random.randrange(16**5):05x}"
        mount = {"mountPath": "/var/run/secrets/kubernetes.io/serviceaccount", "name": token, "readOnly": True}
        spec["containers"][0] |= {
            "imagePullPolicy": "IfNotPresent",
            "terminationMessagePath": "/dev/termination-log",
            "terminationMessagePolicy": "File",
            "volumeMounts": [mount],
        }
        sources = [{"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}}]
        spec |= {
            "dnsPolicy": "ClusterFirst",
            "enableServiceLinks": True,
            "preemptionPolicy": "PreemptLowerPriority",
            "priority": 0,
            "restartPolicy": "Always",
            "serviceAccountName": "default",
            "terminationGracePeriodSeconds": 30,
            "tolerations": [
                {"effect": "NoExecute", "key": f"node.kubernetes.io/{key}", "operator": "Exists"}
                | {"tolerationSeconds": 300}
                for key in ("not-ready", "unreachable")
            ],
            "volumes": [{"name": token, "projected": {"defaultMode": 420, "sources": sources}}],
        }
        if since := status.get("startTime"):
            passed = {"lastProbeTime": None, "lastTransitionTime": since, "status": "True"}
            running = {"name": "main", "ready": True, "restartCount": 0, "state": {"running": {"startedAt": since}}}
            status |= {
                "conditions": [passed | {"type": each} for each in ("Initialized", "Ready", "PodScheduled")],
                "containerStatuses": [running | {"containerID": f"containerd://{self._random.getrandbits(256):x}"}],
                "podIP": ".".join(map(str, (10, *self._random.randbytes(3)))),
                "qosClass": "Guaranteed",
            }

    def _owner(self, name: str) -> Json:
        return {"apiVersion": "apps/v1", "controller": True, "kind": "ReplicaSet", "name": name, "uid": self._uid()}

    def _object(
        self, api_version: str, kind: str, key: str, age: int = 10**7, metadata: Json | None = None, **fields: Json
    ) -> Json:
        namespace, _, name = key.rpartition("/")
        stamps = {"creationTimestamp": _ago(age), "resourceVersion": str(next(self._versions)), "uid": self._uid()}
        metadata = {"name": name, **({"namespace": namespace} if namespace else {}), **stamps, **(metadata or {})}
        return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}

    def _uid(self) -> str:
        return str(UUID(int=self._random.getrandbits(128), version=4))


def _ago(seconds: int) -> str:
    return (_NOW - timedelta(seconds=seconds)).strftime("%Y-%m-%dT%H:%M:%SZ")


def write(dump: Dump, path: Path) -> None:
    """Indented by four, with sorted keys, as `kubectl get -o json` writes."""
    listed = {"apiVersion": "v1", "items": list(dump.objects()), "kind": "List", "metadata": {"resourceVersion": ""}}
    path.write_bytes(msgspec.json.format(msgspec.json.encode(listed, order="sorted"), indent=4))


@click.command()
@click.option("--nodes", type=click.IntRange(100), default=5000, show_default=True, help="Each has 20 pods.")
@click.option("--waiting", type=click.IntRange(0), default=20, show_default=True, help="Jobs that wait behind it.")
@click.option("--lean", is_flag=True, help="Leave out what the API server and the kubelets add to each pod.")
@click.option("--every", is_flag=True, help="Explain all that waits, as a table, with no limit on the time.")
@click.option("--keep", type=click.Path(dir_okay=False, path_type=Path), help="Write the dump here, and leave it.")
@click.option("--limit", type=float, default=5.0, show_default=True, help="Fail if it takes more seconds.")
def main(nodes: int, waiting: int, lean: bool, every: bool, keep: Path | None, limit: float) -> None:
    """Explains a gang that needs 32 whole nodes where 29 are free, and whose queue is near its limit."""
    with tempfile.TemporaryDirectory() as folder:
        path = keep or Path(folder, "cluster.json")
        write(Dump(nodes, waiting, is_lean=lean), path)
        size = os.path.getsize(path)
        command = [sys.executable, "-m", "pumice", "explain", "-f", str(path)]
        command += [] if every else ["-o", "json", "job/ml/llm"]
        started = time.monotonic()
        output = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
        wall = time.monotonic() - started
    cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    pods = _PODS_PER_NODE * nodes
    click.echo(f"{nodes:,} nodes and {pods:,} pods in {size / 1e6:,.0f} MB: {wall:.2f} s, {cpu:.2f} s of CPU")
    if every:
        return
    [job] = json.loads(output)["jobs"]
    click.echo("\n".join([job["summary"], *(each["message"] for each in job["remedies"]), str(job["start"])]))
    if not job["remedies"] or job["start"]["inSeconds"] is None:
        raise click.ClickException("the answer lacks remedies or an estimate")
    if wall > limit:
        raise click.ClickException(f"that is over the limit of {limit:g} s")


if __name__ == "__main__":
    main()
