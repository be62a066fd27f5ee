"""What a Job's spec comes to, worked out once for each spec: its defaults, its faults and its plugins."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from functools import cached_property

import msgspec
from msgspec.structs import replace

from pumice.api.admission.job import check_job, default_job
from pumice.api.demand import Demand
from pumice.api.job import Job, JobSpec, frozen_fields, read_flags
from pumice.api.kinds import PRIORITY_CLASS
from pumice.api.store import Store
from pumice.api.wire import Json, read
from pumice.controllers.job.gang import group_spec, without_pods
from pumice.controllers.job.plugins import PLUGINS
from pumice.controllers.job.plugins.base import Attachment, JobPlugin
from pumice.controllers.job.pods import PodSet


class ResolvedJob:
    """A Job's spec with its defaults applied, and what follows from it."""

    def __init__(self, job: Job) -> None:
        self._uid = job.uid
        self._given = job.body.spec
        self._last_group: tuple[list[str], dict[str, int], Mapping[str, PodSet], Json] | None = None
        spec, self.fault = (self._given, "") if job.is_validated else _validate(job)
        if not self._given.min_available and job.body.status.min_available:
            # The default is that of the Job as it was created: scaling up does not raise it.
            spec = replace(spec, min_available=min(job.body.status.min_available, spec.replicas))
        self.spec = spec
        self.tasks = {task.name: task for task in spec.tasks}
        self.has_policies = bool(spec.policies) or any(task.policies for task in spec.tasks)
        self.has_dependencies = any(task.depends_on.name for task in spec.tasks)
        self.digest = hashlib.sha256(msgspec.json.encode(frozen_fields(spec), order="sorted")).hexdigest()[:16]
        self.claims = [
            volume.volume_claim_name or f"{job.name}-pvc-{_suffix(job.uid, volume.mount_path)}"
            for volume in spec.volumes
        ]
        self.controlled_resources = {f"plugin-{name}": name for name in spec.plugins}
        self.controlled_resources |= {f"volume-pvc-{name}": name for name in self.claims}
        self.plugins: list[JobPlugin] = []
        self.bad_flags: list[str] = []
        for name, plugin in PLUGINS.items():
            if name in spec.plugins and not self.fault:
                flags, fault = read_flags(name, spec.plugins[name])
                self.plugins.append(plugin(job.namespace, job.name, self.tasks, flags))
                self.bad_flags += [f"spec.plugins.{name}: {fault}"] if fault else []

    def describes(self, job: Job) -> bool:
        return job.uid == self._uid and job.body.spec == self._given

    def group_spec(self, released: list[str], store: Store, cleared: Mapping[str, PodSet]) -> Json:
        """`cleared` has, by task, the pods that succeeded and are gone."""
        priorities = {
            task: found.body.value if (found := store.get(PRIORITY_CLASS, name)) else 0
            for task, name in self._priority_classes.items()
        }
        if self._last_group is None or self._last_group[:3] != (released, priorities, cleared):
            spec = without_pods(self.spec, cleared) if cleared else self.spec
            self._last_group = released, priorities, cleared, group_spec(spec, released, priorities)
        return self._last_group[3]

    @cached_property
    def _priority_classes(self) -> dict[str, str]:
        return {
            name: Demand.of(task).priority_class or self.spec.priority_class_name for name, task in self.tasks.items()
        }

    @cached_property
    def attachments(self) -> list[Attachment]:
        return [attachment for plugin in self.plugins for attachment in plugin.attachments()]


def _validate(job: Job) -> tuple[JobSpec, str]:
    """Its spec with the defaults, and what is wrong with it. On a cluster no webhook has done this."""
    manifest: Json = {"metadata": {"name": job.name}, "spec": msgspec.json.decode(job.raw).get("spec") or {}}
    default_job(manifest)
    return read(msgspec.json.encode(manifest["spec"]), JobSpec), "; ".join(map(str, check_job(manifest)))


def _suffix(uid: str, mount_path: str) -> str:
    """It looks random, yet is the same after a crash, so that a claim is never made twice."""
    return hashlib.sha256(f"{uid}:{mount_path}".encode()).hexdigest()[:12]
