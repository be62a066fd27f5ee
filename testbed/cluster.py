"""A control plane with pumice's CRDs and access rights installed, and its objects by kind."""

import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pumice.install.crds import definitions
from pumice.install.installation import NAME, Installation, default_image
from testbed.binaries import SetupError
from testbed.control_plane import ApiError, ControlPlane

Json = dict[str, Any]

NAMESPACE = "pumice-system"
_MERGE_PATCH = "application/merge-patch+json"
_CRD = "CustomResourceDefinition"
_KEPT_BY_THE_SERVER = ("apiservices", "ipaddresses", "servicecidrs", "componentstatuses")
_SERVE_SECONDS = 60


@dataclass(frozen=True)
class _Resource:
    api_version: str
    kind: str
    plural: str
    namespaced: bool

    def path(self, namespace: str = "", name: str = "") -> str:
        scope = f"/namespaces/{namespace}" if namespace and self.namespaced else ""
        return f"{_root(self.api_version)}{scope}/{self.plural}" + (f"/{name}" if name else "")

    def path_of(self, found: Json) -> str:
        return self.path(found["metadata"].get("namespace", "default"), found["metadata"]["name"])


class Objects:
    """An API server's objects. All calls are an administrator's. A kind is named as in a manifest.

    Job and CronJob mean Volcano's. For the others of those names, give the API version too: "batch/v1/Job".
    """

    def __init__(self, plane: ControlPlane) -> None:
        self.plane = plane
        self._resources: dict[str, _Resource] = {}
        self.discover()

    def create(self, *manifests: Json) -> list[Json]:
        """Returns them as the server stored them, once it serves any CRDs among them."""
        stored = []
        for manifest in manifests:
            path = self._resource_of(manifest).path(manifest["metadata"].get("namespace", "default"))
            stored.append(self.plane.request("POST", path, manifest))
        for manifest in manifests:
            if manifest["kind"] == _CRD:
                self._await_served(manifest["spec"])
        return stored

    def dry_run(self, manifest: Json) -> Json:
        """What the server would store."""
        path = self._resource_of(manifest).path(manifest["metadata"].get("namespace", "default"))
        return self.plane.request("POST", f"{path}?dryRun=All", manifest)

    def get(self, kind: str, name: str, namespace: str = "default") -> Json | None:
        try:
            return self.plane.request("GET", self._resources[kind].path(namespace, name))
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    def all(self, kind: str, namespace: str = "") -> list[Json]:
        return self.plane.request("GET", self._resources[kind].path(namespace))["items"]

    def patch(self, kind: str, name: str, patch: Json, namespace: str = "default", *, status: bool = False) -> Json:
        path = self._resources[kind].path(namespace, name) + ("/status" if status else "")
        return self.plane.request("PATCH", path, patch, _MERGE_PATCH)

    def delete(self, kind: str, name: str, namespace: str = "default", **options: Any) -> None:
        """`options` are DeleteOptions, such as gracePeriodSeconds=0."""
        self.plane.request("DELETE", self._resources[kind].path(namespace, name), options)

    def _resource_of(self, manifest: Json) -> _Resource:
        return self._resources[f"{manifest['apiVersion']}/{manifest['kind']}"]

    def discover(self) -> None:
        """Learns the kinds, and again after someone else has installed CRDs."""
        groups = self.plane.request("GET", "/apis")["groups"]
        for api_version in ("v1", *(group["preferredVersion"]["groupVersion"] for group in groups)):
            for each in self.plane.request("GET", _root(api_version))["resources"]:
                if "list" in each["verbs"] and each["name"] not in _KEPT_BY_THE_SERVER:
                    self._learn(_Resource(api_version, each["kind"], each["name"], each["namespaced"]))

    def _learn(self, resource: _Resource) -> None:
        self._resources[f"{resource.api_version}/{resource.kind}"] = resource
        if resource.kind not in self._resources or ".volcano.sh/" in resource.api_version:
            self._resources[resource.kind] = resource

    def _await_served(self, spec: Json) -> None:
        api_version, names = f"{spec['group']}/{spec['versions'][0]['name']}", spec["names"]
        resource = _Resource(api_version, names["kind"], names["plural"], spec["scope"] == "Namespaced")
        deadline = time.monotonic() + _SERVE_SECONDS
        while time.monotonic() < deadline:
            with suppress(ApiError):
                self.plane.request("GET", resource.path())
                return self._learn(resource)
            time.sleep(0.05)
        raise SetupError(f"the API server does not serve {resource.path()}")


