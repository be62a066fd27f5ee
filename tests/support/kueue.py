"""Builders of Kueue's objects, and of the jobs that use them."""

GPU = "nvidia.com/gpu"
QUEUE_NAME, PRIORITY_CLASS = "kueue.x-k8s.io/queue-name", "kueue.x-k8s.io/priority-class"


def kueue_object(kind, name, namespace=None, **fields):
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": kind, "metadata": metadata, **fields}


def flavor(name, **spec):
    return kueue_object("ResourceFlavor", name, spec=spec)


def resource_group(quotas):
    """`quotas` is by flavor and resource: a nominal quota, or a mapping with that and its limits."""
    flavors = [
        {
            "name": name,
            "resources": [
                {"name": resource} | (quota if isinstance(quota, dict) else {"nominalQuota": quota})
                for resource, quota in resources.items()
            ],
        }
        for name, resources in quotas.items()
    ]
    return {"coveredResources": list(next(iter(quotas.values()))), "flavors": flavors}


def cluster_queue(name, *groups, **spec):
    spec = {"namespaceSelector": {}, "resourceGroups": [resource_group(each) for each in groups]} | spec
    return kueue_object("ClusterQueue", name, spec=spec)


def cohort(name, *groups, **spec):
    return kueue_object("Cohort", name, spec={"resourceGroups": [resource_group(each) for each in groups]} | spec)


def local_queue(name, cluster_queue=None, namespace="default", **spec):
    return kueue_object("LocalQueue", name, namespace, spec={"clusterQueue": cluster_queue or name} | spec)


def priority_class(name, value):
    return kueue_object("WorkloadPriorityClass", name, value=value)


def job(name, queue, requests, pods=1, *, priority=None, at=None, until=None, namespace="default", notes=None, **spec):
    """A suspended Job, as Kueue's webhook leaves it. `notes` annotate its template, and `spec` goes into its pods."""
    labels = ({QUEUE_NAME: queue} if queue else {}) | ({PRIORITY_CLASS: priority} if priority else {})
    times = {f"sim.pumice/{key}-at": time for key, time in (("submit", at), ("delete", until)) if time}
    container = {"name": "main", "image": "work", "resources": {"requests": requests, "limits": requests}}
    template = {
        "metadata": {"annotations": notes or {}},
        "spec": {"restartPolicy": "Never", "containers": [container], **spec},
    }
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name, "namespace": namespace, "labels": labels, "annotations": times},
        "spec": {"suspend": True, "parallelism": pods, "completions": pods, "template": template},
    }
