# An invented day. language/frontier-1 asks for more nodes than there are.
apiVersion: batch.volcano.sh/v1alpha1
kind: JobList
items:
  - metadata: {namespace: language, name: pretrain-1, annotations: {sim.pumice/submit-at: 0m}}
    spec:
      queue: language
      tasks:
        - replicas: 6
          template:
            metadata: {annotations: {sim.pumice/run-for: 13h}}
            spec: &gpus-8
              restartPolicy: Never
              containers:
                - name: main
                  image: example.com/work:1
                  resources: {limits: {cpu: 64, memory: 768Gi, nvidia.com/gpu: 8}}
  - metadata: {namespace: vision, name: train-1, annotations: {sim.pumice/submit-at: 1h}}
    spec: {queue: vision, tasks: [{replicas: 1, template: {
      metadata: {annotations: {sim.pumice/run-for: 3h19m}}, spec: *gpus-8}}]}
  - metadata: {namespace: notebooks, name: notebook-1, annotations: {sim.pumice/submit-at: 1h1m}}
    spec:
      queue: notebooks
      tasks:
        - replicas: 1
          template:
            metadata: {annotations: {sim.pumice/run-for: 4h5m}}
            spec: &part-12g
              restartPolicy: Never
              containers:
                - name: main
                  image: example.com/work:1
                  resources: {limits: {cpu: 2, volcano.sh/vgpu-number: 1, volcano.sh/vgpu-memory: 12000}}
  - metadata: {namespace: notebooks, name: notebook-2, annotations: {sim.pumice/submit-at: 1h4m}}
    spec:
      queue: notebooks
      tasks:
        - replicas: 1
          template:
            metadata: {annotations: {sim.pumice/run-for: 3h45m}}
            spec: &part-8g
              restartPolicy: Never
              containers:
                - name: main
                  image: example.com/work:1
                  resources: {limits: {cpu: 2, volcano.sh/vgpu-number: 1, volcano.sh/vgpu-memory: 8000}}
  - metadata: {namespace: vision, name: train-2, annotations: {sim.pumice/submit-at: 1h20m}}
    spec: {queue: vision, tasks: [{replicas: 1, template: {
      metadata: {annotations: {sim.pumice/run-for: 4h2m}}, spec: *gpus-8}}]}
  - metadata: {namespace: speech, name: transcribe-1, annotations: {sim.pumice/submit-at: 1h36m}}
    spec:
      queue: speech
      tasks:
        - replicas: 1
          template:
            metadata: {annotations: {sim.pumice/run-for: 1h25m}}
            spec: &gpus-1
              restartPolicy: Never
              containers:
                - name: main
                  image: example.com/work:1
                  resources: {limits: {cpu: 8, memory: 96Gi, nvidia.com/gpu: 1}}
  - metadata: {namespace: speech, name: transcribe-2, annotations: {sim.pumice/submit-at: 1h47m}}
    spec:
      queue: speech
      tasks:
        - replicas: 1
          template:
            metadata: {annotations: {sim.pumice/run-for: 1h51m}}
            spec: &gpus-2
              restartPolicy: Never
              containers:
                - name: main
                  image: example.com/work:1
                  resources: {limits: {cpu: 16, memory: 192Gi, nvidia.com/gpu: 2}}
  - metadata: {namespace: notebooks, name: notebook-3, annotations: {sim.pumice/submit-at: 1h57m}}
    spec: {queue: notebooks, tasks: [{replicas: 1, template: {
      metadata: {annotations: {sim.pumice/run-for: 6h22m}}, spec: *part-12g}}]}
  - metadata: {namespace: vision, name: sweep-1, annotations: {sim.pumice/submit-at: 2h9m}}
    spec: {queue: vision, tasks: [{replicas: 1, template: {
      metadata: {annotations: {sim.pumice/run-for: 3h39m}}, spec: *gpus-2}}]}
  - metadata: {namespace: language, name: finetune-1, annotations: {sim.pumice/submit-at: 2h15m}}
    spec: {queue: language, tasks: [{replicas: 2, template: {
      metadata: {annotations: {sim.pumice/run-for: 1h59m}}, spec: *gpus-8}}]}
  - metadata: {namespace: vision, name: sweep-2, annotations: {sim.pumice/submit-at: 2h22m}}
    spec: {queue: vision, tasks: [{replicas: 1, template: {
      metadata: {annotations: {sim.pumice/run-for: 3h31m}}, spec: *gpus-2}}]}
  - metadata: {namespace: notebooks, name: notebook-4, annotations: {sim.pumice/submit-at: 2h37m}}
    spec: {queue: notebooks, tasks: [{replicas: 1, template: {
      metadata: {annotations: {sim.pumice/run-for: 7h15m}}, spec: *part-12g}}]}
  - metadata: {namespace: speech, name: transcribe-3, annotations: {sim.pumice/submit-at: 2h59m}}
    spec: {queue: speech, tasks: [{replicas: 1, template: {
      metadata: {annotations: {sim.pumice/run-for: 2h9m}}, spec: *gpus-2}}]}
  - metadata: {namespace: notebooks, name: notebook-5, annotations: {sim.pumice/submit-at: 3h13m}}
    spec:
      queue: notebooks
      tasks:
        - replicas: 1
          template:
            metadata: {annotations: {sim.pumice/run-for: 4h41m}}
            spec: &part-16g
              restartPolicy: Never
              containers:
                - name: main
                  image: example.com/work:1
                  resources: {limits: {cpu: 2, volcano.sh/vgpu-number: 1, volcano.sh/vgpu-memory: 16000}}
  - metadata: {namespace: notebooks, name: notebook-6, annotations: {sim.pumice/submit-at: 3h30m}}
    spec: {queue: notebooks, tasks: [{replicas: 1, template: {
      metadata: {annotations: {sim.pumice/run-for: 7h47m}}, spec: *part-12g}}]}
  - metadata: {namespace: notebooks, name: notebook-7, annotations: {sim.pumice/submit-at: 3h33m}}
    spec: {queue: notebooks, tasks: [{replicas: 1, template: {
      metadata: {annotations: {sim.pumice/run-for: 8h33m}}, spec: *part-16g}}]}
  - metadata: {namespace: speech, name: transcribe-4, annotations: {sim.pumice/submit-at: 4h1m}}
    spec:
      queue: speech
      tasks:
        - replicas: 1
          template:
            metadata: {annotations: {sim.pumice/run-for: 3h16m}}
            spec: &gpus-4
              restartPolicy: Never
              containers:
                - name: main
                  image: example.com/work:1
                  resources: {limits: {cpu: 32, memory: 384Gi, nvidia.com/gpu: 4}}
  - metadata: {namespace: vision, name: train-3, annotations: {sim.pumice/submit-at: 4h9m}}
    spec: {queue: vision, tasks: [{replicas: 1, template: {
      metadata: {annotations: {sim.pumice/run-for: 3h41m}}, spec: *gpus-8}}]}
  - metadata: {namespace: vision, name: train-4, annotations: {sim.pumice/submit-at: 4h14m}}
    spec: {queue: vision, tasks: [{replicas: 1, template: {
      metadata: {annotations: {sim.pumice/run-for: 5h12m}}, spec: *gpus-8}}]}
  - metadata: {namespace: notebooks, name: notebook-8, annotations: {sim.pumice/submit-at: 4h15m}}
    spec: {queue: notebooks, tasks: [{replicas: 1, template: {
      metadata: {annotations: {sim.pumice/run-for: 7h37m}}, spec: *part-16g}}]}
  - metadata: {namespace: vision, name: sweep-3, annotations: {sim.pumice/submit-at: 4h31m}}
    spec: {queue: vision, tasks: [{replicas: 1, template: {
      metadata: {annotations: {sim.pumice/run-for: 1h42m}}, spec: *gpus-1}}]}
  - metadata: {namespace: vision, name: train-5, annotations: {sim.pumice/submit-at: 4h36m}}
    spec: {queue: vision, tasks: [{replicas: 2, template: {
      metadata: {annotations: {sim.pumice/run-for: 4h27m}}, spec: *gpus-8}}]}
  - metadata: {namespace: notebooks, name: notebook-9, annotations: {sim.pumice/submit-at: 4h42m}}
    spec: {queue: notebooks, tasks: [{replicas: 1, template: {
      metadata: {annotations: {sim.pumice/run-for: 6h53m}}, spec: *part-16g}}]}
  - metadata: {namespace: speech, name: transcribe-5, annotations: {sim.pumice/submit-at: 4h47m}}
    spec: {queue: speech, tasks: [{replicas: 1, template: {
      metadata: {annotations: {sim.pumice/run-for: 2h39m}}, spec: *gpus-1}}]}
  - metadata: {namespace: vision, name: sweep-4, annotations: {sim.pumice/submit-at: 4h49m}}
    spec: {queue: vision, tasks: [{replicas: 1, template: {
      metadata: {annotations: {sim.pumice/run-for: 3h21m}}, spec: *gpus-1}}]}
  - metadata: {namespace: vision, name: sweep-5, annotations: {sim.pumice/submit-at: 4h58m}}
    spec: {queue: vision, tasks: [{replicas: 1, template: {
      metadata: {annotations: {sim.pumice/run-for: 2h36m}}, spec: *gpus-4}}]}
  - metadata: {namespace: notebooks, name: notebook-10, annotations: {sim.pumice/submit-at: 5h2m}}
    spec: {queue: notebooks, tasks: [{replicas: 1, template: {
      metadata: {annotations: {sim.pumice/run-for: 3h56m}}, spec: *part-8g}}]}
  - metadata: {namespace: notebooks, name: notebook-11, annotations: {sim.pumice/submit-at: 5h19m}}
    spec: {queue: notebooks, tasks: [{replicas: 1, template: {
      metadata: {annotations: {sim.pumice/run-for: 6h45m}}, spec: *part-8g}}]}
  - metadata: {namespace: notebooks, name: notebook-12, annotations: {sim.pumice/submit-at: 5h20m}}
    spec: {queue: notebooks, tasks: [{replicas: 1, template: {
      metadata: {annotations: {sim.pumice/run-for: 8h39m}}, spec: *part-8g}}]}
  - metadata: {namespace: notebooks, name: notebook-13, annotations: {sim.pumice/submit-at: 5h36m}}
    spec: {queue: notebooks, tasks: [{replicas: 1, template: {
      metadata: {annotations: {sim.pumice/run-for: 5h59m}}, spec: *part-16g}}]}
  - metadata: {namespace: vision, name: sweep-6, annotations: {sim.pumice/submit-at: 5h41m}}
    spec: {queue: vision, tasks: [{replicas: 1, template: {
      metadata: {annotations: {sim.pumice/run-for: 1h37m}}, spec: *gpus-4}}]}
  - metadata: {namespace: notebooks, name: notebook-14, annotations: {sim.pumice/submit-at: 5h56m}}
    spec: {queue: notebooks, tasks: [{replicas: 1, template: {
      metadata: {annotations: {sim.pumice/run-for: 6h55m}}, spec: *part-16g}}]}
  - metadata: {namespace: notebooks, name: notebook-15, annotations: {sim.pumice/submit-at: 5h57m}}
    spec: {queue: notebooks, tasks: [{replicas: 1, template: {
      metadata: {annotations: {sim.pumice/run-for: 4h27m}}, spec: *part-12g}}]}
  - metadata: {namespace: vision, name: sweep-7, annotations: {sim.pumice/submit-at: 6h5m}}
    spec: {queue: vision, tasks: [{replicas: 1, template: {
      metadata: {annotations: {sim.pumice/run-for: 1h48m}}, spec: *gpus-4}}]}
  - metadata: {namespace: notebooks, name: notebook-16, annotations: {sim.pumice/submit-at: 6h15m}}
    spec: {queue: notebooks, tasks: [{replicas: 1, template: {
      metadata: {annotations: {sim.pumice/run-for: 7h56m}}, spec: *part-8g}}]}
  - metadata: {namespace: vision, name: sweep-8, annotations: {sim.pumice/submit-at: 6h39m}}
    spec: {queue: vision, tasks: [{replicas: 1, template: {
      metadata: {annotations: {sim.pumice/run-for: 2h5m}}, spec: *gpus-4}}]}
  - metadata: {namespace: notebooks, name: notebook-17, annotations: {sim.pumice/submit-at: 6h44m}}
    spec: {queue: notebooks, tasks: [{replicas: 1, template: {
      metadata: {annotations: {sim.pumice/run-for: 7h45m}}, spec: *part-8g}}]}
  - metadata: {namespace: notebooks, name: notebook-18, annotations: {sim.pumice/submit-at: 6h45m}}
    spec: {queue: notebooks, tasks: [{replicas: 1, template: {
      metadata: {annotations: {sim.pumice/run-for: 7h58m}}, spec: *part-8g}}]}
  - metadata: {namespace: language, name: evaluate-1, annotations: {sim.pumice/submit-at: 6h49m}}
    spec: {queue: language, tasks: [{replicas: 1, template: {
      metadata: {annotations: {sim.pumice/run-for: 1h23m}}, spec: *gpus-2}}]}
  - metadata: {namespace: notebooks, name: notebook-19, annotations: {sim.pumice/submit-at: 6h50m}}
    spec: {queue: notebooks, tasks: [{replicas: 1, template: {
      metadata: {annotations: {sim.pumice/run-for: 8h26m}}, spec: *part-8g}}]}
  - metadata: {namespace: vision, name: sweep-9, annotations: {sim.pumice/submit-at: 7h3m}}
    spec: {queue: vision, tasks: [{replicas: 1, template: {
      metadata: {annotations: {sim.pumice/run-for: 1h14m}}, spec: *gpus-1}}]}
  - metadata: {namespace: notebooks, name: notebook-20, annotations: {sim.pumice/submit-at: 7h9m}}
    spec: {queue: notebooks, tasks: [{replicas: 1, template: {
      metadata: {annotations: {sim.pumice/run-for: 6h32m}}, spec: *part-12g}}]}
  - metadata: {namespace: speech, name: train-1, annotations: {sim.pumice/submit-at: 7h10m}}
    spec: {queue: speech, tasks: [{replicas: 1, template: {
      metadata: {annotations: {sim.pumice/run-for: 4h43m}}, spec: *gpus-8}}]}
  - metadata: {namespace: vision, name: train-6, annotations: {sim.pumice/submit-at: 7h24m}}
    spec: {queue: vision, tasks: [{replicas: 2, template: {
      metadata: {annotations: {sim.pumice/run-for: 5h29m}}, spec: *gpus-8}}]}
  - metadata: {namespace: notebooks, name: notebook-21, annotations: {sim.pumice/submit-at: 7h45m}}
    spec: {queue: notebooks, tasks: [{replicas: 1, template: {
      metadata: {annotations: {sim.pumice/run-for: 5h21m}}, spec: *part-16g}}]}
  - metadata: {namespace: speech, name: train-2, annotations: {sim.pumice/submit-at: 7h53m}}
    spec: {queue: speech, tasks: [{replicas: 1, template: {
      metadata: {annotations: {sim.pumice/run-for: 2h31m}}, spec: *gpus-8}}]}
  - metadata: {namespace: notebooks, name: notebook-22, annotations: {sim.pumice/submit-at: 8h9m}}
    spec: {queue: notebooks, tasks: [{replicas: 1, template: {
      metadata: {annotations: {sim.pumice/run-for: 7h21m}}, spec: *part-8g}}]}
  - metadata: {namespace: vision, name: sweep-10, annotations: {sim.pumice/submit-at: 8h23m}}
    spec: {queue: vision, tasks: [{replicas: 1, template: {
      metadata: {annotations: {sim.pumice/run-for: 1h23m}}, spec: *gpus-2}}]}
  - metadata: {namespace: vision, name: sweep-11, annotations: {sim.pumice/submit-at: 8h24m}}
    spec: {queue: vision, tasks: [{replicas: 1, template: {
      metadata: {annotations: {sim.pumice/run-for: 1h}}, spec: *gpus-1}}]}
  - metadata: {namespace: notebooks, name: notebook-23, annotations: {sim.pumice/submit-at: 8h26m}}
    spec: {queue: notebooks, tasks: [{replicas: 1, template: {
      metadata: {annotations: {sim.pumice/run-for: 3h41m}}, spec: *part-16g}}]}
  - metadata: {namespace: notebooks, name: notebook-24, annotations: {sim.pumice/submit-at: 8h28m}}
    spec: {queue: notebooks, tasks: [{replicas: 1, template: {
      metadata: {annotations: {sim.pumice/run-for: 8h1m}}, spec: *part-12g}}]}
  - metadata: {namespace: notebooks, name: notebook-25, annotations: {sim.pumice/submit-at: 8h40m}}
    spec: {queue: notebooks, tasks: [{replicas: 1, template: {
      metadata: {annotations: {sim.pumice/run-for: 6h28m}}, spec: *part-8g}}]}
  - metadata: {namespace: language, name: finetune-2, annotations: {sim.pumice/submit-at: 8h56m}}
    spec: {queue: language, tasks: [{replicas: 2, template: {
      metadata: {annotations: {sim.pumice/run-for: 4h29m}}, spec: *gpus-8}}]}
  - metadata: {namespace: notebooks, name: notebook-26, annotations: {sim.pumice/submit-at: 9h7m}}
    spec: {queue: notebooks, tasks: [{replicas: 1, template: {
      metadata: {annotations: {sim.pumice/run-for: 5h40m}}, spec: *part-16g}}]}
  - metadata: {namespace: notebooks, name: notebook-27, annotations: {sim.pumice/submit-at: 9h12m}}
    spec: {queue: notebooks, tasks: [{replicas: 1, template: {
      metadata: {annotations: {sim.pumice/run-for: 3h26m}}, spec: *part-8g}}]}
  - metadata: {namespace: speech, name: train-3, annotations: {sim.pumice/submit-at: 9h16m}}
    spec: {queue: speech, tasks: [{replicas: 1, template: {
      metadata: {annotations: {sim.pumice/run-for: 2h21m}}, spec: *gpus-8}}]}
  - metadata: {namespace: language, name: finetune-3, annotations: {sim.pumice/submit-at: 9h22m}}
    spec: {queue: language, tasks: [{replicas: 2, template: {
      metadata: {annotations: {sim.pumice/run-for: 4h16m}}, spec: *gpus-8}}]}
  - metadata: {namespace: notebooks, name: notebook-28, annotations: {sim.pumice/submit-at: 9h24m}}
    spec: {queue: notebooks, tasks: [{replicas: 1, template: {
      metadata: {annotations: {sim.pumice/run-for: 5h2m}}, spec: *part-16g}}]}
  - metadata: {namespace: vision, name: sweep-12, annotations: {sim.pumice/submit-at: 9h27m}}
    spec: {queue: vision, tasks: [{replicas: 1, template: {
      metadata: {annotations: {sim.pumice/run-for: 3h33m}}, spec: *gpus-4}}]}
  - metadata: {namespace: notebooks, name: notebook-29, annotations: {sim.pumice/submit-at: 9h33m}}
    spec: {queue: notebooks, tasks: [{replicas: 1, template: {
      metadata: {annotations: {sim.pumice/run-for: 8h18m}}, spec: *part-16g}}]}
  - metadata: {namespace: notebooks, name: notebook-30, annotations: {sim.pumice/submit-at: 9h54m}}
    spec: {queue: notebooks, tasks: [{replicas: 1, template: {
      metadata: {annotations: {sim.pumice/run-for: 8h1m}}, spec: *part-8g}}]}
  - metadata: {namespace: language, name: pretrain-2, annotations: {sim.pumice/submit-at: 10h}}
    spec: {queue: language, tasks: [{replicas: 8, template: {
      metadata: {annotations: {sim.pumice/run-for: 9h20m}}, spec: *gpus-8}}]}
  - metadata: {namespace: speech, name: train-4, annotations: {sim.pumice/submit-at: 10h5m}}
    spec: {queue: speech, tasks: [{replicas: 2, template: {
      metadata: {annotations: {sim.pumice/run-for: 2h47m}}, spec: *gpus-8}}]}
  - metadata: {namespace: language, name: finetune-4, annotations: {sim.pumice/submit-at: 10h33m}}
    spec: {queue: language, tasks: [{replicas: 2, template: {
      metadata: {annotations: {sim.pumice/run-for: 3h43m}}, spec: *gpus-8}}]}
  - metadata: {namespace: vision, name: sweep-13, annotations: {sim.pumice/submit-at: 10h40m}}
    spec: {queue: vision, tasks: [{replicas: 1, template: {
      metadata: {annotations: {sim.pumice/run-for: 3h4m}}, spec: *gpus-2}}]}
  - metadata: {namespace: speech, name: train-5, annotations: {sim.pumice/submit-at: 10h40m}}
    spec: {queue: speech, tasks: [{replicas: 2, template: {
      metadata: {annotations: {sim.pumice/run-for: 2h36m}}, spec: *gpus-8}}]}
  - metadata: {namespace: notebooks, name: notebook-31, annotations: {sim.pumice/submit-at: 11h1m}}
    spec: {queue: notebooks, tasks: [{replicas: 1, template: {
      metadata: {annotations: {sim.pumice/run-for: 7h59m}}, spec: *part-12g}}]}
  - metadata: {namespace: notebooks, name: notebook-32, annotations: {sim.pumice/submit-at: 11h10m}}
    spec: {queue: notebooks, tasks: [{replicas: 1, template: {
      metadata: {annotations: {sim.pumice/run-for: 6h5m}}, spec: *part-8g}}]}
  - metadata: {namespace: speech, name: train-6, annotations: {sim.pumice/submit-at: 11h14m}}
    spec: {queue: speech, tasks: [{replicas: 2, template: {
      metadata: {annotations: {sim.pumice/run-for: 2h39m}}, spec: *gpus-8}}]}
  - metadata: {namespace: notebooks, name: notebook-33, annotations: {sim.pumice/submit-at: 11h21m}}
    spec: {queue: notebooks, tasks: [{replicas: 1, template: {
      metadata: {annotations: {sim.pumice/run-for: 8h24m}}, spec: *part-8g}}]}
  - metadata: {namespace: language, name: finetune-5, annotations: {sim.pumice/submit-at: 11h27m}}
    spec: {queue: language, tasks: [{replicas: 1, template: {
      metadata: {annotations: {sim.pumice/run-for: 4h18m}}, spec: *gpus-8}}]}
  - metadata: {namespace: speech, name: transcribe-6, annotations: {sim.pumice/submit-at: 11h29m}}
    spec: {queue: speech, tasks: [{replicas: 1, template: {
      metadata: {annotations: {sim.pumice/run-for: 54m}}, spec: *gpus-1}}]}
  - metadata: {namespace: language, name: finetune-6, annotations: {sim.pumice/submit-at: 11h36m}}
    spec: {queue: language, tasks: [{replicas: 2, template: {
      metadata: {annotations: {sim.pumice/run-for: 4h52m}}, spec: *gpus-8}}]}
  - metadata: {namespace: vision, name: train-7, annotations: {sim.pumice/submit-at: 11h50m}}
    spec: {queue: vision, tasks: [{replicas: 4, template: {
      metadata: {annotations: {sim.pumice/run-for: 2h45m}}, spec: *gpus-8}}]}
  - metadata: {namespace: notebooks, name: notebook-34, annotations: {sim.pumice/submit-at: 12h21m}}
    spec: {queue: notebooks, tasks: [{replicas: 1, template: {
      metadata: {annotations: {sim.pumice/run-for: 7h33m}}, spec: *part-8g}}]}
  - metadata: {namespace: language, name: evaluate-2, annotations: {sim.pumice/submit-at: 12h29m}}
    spec: {queue: language, tasks: [{replicas: 1, template: {
      metadata: {annotations: {sim.pumice/run-for: 1h11m}}, spec: *gpus-2}}]}
  - metadata: {namespace: notebooks, name: notebook-35, annotations: {sim.pumice/submit-at: 12h41m}}
    spec: {queue: notebooks, tasks: [{replicas: 1, template: {
      metadata: {annotations: {sim.pumice/run-for: 3h47m}}, spec: *part-12g}}]}
  - metadata: {namespace: notebooks, name: notebook-36, annotations: {sim.pumice/submit-at: 12h53m}}
    spec: {queue: notebooks, tasks: [{replicas: 1, template: {
      metadata: {annotations: {sim.pumice/run-for: 8h11m}}, spec: *part-16g}}]}
  - metadata: {namespace: vision, name: train-8, annotations: {sim.pumice/submit-at: 13h51m}}
    spec: {queue: vision, tasks: [{replicas: 1, template: {
      metadata: {annotations: {sim.pumice/run-for: 4h18m}}, spec: *gpus-8}}]}
  - metadata: {namespace: language, name: frontier-1, annotations: {sim.pumice/submit-at: 15h}}
    spec: {queue: language, tasks: [{replicas: 24, template: {
      metadata: {annotations: {sim.pumice/run-for: 10h}}, spec: *gpus-8}}]}
  - metadata: {namespace: language, name: finetune-7, annotations: {sim.pumice/submit-at: 15h4m}}
    spec: {queue: language, tasks: [{replicas: 2, template: {
      metadata: {annotations: {sim.pumice/run-for: 3h16m}}, spec: *gpus-8}}]}
  - metadata: {namespace: speech, name: transcribe-7, annotations: {sim.pumice/submit-at: 15h7m}}
    spec: {queue: speech, tasks: [{replicas: 1, template: {
      metadata: {annotations: {sim.pumice/run-for: 1h47m}}, spec: *gpus-2}}]}
  - metadata: {namespace: vision, name: sweep-14, annotations: {sim.pumice/submit-at: 15h15m}}
    spec: {queue: vision, tasks: [{replicas: 1, template: {
      metadata: {annotations: {sim.pumice/run-for: 2h}}, spec: *gpus-4}}]}
  - metadata: {namespace: language, name: evaluate-3, annotations: {sim.pumice/submit-at: 15h19m}}
    spec: {queue: language, tasks: [{replicas: 1, template: {
      metadata: {annotations: {sim.pumice/run-for: 1h26m}}, spec: *gpus-2}}]}
  - metadata: {namespace: vision, name: sweep-15, annotations: {sim.pumice/submit-at: 15h45m}}
    spec: {queue: vision, tasks: [{replicas: 1, template: {
      metadata: {annotations: {sim.pumice/run-for: 1h37m}}, spec: *gpus-1}}]}
  - metadata: {namespace: vision, name: train-9, annotations: {sim.pumice/submit-at: 16h}}
    spec: {queue: vision, tasks: [{replicas: 4, template: {
      metadata: {annotations: {sim.pumice/run-for: 4h6m}}, spec: *gpus-8}}]}
  - metadata: {namespace: speech, name: train-7, annotations: {sim.pumice/submit-at: 16h15m}}
    spec: {queue: speech, tasks: [{replicas: 2, template: {
      metadata: {annotations: {sim.pumice/run-for: 4h}}, spec: *gpus-8}}]}
  - metadata: {namespace: language, name: evaluate-4, annotations: {sim.pumice/submit-at: 17h35m}}
    spec: {queue: language, tasks: [{replicas: 1, template: {
      metadata: {annotations: {sim.pumice/run-for: 1h9m}}, spec: *gpus-4}}]}
  - metadata: {namespace: speech, name: transcribe-8, annotations: {sim.pumice/submit-at: 18h14m}}
    spec: {queue: speech, tasks: [{replicas: 1, template: {
      metadata: {annotations: {sim.pumice/run-for: 51m}}, spec: *gpus-4}}]}
  - metadata: {namespace: language, name: evaluate-5, annotations: {sim.pumice/submit-at: 18h34m}}
    spec: {queue: language, tasks: [{replicas: 1, template: {
      metadata: {annotations: {sim.pumice/run-for: 35m}}, spec: *gpus-2}}]}
  - metadata: {namespace: language, name: evaluate-6, annotations: {sim.pumice/submit-at: 18h46m}}
    spec: {queue: language, tasks: [{replicas: 1, template: {
      metadata: {annotations: {sim.pumice/run-for: 1h27m}}, spec: *gpus-2}}]}
  - metadata: {namespace: speech, name: transcribe-9, annotations: {sim.pumice/submit-at: 19h20m}}
    spec: {queue: speech, tasks: [{replicas: 1, template: {
      metadata: {annotations: {sim.pumice/run-for: 1h26m}}, spec: *gpus-2}}]}
  - metadata: {namespace: vision, name: sweep-16, annotations: {sim.pumice/submit-at: 20h32m}}
    spec: {queue: vision, tasks: [{replicas: 1, template: {
      metadata: {annotations: {sim.pumice/run-for: 3h8m}}, spec: *gpus-4}}]}
