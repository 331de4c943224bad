# The default: a small RoBERTa for short runs on a CPU. Not tuned, and may change

tokenizer:
  vocab_size: 8192
  lowercase: true

model:
  kind: roberta
  layers: 4
  width: 128
  heads: 4
  feed_forward: 512
  max_length: 128
  dropout: 0.0

objective:
  kind: masked
  rate: 0.3
  policy: 90-10

train:
  epochs: 1
  batch_tokens: 1000
  lr: 1.0e-3
  betas: [0.9, 0.98]
  weight_decay: 0.01
  schedule: linear
  warmup_share: 0.1
