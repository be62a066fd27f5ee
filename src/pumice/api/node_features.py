"""The features that a pod needs its node to list in `status.declaredFeatures`, as of Kubernetes 1.37."""

from __future__ import annotations

from collections.abc import Iterator

from pumice.api.wire import Wire, read


class _Rule(Wire, frozen=True):
    """One of a container's `restartPolicyRules`."""

    action: str = ""


class _Mount(Wire, frozen=True):
    """One of a container's `volumeMounts`."""

    bind_mount_options: tuple[str, ...] = ()


class _Container(Wire, frozen=True):
    """The fields of a container that call for a node feature."""

    restart_policy_rules: tuple[_Rule, ...] = ()
    volume_mounts: tuple[_Mount, ...] = ()


class _Spec(Wire, frozen=True):
    """The fields of a pod's `spec` that call for a node feature."""

    host_network: bool = False
    host_users: bool = True
    init_containers: tuple[_Container, ...] = ()
    containers: tuple[_Container, ...] = ()


def needed_features(spec: bytes) -> tuple[str, ...]:
    if b"RestartAllContainers" in spec or b"bindMountOptions" in spec or b"hostUsers" in spec:
        return tuple(_features_of(read(spec, _Spec, "spec")))
    return ()


def _features_of(spec: _Spec) -> Iterator[str]:
    containers = spec.init_containers + spec.containers
    if any(rule.action == "RestartAllContainers" for each in containers for rule in each.restart_policy_rules):
        yield "RestartAllContainersOnContainerExits"
    if spec.host_network and not spec.host_users:
        yield "UserNamespacesHostNetworkSupport"
    if any(mount.bind_mount_options for each in containers for mount in each.volume_mounts):
        yield "VolumeBindMountOptions"
