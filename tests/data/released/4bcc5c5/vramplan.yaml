version: 1
baseline: vramplan.baseline.json
x-small: &small {batch: 4, size: 128}
defaults: {gpu: rtx3090, optimizer: adamw, max-growth: 400%}
models:
  - path: models/unet.onnx
    <<: *small
    budget: 20GiB
    scenarios:
      - {name: plain, min-batch: 8, fail-on-tight: true}
      - name: everything
        size: [128, 256]
        other-processes: 1 GB
        margin: 10%
        conv-workspace: none
        framework: pytorch
        precision: amp-fp16
        fused_optimizer: true
        loss: dice-bce
        freeze: [down.0]
        accumulate: 2
        checkpoint: merge.*
        ema: true
        val-batch: 8
        val-size: 256x256
        channels-last: true
        weight-decay: true
        ddp: true
        expandable-segments: true
        input-layout: channels-first
        folded-norm: none
        dropout: none
        activations: copy
      - {name: serve, mode: infer, gpu: [], memory: 2GiB, max-growth: []}
  - path: models/keras*.onnx
    gpu: [t4, a100-40gb]
    batch: 16
    keras: 3
    no-xla: true
    memory-growth: true
    fit-array: [100MiB, 1MiB]
