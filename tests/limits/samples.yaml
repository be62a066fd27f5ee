# For mutation: the kinds, annotations and settings that the scenarios and examples do not use.
objects:
  - apiVersion: v1
    kind: Node
    metadata: {name: n1, labels: {rack: a, kubernetes.io/hostname: n1}, annotations: {sim.pumice/fail-binds: "1"}}
    status: {allocatable: {cpu: "8", memory: 16Gi, pods: "110"}}
  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: web, annotations: {scheduling.volcano.sh/group-min-member: "2", sim.pumice/delete-at: 5m}}
    spec:
      replicas: 2
      strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 1, maxUnavailable: 25%}}
      selector: {matchLabels: {app: web}}
      template: &template
        metadata: {labels: {app: web}}
        spec: {containers: [{name: c, image: i, resources: {requests: {cpu: "1"}}}], terminationGracePeriodSeconds: 5}
  - apiVersion: apps/v1
    kind: StatefulSet
    metadata: {name: db}
    spec:
      replicas: 2
      ordinals: {start: 1}
      podManagementPolicy: Parallel
      selector: {matchExpressions: [{key: app, operator: In, values: [web]}]}
      template: *template
      volumeClaimTemplates:
        - {metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}
  - apiVersion: batch/v1
    kind: Job
    metadata: {name: once, annotations: {sim.pumice/submit-at: 10s}}
    spec:
      parallelism: 2
      completions: 3
      completionMode: Indexed
      backoffLimit: 2
      activeDeadlineSeconds: 600
      ttlSecondsAfterFinished: 10
      template:
        metadata: {annotations: {sim.pumice/run-for: 30s, sim.pumice/exit-code: "0"}}
        spec: {restartPolicy: Never, runtimeClassName: safe, containers: [{name: c, image: i}]}
    status: {succeeded: 1, completedIndexes: "0-0,5", startTime: "2026-01-01T00:00:00Z"}
  - apiVersion: node.k8s.io/v1
    kind: RuntimeClass
    metadata: {name: safe}
    handler: safe
    overhead: {podFixed: {cpu: 100m}}
    scheduling: {nodeSelector: {rack: a}, tolerations: [{key: a, operator: Exists}]}
  - apiVersion: v1
    kind: LimitRange
    metadata: {name: usual}
    spec:
      limits: [{type: Container, default: {memory: 1Gi}, max: {memory: 4Gi}, maxLimitRequestRatio: {memory: "2"}}]
  - apiVersion: v1
    kind: ResourceQuota
    metadata: {name: team}
    spec: {hard: {pods: "10"}, scopes: [NotBestEffort]}
    status: {hard: {pods: "10"}, used: {pods: "0"}}
configs:
  - apiVersion: kubescheduler.config.k8s.io/v1
    kind: KubeSchedulerConfiguration
    percentageOfNodesToScore: 50
    extenders:
      - {urlPrefix: "http://127.0.0.1:1/x", filterVerb: filter, prioritizeVerb: rank, weight: 1, httpTimeout: 5s}
    profiles:
      - schedulerName: default-scheduler
        plugins: {score: {enabled: [{name: NodeResourcesFit, weight: 5}], disabled: [{name: ImageLocality}]}}
        pluginConfig:
          - name: NodeResourcesFit
            args:
              ignoredResourceGroups: [example.com]
              scoringStrategy:
                type: RequestedToCapacityRatio
                resources: [{name: cpu, weight: 2}]
                requestedToCapacityRatio: {shape: [{utilization: 0, score: 0}, {utilization: 100, score: 10}]}
          - name: PodTopologySpread
            args:
              defaultingType: List
              defaultConstraints: [{maxSkew: 1, topologyKey: rack, whenUnsatisfiable: ScheduleAnyway}]
          - {name: InterPodAffinity, args: {hardPodAffinityWeight: 2}}
          - {name: VolumeBinding, args: {bindTimeoutSeconds: 60}}
