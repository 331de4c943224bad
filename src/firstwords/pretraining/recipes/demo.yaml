# A tiny RoBERTa, for trying a masked model on the language that `firstwords demo` generates

tokenizer:
  vocab_size: 1024

model:
  kind: roberta
  layers: 2
  width: 64
  heads: 4
  feed_forward: 256
  max_length: 64
  dropout: 0.0

objective:
  kind: masked
  rate: 0.25
  policy: 90-10

train:
  steps: 2000
  batch_size: 64
  lr: 3.0e-3
  betas: [0.9, 0.98]
  schedule: linear
  warmup_share: 0.1
