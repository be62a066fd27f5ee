"""The real fields of the kinds that bear on scheduling, whether or not pumice reads them."""

from __future__ import annotations

from pumice.api import pod_fields
from pumice.api.admission.metadata import annotation_warning
from pumice.api.admission.spelling import Fields, OpenFields, PodSpecFields, fields, resource_warning

METADATA = fields(
    "name generateName namespace uid resourceVersion generation creationTimestamp deletionTimestamp "
    "deletionGracePeriodSeconds labels ownerReferences finalizers managedFields selfLink",
    annotations=annotation_warning,
)


def top_level(leaves: str = "", **branches: Fields) -> Fields:
    return fields(f"apiVersion kind {leaves}", metadata=METADATA, **branches)


SELECTOR, NODE_TERM = pod_fields.SELECTOR, pod_fields.NODE_TERM
_RESOURCES = {**pod_fields.RESOURCES, "requests": resource_warning, "limits": resource_warning}
_CONTAINER = {**pod_fields.CONTAINER, "resources": _RESOURCES}

POD_SPEC = PodSpecFields(
    pod_fields.SPEC, containers=_CONTAINER, initContainers=_CONTAINER, resources=_RESOURCES, overhead=resource_warning
)
POD_TEMPLATE = fields(metadata=METADATA, spec=POD_SPEC)
POD = top_level("status", spec=POD_SPEC)

NODE = top_level(
    spec=fields(
        "podCIDR podCIDRs providerID unschedulable configSource externalID podPreemptionPolicy",
        taints=fields("key value effect timeAdded"),
    ),
    status=fields(
        "phase conditions addresses daemonEndpoints nodeInfo volumesInUse volumesAttached config runtimeHandlers "
        "features declaredFeatures",
        capacity=resource_warning,
        allocatable=resource_warning,
        images=fields("names sizeBytes"),
    ),
)

NAMESPACE = top_level("spec status")
PRIORITY_CLASS = top_level("value globalDefault description preemptionPolicy")
RUNTIME_CLASS = top_level(
    "handler",
    overhead=fields(podFixed=resource_warning),
    scheduling=fields("nodeSelector", tolerations=pod_fields.TOLERATION),
)
LIMIT_RANGE = top_level(spec=fields(limits=fields("type min max default defaultRequest maxLimitRequestRatio")))

REPLICA_SET = top_level("status", spec=fields("replicas minReadySeconds", selector=SELECTOR, template=POD_TEMPLATE))
REPLICATION_CONTROLLER = top_level("status", spec=fields("replicas minReadySeconds selector", template=POD_TEMPLATE))
STATEFUL_SET = top_level(
    "status",
    spec=fields(
        "replicas minReadySeconds volumeClaimTemplates serviceName podManagementPolicy updateStrategy "
        "revisionHistoryLimit persistentVolumeClaimRetentionPolicy ordinals",
        selector=SELECTOR,
        template=POD_TEMPLATE,
    ),
)
DAEMON_SET = top_level(
    "status",
    spec=fields("minReadySeconds updateStrategy revisionHistoryLimit", selector=SELECTOR, template=POD_TEMPLATE),
)
DEPLOYMENT = top_level(
    "status",
    spec=fields(
        "replicas minReadySeconds revisionHistoryLimit paused progressDeadlineSeconds",
        strategy=fields("type", rollingUpdate=fields("maxSurge maxUnavailable")),
        selector=SELECTOR,
        template=POD_TEMPLATE,
    ),
)
BATCH_JOB = top_level(
    "status",
    spec=fields(
        "parallelism completions completionMode backoffLimit backoffLimitPerIndex maxFailedIndexes suspend managedBy "
        "activeDeadlineSeconds ttlSecondsAfterFinished podFailurePolicy successPolicy podReplacementPolicy "
        "manualSelector",
        selector=SELECTOR,
        template=POD_TEMPLATE,
    ),
)

# Operators add fields with each release, so only a job's pod templates are looked into.
_ROLE = OpenFields(template=POD_TEMPLATE)
_JOB_SET = OpenFields(replicatedJobs=OpenFields(template=OpenFields(spec=_ROLE)))
_RAY_CLUSTER = OpenFields(headGroupSpec=_ROLE, workerGroupSpecs=_ROLE)
OPERATOR_JOB = top_level(
    "status",
    spec=OpenFields(
        _JOB_SET | _RAY_CLUSTER,
        pytorchReplicaSpecs=fields(Master=_ROLE, Worker=_ROLE),
        mpiReplicaSpecs=fields(Launcher=_ROLE, Worker=_ROLE),
        template=OpenFields(spec=_JOB_SET),
        rayClusterSpec=_RAY_CLUSTER,
        submitterPodTemplate=POD_TEMPLATE,
        leaderWorkerTemplate=OpenFields(leaderTemplate=POD_TEMPLATE, workerTemplate=POD_TEMPLATE),
        driver=_ROLE,
        executor=_ROLE,
    ),
)
RESOURCE_QUOTA = top_level(
    "status", spec=fields("hard scopes", scopeSelector=fields(matchExpressions=fields("scopeName operator values")))
)

NETWORK_TOPOLOGY = fields("mode highestTierAllowed highestTierName")
POD_GROUP = top_level(
    "status",
    spec=fields(
        "minMember minTaskMember queue priorityClassName",
        minResources=resource_warning,
        networkTopology=NETWORK_TOPOLOGY,
        subGroupPolicy=fields(
            "name subGroupSize minSubGroups matchLabelKeys", labelSelector=SELECTOR, networkTopology=NETWORK_TOPOLOGY
        ),
    ),
)
COSCHEDULING_GROUP = top_level("status", spec=fields("minMember scheduleTimeoutSeconds", minResources=resource_warning))
