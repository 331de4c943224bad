# RoBERTa-base, as BabyLM 2023's baseline (Liu et al., 2019; Warstadt et al., 2023)

tokenizer:
  source: FacebookAI/roberta-base
  vocab_size: 50265       # for a newly fitted tokenizer, with source: null
  lowercase: false

data:
  unit: block
  max_length: 128

model:
  kind: roberta
  layers: 12
  width: 768
  heads: 12
  feed_forward: 3072
  max_length: 512
  token_types: 1
  dropout: 0.1

objective:
  kind: masked
  rate: 0.15
  policy: 80-10-10

train:
  epochs: 20
  batch_size: 128
  lr: 1.0e-4
  weight_decay: 0.1
  clip: 1.0               # our choice
  schedule: constant
  warmup_steps: 5000
  warmup_share: 0.1       # the shorter of the two warm-ups applies

sizes:
  base: {}
  laptop:                 # our choice, for minutes on a CPU
    tokenizer: {source: null, vocab_size: 8192}
    data: {unit: sentence}
    model: {layers: 4, width: 128, heads: 4, feed_forward: 512, max_length: 128, dropout: 0.0}
    train: {epochs: 1, batch_tokens: 1000, lr: 1.0e-3, schedule: linear}
