"""Every object of an installation but the CRDs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from typing import Any

from pumice.api.node import HOST_LABEL
from pumice.api.wire import Json
from pumice.install.admission_policies import SET_ANY_USER, admission_policies
from pumice.install.rbac import EDITORS, VIEWERS, rules
from pumice.live import permissions as access

NAME = "pumice"
USER_ID = 65532
_PORT = 8080
_RBAC = "rbac.authorization.k8s.io"
_ADMISSION = "admissionregistration.k8s.io/v1"
_LABELS = {"app.kubernetes.io/name": NAME}
_HIGHEST_USER_PRIORITY = 1_000_000_000
_SET_ANY_USER = f"{NAME}-set-any-user"
_WORKLOAD_CONTROLLERS = ("cronjob", "daemon-set", "deployment", "job", "replicaset", "replication", "statefulset")


def default_image() -> str:
    return f"{NAME}:{version('pumice')}"


@dataclass(frozen=True)
class Installation:
    """One pumice in one namespace, and the choices that its objects depend on."""

    namespace: str
    image: str
    configuration: Mapping[str, str] = field(default_factory=dict)
    controllers: bool = True
    shadow: bool = False  # a dry run with read-only rights, which can stand beside a real installation
    kueue: bool = False  # whether its configuration takes Kueue's place

    @property
    def name(self) -> str:
        return f"{NAME}-shadow" if self.shadow else NAME

    def objects(self) -> list[Json]:
        """What an upgrade may apply and a removal may delete, without loss. So the Namespace is not among them."""
        # `kubectl apply` removes each key that the last apply had and this one lacks, so even a ConfigMap with no
        # `data` would empty the configuration.
        configuration = [self.config_map()] if self.configuration else []
        if self.shadow:
            return [*self._read_only_rights(), *configuration, self.deployment()]
        for_controllers = self.controller_rights() if self.controllers else self.volcano_rights()
        for_controllers += self.kueue_rights() if self.controllers and self.kueue else []
        rights = [*self.scheduler_rights(), *for_controllers, *self.user_roles()]
        return [*rights, *self.admission(), *configuration, self.deployment()]

    def namespace_object(self) -> Json:
        return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.namespace}}

    def scheduler_rights(self) -> list[Json]:
        leases = {"apiGroups": [access.LEASE.group], "resources": [access.LEASE.plural], "namespaces": [self.namespace]}
        everything = {"apiGroups": ["*"], "resources": ["*"], "namespaces": ["*"], "clusterScope": True}
        return [
            _object("v1", "ServiceAccount", NAME, self.namespace),
            *self._role("ClusterRole", f"{NAME}-scheduler", rules(access.SCHEDULER + access.BY_PRESET)),
            *self._role("Role", NAME, rules(access.OWN_NAMESPACE), self.namespace),
            # A service account's requests would queue with every workload's, its lease renewals included.
            self._flow_schema(f"{NAME}-leader-election", "leader-election", 200, leases),
            self._flow_schema(NAME, "workload-high", 800, everything),
            # Not system-cluster-critical, which some clusters allow only in kube-system.
            _object("scheduling.k8s.io/v1", "PriorityClass", NAME, value=_HIGHEST_USER_PRIORITY),
        ]

    def controller_rights(self) -> list[Json]:
        return self._role("ClusterRole", f"{NAME}-controllers", [*rules(access.CONTROLLERS), SET_ANY_USER])

    def kueue_rights(self) -> list[Json]:
        """A role of its own, which an upgrade that leaves the configuration as it is leaves too."""
        return self._role("ClusterRole", f"{NAME}-kueue", rules(access.FOR_KUEUE))

    def volcano_rights(self) -> list[Json]:
        """For a stock Volcano's controllers, where they make the Jobs' pods."""
        account = _account("volcano-system", "volcano-controllers")
        return [_binding("ClusterRole", _SET_ANY_USER, [account], name=f"{_SET_ANY_USER}-volcano")]

    def user_roles(self) -> list[Json]:
        """Kubernetes adds these to its own roles."""

        def aggregated(name: str, allowed: list[Json], *into: str) -> Json:
            role = _object(f"{_RBAC}/v1", "ClusterRole", f"{NAME}-{name}", rules=allowed)
            role["metadata"]["labels"] = _LABELS | {f"{_RBAC}/aggregate-to-{each}": "true" for each in into}
            return role

        return [
            aggregated("view", rules(VIEWERS), "view", "edit", "admin"),
            aggregated("edit", rules(EDITORS), "edit", "admin"),
        ]

    def admission(self) -> list[Json]:
        """The policies, after the right that Kubernetes' own controllers need to pass them."""
        controllers = [
            {"apiGroup": _RBAC, "kind": "User", "name": "system:kube-controller-manager"},
            *(_account("kube-system", f"{each}-controller") for each in _WORKLOAD_CONTROLLERS),
        ]
        objects = [
            _object(f"{_RBAC}/v1", "ClusterRole", _SET_ANY_USER, rules=[SET_ANY_USER]),
            _binding("ClusterRole", _SET_ANY_USER, controllers),
        ]
        for policy in admission_policies():
            name = f"{NAME}-{policy.name}"
            binding = {"policyName": name, "validationActions": ["Deny"]}
            objects.append(_object(_ADMISSION, "ValidatingAdmissionPolicy", name, spec=policy.spec()))
            objects.append(_object(_ADMISSION, "ValidatingAdmissionPolicyBinding", name, spec=binding))
        return objects

    def _read_only_rights(self) -> list[Json]:
        reads = [
            {"apiGroups": rule["apiGroups"], "resources": rule["resources"], "verbs": verbs}
            for rule in rules(replace(each, writes=()) for each in access.SCHEDULER + access.BY_PRESET)
            if (verbs := [verb for verb in rule["verbs"] if verb in ("get", "list", "watch")])
        ]
        return [
            _object("v1", "ServiceAccount", self.name, self.namespace),
            *self._role("ClusterRole", self.name, reads),
        ]

    def config_map(self) -> Json:
        return _object("v1", "ConfigMap", self.name, self.namespace, data=dict(self.configuration))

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
        return [
            _object(f"{_RBAC}/v1", kind, name, namespace, rules=allowed),
            _binding(kind, name, [_account(self.namespace, self.name)], namespace),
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


def _account(namespace: str, name: str) -> Json:
    return {"kind": "ServiceAccount", "name": name, "namespace": namespace}


def _binding(kind: str, role: str, subjects: list[Json], namespace: str = "", *, name: str = "") -> Json:
    reference = {"apiGroup": _RBAC, "kind": kind, "name": role}
    return _object(f"{_RBAC}/v1", f"{kind}Binding", name or role, namespace, roleRef=reference, subjects=subjects)


def _probe(path: str) -> Json:
    return {"httpGet": {"path": path, "port": "http"}, "timeoutSeconds": 5}
