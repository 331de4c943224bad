# OPT-125M, as BabyLM 2023's baseline (Zhang et al., 2022; Warstadt et al., 2023)

tokenizer:
  source: FacebookAI/roberta-base   # OPT has the same vocabulary
  vocab_size: 50265       # for a newly fitted tokenizer, with source: null
  lowercase: false

data:
  unit: block
  max_length: 128

model:
  kind: opt
  layers: 12
  width: 768
  heads: 12
  feed_forward: 3072
  max_length: 2048
  positions: learned      # or alibi
  dropout: 0.1

objective:
  kind: causal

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
  grid:                   # Steuer et al. (2023); set layers, width and feed_forward (4 x width)
    tokenizer: {source: null, vocab_size: 16384}   # our choice, as are the train settings
    data: {max_length: 256}
    model: {layers: 4, width: 384, feed_forward: 1536, max_length: 256}
    model.positions: alibi
    model.embedding_width: 768
  laptop:                 # our choice, for minutes on a CPU
    tokenizer: {source: null, vocab_size: 8192}
    data: {unit: sentence}
    model: {layers: 4, width: 128, heads: 4, feed_forward: 512, max_length: 128, dropout: 0.0}
    train: {epochs: 1, batch_tokens: 1000, lr: 2.0e-3, schedule: linear}
