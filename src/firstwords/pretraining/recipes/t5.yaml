# T5-base, as BabyLM 2023's baseline (Raffel et al., 2020; Warstadt et al., 2023)

tokenizer:
  source: google-t5/t5-base
  vocab_size: 32100       # these three are for a newly fitted tokenizer, with source: null
  lowercase: false
  sentinels: 100

data:
  unit: block
  max_length: 128

model:
  kind: t5
  layers: 12              # in the encoder, and again in the decoder
  width: 768
  heads: 12
  feed_forward: 3072
  max_length: 512
  dropout: 0.1

objective:
  kind: span-corruption
  rate: 0.15
  mean_span: 3

train:
  epochs: 20
  batch_size: 128
  optimizer: adafactor
  lr: 5.0e-3
  weight_decay: 0.0
  clip: 1.0               # our choice
  schedule: linear
  warmup_steps: 2000
  warmup_share: 0.1       # the shorter of the two warm-ups applies

sizes:
  base: {}
  laptop:                 # our choice, for minutes on a CPU
    tokenizer: {source: null, vocab_size: 8192}
    data: {unit: sentence}
    model: {layers: 2, width: 128, heads: 4, feed_forward: 512, max_length: 128, dropout: 0.0}
    train: {epochs: 1, batch_tokens: 1000, lr: 3.0e-3, optimizer: adamw}
    objective: {rate: 0.25, mean_span: 1.5}
