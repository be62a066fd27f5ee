"""Every object of an installation but the CRDs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from typing import Any

from pumice.api.node import HOST_LABEL
from pumice.api.wire import Json
from pumice.install.rbac import rules
from pumice.live import access

NAME = "pumice"
USER_ID = 65532
_PORT = 8080
_RBAC = "rbac.authorization.k8s.io"
_LABELS = {"app.kubernetes.io/name": NAME}
_HIGHEST_USER_PRIORITY = 1_000_000_000


def default_image() -> str:
    return f"{NAME}:{version('pumice')}"


@dataclass(frozen=True)
class Installation:
    namespace: str
    image: str
    configuration: Mapping[str, str] = field(default_factory=dict)
    controllers: bool = True
    shadow: bool = False  # a dry run with read-only rights, which can stand beside a real installation

    @property
    def name(self) -> str:
        return f"{NAME}-shadow" if self.shadow else NAME

    def objects(self) -> list[Json]:
        namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.namespace}}
        if self.shadow:
            return [namespace, *self._read_only_rights(), self.config_map(), self.deployment()]
        for_controllers = self.controller_rights() if self.controllers else []
        return [namespace, *self.scheduler_rights(), *for_controllers, self.config_map(), self.deployment()]

    def scheduler_rights(self) -> list[Json]:
        leases = {"apiGroups": [access.LEASE.group], "resources": [access.LEASE.plural], "namespaces": [self.namespace]}
        everything = {"apiGroups": ["*"], "resources": ["*"], "namespaces": ["*"], "clusterScope": True}
        return [
            _object("v1", "ServiceAccount", NAME, self.namespace),
            *self._role("ClusterRole", f"{NAME}-scheduler", rules(access.SCHEDULER)),
            *self._role("Role", NAME, rules(access.OWN_NAMESPACE), self.namespace),
            # A service account's requests would queue with every workload's, its lease renewals included.
            self._flow_schema(f"{NAME}-leader-election", "leader-election", 200, leases),
            self._flow_schema(NAME, "workload-high", 800, everything),
            # Not system-cluster-critical, which some clusters allow only in kube-system.
            _object("scheduling.k8s.io/v1", "PriorityClass", NAME, value=_HIGHEST_USER_PRIORITY),
        ]

    def controller_rights(self) -> list[Json]:
        return self._role("ClusterRole", f"{NAME}-controllers", rules(access.CONTROLLERS))

    def _read_only_rights(self) -> list[Json]:
        reads = [
            {"apiGroups": rule["apiGroups"], "resources": rule["resources"], "verbs": verbs}
            for rule in rules(replace(each, writes=()) for each in access.SCHEDULER)
            if (verbs := [verb for verb in rule["verbs"] if verb in ("get", "list", "watch")])
        ]
        return [
            _object("v1", "ServiceAccount", self.name, self.namespace),
            *self._role("ClusterRole", self.name, reads),
        ]

    def config_map(self) -> Json:
        # Without `data`, applying the manifests again leaves a configuration that was edited in place.
        data = {"data": dict(self.configuration)} if self.configuration else {}
        return _object("v1", "ConfigMap", self.name, self.namespace, **data)

    def deployment(self) -> Json:
        labels = dict.fromkeys(_LABELS, self.name)
        selector = {"matchLabels": labels}
        apart = {"weight": 100, "podAffinityTerm": {"topologyKey": HOST_LABEL, "labelSelector": selector}}
        pod = {
            "serviceAccountName": self.name,
            **({} if self.shadow else {"priorityClassName": NAME}),
            "securityContext": {
                "runAsNonRoot": True,
                "runAsUser": USER_ID,
                "runAsGroup": USER_ID,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "affinity": {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [apart]}},
            "containers": [self._container()],
        }
        annotations = {"prometheus.io/scrape": "true", "prometheus.io/port": str(_PORT)}
        template = {"metadata": {"labels": labels, "annotations": annotations}, "spec": pod}
        spec = {"replicas": 1 if self.shadow else 2, "selector": selector, "template": template}
        return _object("apps/v1", "Deployment", self.name, self.namespace, spec=spec)

    def _container(self) -> Json:
        manner = "--dry-run" if self.shadow else "--leader-elect"
        arguments = ["run", manner, f"--listen=:{_PORT}", f"--config-map={self.namespace}/{self.name}"]
        return {
            "name": NAME,
            "image": self.image,
            "args": [*arguments, "--log-format=json", *([] if self.controllers else ["--no-controllers"])],
            "ports": [{"name": "http", "containerPort": _PORT}],
            "livenessProbe": _probe("/healthz") | {"failureThreshold": 6},
            "readinessProbe": _probe("/readyz"),
            # No limits: memory grows with the cluster, and throttling would delay the lease.
            "resources": {"requests": {"cpu": "500m", "memory": "512Mi"}},
            "securityContext": {
                "allowPrivilegeEscalation": False,
                "readOnlyRootFilesystem": True,
                "capabilities": {"drop": ["ALL"]},
            },
        }

    def _role(self, kind: str, name: str, allowed: list[Json], namespace: str = "") -> list[Json]:
        role = {"apiGroup": _RBAC, "kind": kind, "name": name}
        account = {"kind": "ServiceAccount", "name": self.name, "namespace": self.namespace}
        return [
            _object(f"{_RBAC}/v1", kind, name, namespace, rules=allowed),
            _object(f"{_RBAC}/v1", f"{kind}Binding", name, namespace, roleRef=role, subjects=[account]),
        ]

    def _flow_schema(self, name: str, level: str, precedence: int, resources: Json) -> Json:
        account = {"kind": "ServiceAccount", "serviceAccount": {"name": NAME, "namespace": self.namespace}}
        spec = {
            "priorityLevelConfiguration": {"name": level},
            "matchingPrecedence": precedence,
            "distinguisherMethod": {"type": "ByUser" if level == "leader-election" else "ByNamespace"},
            "rules": [{"subjects": [account], "resourceRules": [{"verbs": ["*"]} | resources]}],
        }
        return _object("flowcontrol.apiserver.k8s.io/v1", "FlowSchema", name, spec=spec)


def _object(api_version: str, kind: str, name: str, namespace: str = "", **body: Any) -> Json:
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata | {"labels": _LABELS}, **body}


def _probe(path: str) -> Json:
    return {"httpGet": {"path": path, "port": "http"}, "timeoutSeconds": 5}
