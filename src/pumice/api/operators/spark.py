"""SparkApplication. Its pods are sized as Spark sizes them: memory with its overhead, and cores as CPU."""

from __future__ import annotations

import re

from pumice.api.errors import FieldError
from pumice.api.operator_jobs import PodTemplate, SparkRole, SparkSpec
from pumice.api.operators.description import Description, PodSet, containers_of, labelled
from pumice.api.operators.membership import OperatorJob
from pumice.api.wire import Json, show

ROLE = "spark-role"
_LEAST_OVERHEAD_MIB = 384
_MIB = {"b": 2**-20, "k": 2**-10, "m": 1, "": 1, "g": 2**10, "t": 2**20, "p": 2**30}


def spark_application(job: OperatorJob) -> Description:
    spec: SparkSpec = job.body.spec
    conf, dynamic, restart = spec.spark_conf, spec.dynamic_allocation, spec.restart_policy
    executors = spec.executor.instances
    if executors is None:
        executors = int(_number(conf.executors, "spec.sparkConf[spark.executor.instances]", int(not dynamic.enabled)))
    if dynamic.enabled:
        executors = max(executors, dynamic.initial_executors, dynamic.min_executors)
    driver = PodSet(
        role="driver",
        field="spec.driver",
        template=_template(job, "driver", spec.driver, conf.driver_cores, conf.driver_memory),
        name=spec.driver.pod_name or f"{job.name}-driver",
        on_failure="RestartJob",
    )
    others = PodSet(
        role="executor",
        field="spec.executor",
        template=_template(job, "executor", spec.executor, conf.executor_cores, conf.executor_memory),
        name=f"{job.name}-exec-",
        replicas=executors,
        labels=lambda index: {"spark-exec-id": str(index + 1)},
        owner="driver",
        after=(("driver", "Ready"),),
        minimum=0,
        on_failure="Recreate",
    )
    return Description(
        pod_sets=(driver, others),
        is_suspended=spec.suspend,
        queue=spec.batch_scheduler_options.queue,
        priority_class=spec.batch_scheduler_options.priority_class_name,
        ends_with=("driver",),
        retries={"Always": None, "OnFailure": restart.on_failure_retries}.get(restart.type, 0),
        ttl_seconds=spec.time_to_live_seconds,
    )


def _template(job: OperatorJob, role: str, given: SparkRole, cores: str, memory: str) -> PodTemplate:
    spec: SparkSpec = job.body.spec
    heap = _mebibytes(given.memory or memory or "1g", f"spec.{role}.memory")
    usual = 0.4 if spec.type in ("Python", "R") else 0.1
    overhead = max(
        int(heap * _number(spec.memory_overhead_factor, "spec.memoryOverheadFactor", usual)), _LEAST_OVERHEAD_MIB
    )
    if given.memory_overhead:
        overhead = _mebibytes(given.memory_overhead, f"spec.{role}.memoryOverhead")
    limits = {"memory": f"{heap + overhead}Mi"} | ({given.gpu.name: str(given.gpu.quantity)} if given.gpu else {})
    requests = limits | {"cpu": given.core_request or str(given.cores or cores or 1)}
    first, *sidecars = containers_of(given.template) or [{"name": f"spark-kubernetes-{role}"}]
    main = first | {
        "image": given.image or spec.image or first.get("image") or "spark",
        "resources": {"requests": requests, "limits": limits | ({"cpu": given.core_limit} if given.core_limit else {})},
    }
    fields: Json = {
        "restartPolicy": "Never",
        "containers": [main, *sidecars, *given.sidecars],
        "initContainers": list(given.init_containers),
        "schedulerName": given.scheduler_name,
        "priorityClassName": given.priority_class_name,
        "nodeSelector": spec.node_selector | given.node_selector,
        "affinity": given.affinity,
        "tolerations": list(given.tolerations),
        "terminationGracePeriodSeconds": given.termination_grace_period_seconds,
    }
    own = {"sparkoperator.k8s.io/app-name": job.name, ROLE: role, "spark-app-selector": f"spark-{job.uid[-12:] or 0}"}
    stated = {key: value for key, value in fields.items() if value}
    return labelled(given.template, {**job.labels, **given.labels, **own}, given.annotations, **stated)


def _mebibytes(text: str, field: str) -> int:
    if not (found := re.fullmatch(r"([0-9]{1,15})(?:([kmgtp])b?|(b))?", text.strip().lower())):
        raise FieldError(field, f"expected a size as Java spells it, such as 512m or 4g, got {show(text)}")
    return int(int(found[1]) * _MIB[found[2] or found[3] or ""])


def _number(text: str, field: str, default: float) -> float:
    if text and not re.fullmatch(r"[0-9]{0,9}\.?[0-9]{1,9}", text):
        raise FieldError(field, f"expected a number, got {show(text)}")
    return float(text or default)
