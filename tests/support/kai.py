"""Builders of KAI's objects, and of the pods that use them."""

from tests.support.manifests import manifest, pod

_UNLIMITED = {"quota": -1, "limit": -1, "overQuotaWeight": 1}


def queue(name, quota, *, limit=-1, weight=1, **spec):
    """Its amounts are of GPUs. CPU and memory are unlimited."""
    gpu = {"quota": quota, "limit": limit, "overQuotaWeight": weight}
    resources = {"gpu": gpu, "cpu": _UNLIMITED, "memory": _UNLIMITED}
    return manifest("scheduling.run.ai/v2", "Queue", name, spec={"resources": resources, **spec})


def group(name, **spec):
    return manifest("scheduling.run.ai/v2alpha2", "PodGroup", name, spec=spec)


def kai_pod(name, queue, *, gpus=1, at=None, group=None, labels=None, annotations=None, **spec):
    labels = (labels or {}) | ({"kai.scheduler/queue": queue} if queue else {})
    notes = {key: text for key, text in {"sim.pumice/submit-at": at, "pod-group-name": group}.items() if text}
    spec = {"schedulerName": "kai-scheduler"} | spec
    return pod(name, gpus=gpus, labels=labels, annotations=notes | (annotations or {}), **spec)


def kai_pods(name, count, queue, **keywords):
    return [kai_pod(f"{name}-{index}", queue, **keywords) for index in range(count)]
