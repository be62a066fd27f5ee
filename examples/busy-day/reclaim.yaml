# A team may borrow idle GPUs, and loses them when their owner has work.
actions: "enqueue, allocate, reclaim, backfill"
tiers:
  - plugins:
      - {name: priority}
      - {name: gang, enableReclaimable: false}
      - {name: conformance}
  - plugins:
      - {name: predicates}
      - {name: deviceshare, arguments: {deviceshare.VGPUEnable: true}}
      - {name: capacity}
      - {name: binpack, arguments: {binpack.resources: nvidia.com/gpu}}
