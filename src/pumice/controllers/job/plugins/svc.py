"""Gives each pod a DNS name, and the names of its peers."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

from pumice.api import kinds
from pumice.api.job import Task
from pumice.api.wire import Json
from pumice.controllers.job.plugins.base import Attachment, JobPlugin, all_containers, append, mount


class Svc(JobPlugin):
    """The plugin that lets a Job's pods find each other by name."""

    def attachments(self) -> Iterator[Attachment]:
        service: Json = {"clusterIP": "None", "selector": self.selector}
        if self.flags["publish-not-ready-addresses"]:
            service["publishNotReadyAddresses"] = True
        yield Attachment(kinds.SERVICE, self.job, lambda _: {"spec": service})
        yield Attachment(kinds.CONFIG_MAP, f"{self.job}-svc", lambda _: {"data": self._peers}, data=self._peers)
        if not self.flags["disable-network-policy"]:
            own_pods = {"podSelector": {"matchLabels": self.selector}}
            policy = own_pods | {"ingress": [{"from": [own_pods]}], "policyTypes": ["Ingress"]}
            yield Attachment(kinds.NETWORK_POLICY, self.job, lambda _: {"spec": policy})

    def edit(self, pod: Json, task: Task, index: int) -> None:
        spec, name, containers = pod["spec"], f"{self.job}-svc", all_containers(pod)
        spec["hostname"] = spec.get("hostname") or pod["metadata"]["name"]
        spec["subdomain"] = spec.get("subdomain") or self.job
        append(spec, "volumes", {"name": name, "configMap": {"name": name}})
        mount(containers, {"name": name, "mountPath": "/etc/volcano"})
        if self.flags["inject-hosts-env"]:
            keys = [key for key in self._peers if key.startswith("VC_")]
            for container in containers:
                sources = ({"name": key, "valueFrom": {"configMapKeyRef": {"name": name, "key": key}}} for key in keys)
                append(container, "env", *sources)

    @cached_property
    def _peers(self) -> dict[str, str]:
        data = {}
        for task in self.tasks.values():
            key, hosts = task.name.replace("-", "_"), self.hosts(task.name)
            data[f"{key}.host"] = "\n".join(hosts)
            data[f"VC_{key.upper()}_HOSTS"] = ",".join(hosts)
            data[f"VC_{key.upper()}_NUM"] = str(task.replicas)
        return data
