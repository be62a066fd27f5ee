"""The real fields of the kinds that bear on scheduling, whether or not pumice reads them."""

from __future__ import annotations

from pumice.api.admission.metadata import annotation_warning
from pumice.api.admission.spelling import Fields, fields, resource_warning

METADATA = fields(
    "name generateName namespace uid resourceVersion generation creationTimestamp deletionTimestamp "
    "deletionGracePeriodSeconds labels ownerReferences finalizers managedFields selfLink",
    annotations=annotation_warning,
)


def top_level(leaves: str = "", **branches: Fields) -> Fields:
    return fields(f"apiVersion kind {leaves}", metadata=METADATA, **branches)


def _terms(required: Fields, preferred: Fields) -> Fields:
    return fields(
        requiredDuringSchedulingIgnoredDuringExecution=required,
        preferredDuringSchedulingIgnoredDuringExecution=preferred,
    )


_REQUIREMENT = fields("key operator values")
SELECTOR = fields("matchLabels", matchExpressions=_REQUIREMENT)
NODE_TERM = fields(matchExpressions=_REQUIREMENT, matchFields=_REQUIREMENT)
_POD_TERM = fields(
    "namespaces topologyKey matchLabelKeys mismatchLabelKeys", labelSelector=SELECTOR, namespaceSelector=SELECTOR
)
_POD_TERMS = _terms(_POD_TERM, fields("weight", podAffinityTerm=_POD_TERM))
_TOLERATION = fields("key operator value effect tolerationSeconds")
_RESOURCES = fields(requests=resource_warning, limits=resource_warning, claims=fields("name request"))
_CONTAINER = fields(
    "name image command args workingDir envFrom env resizePolicy restartPolicy restartPolicyRules volumeMounts "
    "volumeDevices livenessProbe readinessProbe startupProbe lifecycle terminationMessagePath "
    "terminationMessagePolicy imagePullPolicy securityContext stdin stdinOnce tty",
    ports=fields("name hostPort containerPort protocol hostIP"),
    resources=_RESOURCES,
)

POD_SPEC = fields(
    "volumes ephemeralContainers restartPolicy terminationGracePeriodSeconds activeDeadlineSeconds dnsPolicy "
    "nodeSelector serviceAccountName serviceAccount automountServiceAccountToken nodeName hostNetwork hostPID hostIPC "
    "shareProcessNamespace securityContext imagePullSecrets hostname subdomain schedulerName hostAliases "
    "priorityClassName priority dnsConfig readinessGates runtimeClassName enableServiceLinks preemptionPolicy "
    "setHostnameAsFQDN os hostUsers hostnameOverride workloadRef",
    containers=_CONTAINER,
    initContainers=_CONTAINER,
    resources=_RESOURCES,
    overhead=resource_warning,
    tolerations=_TOLERATION,
    schedulingGates=fields("name"),
    schedulingGroup=fields("podGroupName"),
    resourceClaims=fields("name resourceClaimName resourceClaimTemplateName"),
    affinity=fields(
        nodeAffinity=_terms(fields(nodeSelectorTerms=NODE_TERM), fields("weight", preference=NODE_TERM)),
        podAffinity=_POD_TERMS,
        podAntiAffinity=_POD_TERMS,
    ),
    topologySpreadConstraints=fields(
        "maxSkew topologyKey whenUnsatisfiable minDomains nodeAffinityPolicy nodeTaintsPolicy matchLabelKeys",
        labelSelector=SELECTOR,
    ),
)
POD_TEMPLATE = fields(metadata=METADATA, spec=POD_SPEC)
POD = top_level("status", spec=POD_SPEC)

NODE = top_level(
    spec=fields(
        "podCIDR podCIDRs providerID unschedulable configSource externalID", taints=fields("key value effect timeAdded")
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
    "handler", overhead=fields(podFixed=resource_warning), scheduling=fields("nodeSelector", tolerations=_TOLERATION)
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
