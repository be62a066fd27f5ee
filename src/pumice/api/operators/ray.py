"""RayCluster, and RayJob, which makes one."""

from __future__ import annotations

import msgspec

from pumice.api import kinds
from pumice.api.core import TemplateMetadata
from pumice.api.errors import FieldError
from pumice.api.operator_jobs import PodTemplate, RayClusterSpec, RayJobSpec
from pumice.api.operators.description import Description, PodSet, check_length, containers_of, labelled
from pumice.api.operators.membership import OperatorJob

GROUP = "ray.io/group"
_HEAD = "headgroup"
_AUTOSCALER = dict.fromkeys(("requests", "limits"), {"cpu": "500m", "memory": "512Mi"})  # noqa: RUF024
_SUBMITTER = {"requests": {"cpu": "500m", "memory": "200Mi"}, "limits": {"cpu": "1", "memory": "1Gi"}}


def ray_cluster(job: OperatorJob) -> Description:
    spec: RayClusterSpec = job.body.spec
    check_length(spec.worker_group_specs, "spec.workerGroupSpecs")

    def of_group(template: PodTemplate, node_type: str, group: str) -> PodTemplate:
        labels = {"ray.io/cluster": job.name, "ray.io/node-type": node_type, GROUP: group, "ray.io/is-ray-node": "yes"}
        return labelled(template, labels)

    head = of_group(spec.head_group_spec.template, "head", _HEAD)
    if spec.enable_in_tree_autoscaling:
        head = _with_container(
            head, "autoscaler", msgspec.to_builtins(spec.autoscaler_options.resources) or _AUTOSCALER
        )
    field = "spec.headGroupSpec.template"
    sets = [PodSet(role=_HEAD, field=field, template=head, name=f"{job.name[:50]}-head-", on_failure="Recreate")]
    for index, group in enumerate(spec.worker_group_specs):
        replicas = 0 if group.suspend else max(min(group.replicas, group.max_replicas), group.min_replicas)
        workers = PodSet(
            role=group.group_name,
            field=f"spec.workerGroupSpecs[{index}].template",
            template=of_group(group.template, "worker", group.group_name),
            name=f"{job.name}-{group.group_name}"[:50].lower() + "-worker-",
            replicas=replicas * group.num_of_hosts,
            minimum=group.min_replicas * group.num_of_hosts if spec.enable_in_tree_autoscaling else None,
            on_failure="Recreate",
        )
        sets.append(workers)
    return Description(
        pod_sets=tuple(sets),
        is_suspended=spec.suspend,
        priority_class=job.labels.get("ray.io/priority-class-name", ""),
        ends_with=(_HEAD,),  # only in a simulation does a head succeed
        clean_up="None",
    )


def ray_job(job: OperatorJob) -> Description:
    spec: RayJobSpec = job.body.spec
    cluster, sets = None if spec.cluster_selector else spec.ray_cluster_spec, []
    if cluster is None and not spec.cluster_selector:
        raise FieldError("spec.rayClusterSpec", "is required, unless there is a clusterSelector")
    head = cluster.head_group_spec.template if cluster else PodTemplate()
    if cluster:
        fields = msgspec.to_builtins(cluster)
        if spec.submission_mode == "SidecarMode":
            template = _with_container(head, "ray-job-submitter", _SUBMITTER)
            fields["headGroupSpec"] = {"template": msgspec.to_builtins(template)}
        passed_on = {key: text for key, text in job.annotations.items() if not key.startswith("sim.pumice/")}
        made = PodSet(
            role="cluster",
            field="spec.rayClusterSpec",
            template=None,
            name=f"{job.name}-",
            kind=kinds.RAY_CLUSTER,
            spec=fields,
            metadata=TemplateMetadata(dict(job.labels), passed_on),
        )
        sets.append(made)
    if spec.submission_mode in ("", "K8sJobMode"):
        # It runs for as long as the job does, which is what the head says of itself.
        times = {key: text for key, text in head.metadata.annotations.items() if "pumice/" in key}
        container = _container(head, "ray-job-submitter", _SUBMITTER)
        default = PodTemplate(TemplateMetadata({}, times), {"restartPolicy": "Never", "containers": [container]})
        submitter = PodSet(
            role="submitter",
            field="spec.submitterPodTemplate",
            template=spec.submitter_pod_template or default,
            name=job.name,
            kind=kinds.BATCH_JOB,
            spec={"backoffLimit": 2},
            after=(("cluster", "Ready"),) if cluster else (),
        )
        sets.append(submitter)
    return Description(
        pod_sets=tuple(sets),
        is_suspended=spec.suspend,
        ends_with=("cluster", "submitter"),
        ends_with_any=True,
        deadline_seconds=spec.active_deadline_seconds,
        clean_up="Running" if spec.shutdown_after_job_finishes else "None",
        clean_up_seconds=spec.ttl_seconds_after_finished,
    )


def _container(head: PodTemplate, name: str, resources: object) -> dict[str, object]:
    image = next((each.get("image") for each in containers_of(head)), None)
    return {"name": name, "image": image or "ray", "resources": resources}


def _with_container(head: PodTemplate, name: str, resources: object) -> PodTemplate:
    return labelled(head, {}, containers=[*containers_of(head), _container(head, name, resources)])
