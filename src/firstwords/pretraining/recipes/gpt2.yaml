# GPT-2 small, as BabyLM 2025's baseline (Radford et al., 2019; Charpentier et al., 2025)

tokenizer:
  vocab_size: 16384       # our choice
  lowercase: false

data:
  unit: block
  max_length: 512

model:
  kind: gpt2
  layers: 12
  width: 768
  heads: 12
  feed_forward: 3072
  max_length: 1024
  positions: learned      # or alibi
  dropout: 0.1

objective:
  kind: causal

train:
  epochs: 10
  batch_size: 16
  lr: 5.0e-5
  weight_decay: 0.0       # our choice
  clip: 1.0               # our choice
  schedule: cosine
  warmup_share: 0.01

sizes:
  small: {}
  laptop:                 # our choice, for minutes on a CPU
    tokenizer: {vocab_size: 8192}
    data: {unit: sentence, max_length: 128}
    model: {layers: 4, width: 128, heads: 4, feed_forward: 512, max_length: 128, dropout: 0.0}
    train: {epochs: 1, batch_tokens: 1000, lr: 2.0e-3, warmup_share: 0.05}