class Cluster(Objects):
    """The objects of a control plane without nodes, into which it installs all of pumice that needs none."""

    def __init__(self, plane: ControlPlane) -> None:
        super().__init__(plane)
        # The Deployment is left out: no kubelet here could run it.
        installation = Installation(NAMESPACE, default_image())
        shipped = [installation.namespace_object(), *installation.objects(), installation.config_map()]
        self._installed = [*definitions(), *(each for each in shipped if each["kind"] != "Deployment")]
        self.create(*self._installed)
        self._baseline = {path: _stamp(found) for path, found in self._everything()}

    def pumice_kubeconfig(self, port: int | None = None) -> Path:
        """For the ServiceAccount that is shipped. `port` is that of a proxy to go through."""
        return self.plane.account_kubeconfig(NAMESPACE, NAME, port=port)

    def clear(self) -> None:
        """Removes all that was made since the start, and puts back what was installed. Stop other clients first."""
        found = dict(self._everything())
        for path, each in sorted(found.items(), key=lambda item: item[1]["kind"] in ("Namespace", _CRD)):
            if path not in self._baseline:
                self._remove(path, each)
        for manifest in self._installed:
            path = self._resource_of(manifest).path_of(manifest)
            if path not in found or _stamp(found[path]) != self._baseline[path]:
                self._baseline[path] = _stamp(self._restore(path, manifest))

    def _restore(self, path: str, manifest: Json) -> Json:
        kind, metadata = manifest["kind"], manifest["metadata"]
        while (current := self.get(kind, metadata["name"], NAMESPACE)) and "deletionTimestamp" in current["metadata"]:
            time.sleep(0.05)
        if current is None:
            return self.create(manifest)[0]
        version = {"resourceVersion": current["metadata"]["resourceVersion"]}
        if kind == _CRD:  # after an update, the server would go by the old schema for a moment
            self.plane.request("DELETE", path)
            return self._restore(path, manifest)
        return self.plane.request("PUT", path, manifest | {"metadata": metadata | version})

    def _remove(self, path: str, found: Json) -> None:
        try:
            if found["metadata"].get("finalizers"):
                self.plane.request("PATCH", path, {"metadata": {"finalizers": None}}, _MERGE_PATCH)
            self.plane.request("DELETE", path, {"gracePeriodSeconds": 0, "propagationPolicy": "Background"})
            if found["kind"] == "Namespace":  # no controller runs to say that it is empty
                self.plane.request("PUT", f"{path}/finalize", self.plane.request("GET", path) | {"spec": {}})
        except ApiError as error:
            if error.status != 404:
                raise

    def _everything(self) -> list[tuple[str, Json]]:
        found = []
        for resource in dict.fromkeys(self._resources.values()):
            try:
                items = self.plane.request("GET", resource.path())["items"]
            except ApiError as error:
                if error.status not in (404, 405):  # its CRD has been deleted, or is being
                    raise
                continue
            found += [
                (resource.path_of(each), each | {"kind": resource.kind})
                for each in items
                if each["metadata"].get("namespace") != "kube-system"
            ]
        return found


def _root(api_version: str) -> str:
    return f"/apis/{api_version}" if "/" in api_version else "/api/v1"


def _stamp(found: Json) -> tuple[str, object]:
    """Changes when the object does, but for its status."""
    metadata = found["metadata"]
    return metadata["uid"], metadata.get("generation") or metadata["resourceVersion"]
