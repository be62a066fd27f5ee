actions: "enqueue, allocate, preempt, reclaim, backfill"
tiers:
- plugins:
  - {name: priority}
  - {name: gang, enablePreemptable: false, enableReclaimable: false}  # a gang may be evicted, whole
  - {name: conformance}
- plugins:
  - {name: predicates}
  - {name: capacity, enableHierarchy: true}  # shares are the Queues' `deserved`
  - {name: nodeorder}
---
presets: [gpu-packing, short-waits, goodput]  # a configuration gets only those that it names