---
objects:
  - apiVersion: v1
    kind: Node
    metadata:
      name: n1
      labels: {rack: a, volcano.sh/nodegroup-name: big}
    status: {allocatable: {cpu: "4", memory: 16Gi, pods: "110", nvidia.com/gpu: "2"}}
  - apiVersion: v1
    kind: Node
    metadata:
      name: n2
      labels: {rack: b, volcano.sh/nodegroup-name: big, volcano.sh/revocable-zone: night}
    status: {allocatable: {cpu: "4", memory: 16Gi, pods: "110"}}
  - apiVersion: topology.volcano.sh/v1alpha1
    kind: HyperNode
    metadata: {name: rack-a}
    spec: {tier: 1, tierName: rack, members: [{type: Node, selector: {regexMatch: {pattern: "^n[0-9]{1,2}$"}}}]}
  - apiVersion: v1
    kind: ConfigMap
    metadata: {name: volcano-controller-configmap, namespace: volcano-system}
    data:
      volcano-controller.conf: |
        networkTopologyDiscovery:
          - {source: label, enabled: true, config: {networkTopologyTypes: {fabric: [{nodeLabel: rack}]}}}
  - apiVersion: nodeinfo.volcano.sh/v1alpha1
    kind: Numatopology
    metadata: {name: n1}
    spec:
      policies: {CPUManagerPolicy: static, TopologyManagerPolicy: single-numa-node}
      numares: {cpu: {allocatable: "0-1,2", capacity: 3}}
      cpuDetail: {"0": {numa: 0, socket: 0, core: 0}, "1": {numa: 0, core: 1}, "2": {numa: 1, core: 2}}
  - apiVersion: scheduling.volcano.sh/v1beta1
    kind: Queue
    metadata:
      name: ml
      annotations: {volcano.sh/nodegroup-resource-limits: '{"big": {"cpu": 16}}'}
    spec:
      weight: 2
      priority: 1
      capability: {cpu: "8"}
      affinity: {nodeGroupAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [big]}}
  - apiVersion: batch.volcano.sh/v1alpha1
    kind: Job
    metadata:
      name: train
      annotations:
        volcano.sh/task-topology-affinity: "ps,worker"
        volcano.sh/task-topology-task-order: "ps,worker"
        volcano.sh/jdb-max-unavailable: 50%
        volcano.sh/preemptable: "true"
        volcano.sh/cooldown-time: 1m30s
        sla-waiting-time: 1m30s
    spec:
      queue: ml
      runningEstimate: 1m30s
      plugins: {tensorflow: ["--port=2222"], ssh: ["--ssh-port", "22"]}
      networkTopology: {mode: hard, highestTierAllowed: 1}
      policies: [{event: PodFailed, action: RestartJob, timeout: 10s}]
      tasks:
        - name: ps
          replicas: 1
          topologyPolicy: single-numa-node
          template:
            metadata:
              annotations:
                sim.pumice/run-for: 1m
                volcano.sh/task-priority: "3"
                volcano.sh/resource-strategy-scoring-type: MostAllocated
                volcano.sh/resource-strategy-weight: '{"cpu": 2}'
            spec: {containers: [{name: c, image: i, resources: {limits: {cpu: "1", memory: 1Gi}}}]}
        - name: worker
          replicas: 2
          partitionPolicy: {totalPartitions: 2, partitionSize: 1, networkTopology: {mode: hard, highestTierName: rack}}
          template: {spec: {containers: [{name: c, image: i}]}}
    status:
      state: {phase: Pending, lastTransitionTime: "2026-01-01T00:00:00Z"}
      version: 0
      retryCount: 0
      minAvailable: 3
  - apiVersion: scheduling.volcano.sh/v1beta1
    kind: PodGroup
    metadata: {name: g, creationTimestamp: "2026-01-01T00:00:00Z"}
    spec:
      minMember: 1
      minTaskMember: {w: 1}
      minResources: {cpu: "1"}
      subGroupPolicy: [{name: s, matchLabelKeys: [part], subGroupSize: 1, minSubGroups: 1}]
  - apiVersion: v1
    kind: Pod
    metadata:
      name: member
      labels: {part: "0"}
      annotations:
        scheduling.k8s.io/group-name: g
        volcano.sh/task-spec: w
        scheduling.pumice/expected-run-time: 1m30s
    spec: {activeDeadlineSeconds: 100, containers: [{name: c, image: i, resources: {requests: {cpu: "1"}}}]}
  - {apiVersion: scheduling.k8s.io/v1alpha2, kind: PodGroup, metadata: {name: own}, spec: {schedulingPolicy: {gang: {minCount: 2}}}}
  - apiVersion: bus.volcano.sh/v1alpha1
    kind: Command
    metadata: {name: stop, annotations: {sim.pumice/submit-at: 30s}}
    action: AbortJob
    target: {apiVersion: batch.volcano.sh/v1alpha1, kind: Job, name: train, uid: ""}
configs:
  - actions: "enqueue, allocate, backfill, preempt, reclaim, shuffle"
    metrics: {type: prometheus, address: "http://127.0.0.1:1", interval: 30s}
    tiers:
      - plugins:
          - {name: priority}
          - {name: gang, enablePreemptable: true}
          - {name: cdp}
          - {name: sla, arguments: {sla-waiting-time: 1h2m}}
          - {name: tdm, arguments: {tdm.revocable-zone.night: "21:00-07:00", tdm.evict.period: 1m}}
      - plugins:
          - {name: proportion}
          - {name: predicates}
          - {name: nodegroup, arguments: {strict: false}}
          - {name: overcommit, arguments: {overcommit-factor: 1.2}}
          - {name: nodeorder, arguments: {leastrequested.weight: 2}}
          - {name: binpack, arguments: {binpack.weight: 10, binpack.cpu: 2}}
          - {name: task-topology, arguments: {task-topology.weight: 2}}
          - {name: numa-aware, arguments: {weight: 2}}
          - {name: network-topology-aware, arguments: {weight: 2, hypernode.binpack.cpu: 2}}
          - {name: usage, arguments: {usage.weight: 5, thresholds: {cpu: 80}, estimator: {risk_factor: 1.2, be_cpu: 250m}}}
          - name: resource-strategy-fit
            arguments:
              resourceStrategyFitWeight: 10
              resources: {nvidia.com/*: {type: MostAllocated, weight: 2}, cpu: {type: LeastAllocated, weight: 1}}
              sra: {enable: true, resources: nvidia.com/gpu, weight: 10}
              proportional: {enable: true, resources: nvidia.com/gpu, resourceProportion: {nvidia.com/gpu.cpu: 1}}
          - name: rescheduling
            arguments:
              interval: 5m
              strategies: [{name: lowNodeUtilization, params: {thresholds: {cpu: 20}, targetThresholds: {cpu: 50}}}]
