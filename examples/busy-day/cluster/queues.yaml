# Three teams divide the training nodes. Notebooks use the shared cards.
apiVersion: scheduling.volcano.sh/v1beta1
kind: QueueList
items:
  - metadata: {name: language}
    spec: {weight: 4, deserved: {nvidia.com/gpu: 64}}
  - metadata: {name: vision}
    spec: {weight: 4, deserved: {nvidia.com/gpu: 64}}
  - metadata: {name: speech}
    spec: {weight: 2, deserved: {nvidia.com/gpu: 32}}
  - metadata: {name: notebooks}
    spec: {weight: 1}
