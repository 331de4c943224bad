# CLIMB's pre-norm RoBERTa, with curricula to choose from (Diehl Martinez et al., 2023)

tokenizer:
  vocab_size: 8192
  lowercase: true         # our choice

data:
  unit: block
  max_length: 128

model:
  kind: roberta-pre-norm
  layers: 8
  width: 256
  heads: 8
  feed_forward: 2048
  max_length: 128
  dropout: 0.1            # our choice

objective:
  kind: masked
  rate: 0.15
  policy: 90-10

# The paper compares many curricula. This default is our choice: it needs no word classes.
curriculum:
  order:
    kind: unigram-perplexity  # or shuffled, source-difficulty, own-perplexity
    pacing: log
  vocabulary:
    kind: none                # or token-id, word-class, both
  objective:
    kind: none                # or sequential, multitask, staged

train:
  steps: 400000
  batch_size: 128
  lr: 1.0e-3
  weight_decay: 0.0       # our choice
  clip: 1.0               # our choice
  schedule: linear
  warmup_steps: 100000
  warmup_share: 0.25      # the shorter of the two warm-ups applies

sizes:
  small: {}
  medium:
    model: {layers: 10, width: 500, heads: 10, feed_forward: 2000}
  large:
    model: {layers: 12, width: 768, heads: 12, feed_forward: 3072}
  laptop:                 # our choice, for minutes on a CPU
    data: {unit: sentence}
    model: {layers: 4, width: 128, heads: 4, feed_forward: 512, dropout: 0.0}
    train: {epochs: 1, batch_tokens: 1000, warmup_share: 0.1}
