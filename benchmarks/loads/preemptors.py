"""A full cluster, and pods of higher priority that must preempt.

No pod has a grace period, so the API server removes a victim at once and no kubelets are needed.
"""

from benchmarks.workloads import APP_SIZE, Json, node

PODS_PER_NODE = 4
_CPUS_PER_POD = 8


def full_cluster(nodes: int, urgent: int) -> list[Json]:
    """Every fourth urgent pod needs two victims, and the others one."""
    high = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "high"}, "value": 1000}
    machines = [_node(index) for index in range(nodes)]
    running = [
        _pod("running", index, 1, nodeName=machines[index % nodes]["metadata"]["name"])
        for index in range(PODS_PER_NODE * nodes)
    ]
    waiting = [_pod("urgent", index, 1 if index % 4 else 2, priorityClassName="high") for index in range(urgent)]
    return [high, *machines, *running, *waiting]


def _node(index: int) -> Json:
    made = node(index)
    resources = {"cpu": str(PODS_PER_NODE * _CPUS_PER_POD), "memory": "128Gi", "pods": "110"}
    return made | {"spec": {"taints": []}, "status": made["status"] | {"capacity": resources, "allocatable": resources}}


def _pod(prefix: str, index: int, size: int, **spec: str) -> Json:
    labels = {"app": f"{prefix}-{index // APP_SIZE}"}
    requests = {"cpu": str(size * _CPUS_PER_POD), "memory": "16Gi"}
    containers = [{"name": "main", "image": "example.test/work:1", "resources": {"requests": requests}}]
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": f"{prefix}-{index:06}", "namespace": "default", "labels": labels},
        "spec": {"schedulerName": "volcano", "terminationGracePeriodSeconds": 0, "containers": containers, **spec},
    }
