actions: "enqueue, allocate, backfill"
tiers:
- plugins:
  - name: priority
  - name: ShortestFirst
  - name: gang
- plugins:
  - name: predicates
  - name: nodeorder
  - name: MinGpuMemory
  - name: CheapNodes
    arguments: {CheapNodes.weight: 5, dearest: 500}
