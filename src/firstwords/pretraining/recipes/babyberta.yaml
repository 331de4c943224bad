# BabyBERTa, with unmasking removal (Huebner et al., 2021)

tokenizer:
  vocab_size: 8192
  lowercase: true
  min_count: 2

data:                     # one sentence per input
  min_words: 3            # shorter sentences are left out,
  overlong: drop          # and so are those of over 126 tokens
  copies: 10              # up to ten copies of each, shuffled together

model:
  kind: roberta
  layers: 8
  width: 256
  heads: 8
  feed_forward: 1024
  max_length: 128
  dropout: 0.1

objective:
  kind: masked
  rate: 0.15
  policy: 90-10           # % of targets masked and randomly replaced; 80-10-10 leaves 10% unchanged
  masking:
    kind: token           # or whole-word
    at_least_one: true

train:
  epochs: 10              # together, the ten copies make ten epochs
  batch_size: 16
  lr: 1.0e-4
  betas: [0.9, 0.999]
  epsilon: 1.0e-6
  bias_correction: false
  weight_decay: 0.0
  clip: 1.0
  schedule: linear
  warmup_steps: 24000
  warmup_share: 0.0924    # 24,000 of 260,000 steps; the shorter of the two warm-ups applies

sizes:
  laptop:                 # our choice, for minutes on a CPU
    model: {layers: 4, width: 128, heads: 4, feed_forward: 512, dropout: 0.0}
    data: {copies: 1}
    train: {epochs: 1, batch_size: 64, lr: 1.0e-3, bias_correction: true, warmup_share: 0.1}
