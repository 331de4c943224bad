# `gpt-bert` as it was in version 0.1.0. It will not change

tokenizer:
  style: gpt-bert
  vocab_size: 8192
  lowercase: false

data:
  unit: block
  max_length: 128
  length_schedule: [[0.6, 256], [0.8, 512]]

model:
  kind: gpt-bert
  layers: 12
  width: 384
  heads: 6
  feed_forward: 1280
  max_length: 512
  dropout: 0.1

objective:
  kind: hybrid
  masked_share: 0.9375    # 15 inputs of 16 are masked, the rest causal; the baselines also have 0.5 and 0.0625
  rate: 0.3
  final_rate: 0.15
  policy: 80-10-10
  masking: {kind: tiled-span, longest: 3}
  z_loss: 1.0e-4

train:
  epochs: 10
  batch_tokens: 16384
  optimizer: lamb
  lr: 7.0e-3
  betas: [0.9, 0.98]
  epsilon: 1.0e-8
  weight_decay: 0.1       # our choice, as in 2024
  clip: 2.0               # our choice, as in 2024
  average_decay: 0.999
  schedule: cosine
  warmup_share: 0.016
  final_lr_share: 0.1
  cooldown_share: 0.016

sizes:
  small: {}               # for 10M words
  base:                   # for 100M words
    tokenizer: {vocab_size: 16384}
    model: {width: 768, heads: 12, feed_forward: 2560}
    train: {batch_tokens: 131072}
  laptop:                 # our choice, for minutes on a CPU
    data: {unit: sentence, length_schedule: []}
    model: {layers: 4, width: 128, heads: 2, feed_forward: 384, dropout: 0.0}
    objective: {masked_share: 0.5}
    train: {epochs: 1, batch_tokens: 1000, lr: 5.0e-3, warmup_share: 0.05}
