# `boot-bert` as it was in version 0.1.0. It will not change

tokenizer:
  style: ltg-bert         # cased WordPiece, with each digit a token
  vocab_size: 16384
  lowercase: false
  min_count: 10

data:
  unit: passage
  max_length: 256

model:
  kind: boot-bert
  layers: 12
  decoder_layers: 4
  width: 768
  heads: 12
  feed_forward: 2048
  max_length: 256
  dropout: 0.1

objective:
  kind: bootstrap
  rate: 0.15
  masking: {kind: span, tries: 128}
  token_weight: 0.1       # the weight of the cross-entropy, which is added to the latent loss
  teacher_decay: 0.996    # the EMA teacher's decay, which rises to 1

train:
  steps: 62500
  batch_size: 1024        # the global batch, as we infer it from the published per-GPU batch
  optimizer: lamb
  lr: 5.0e-3
  betas: [0.9, 0.98]
  epsilon: 1.0e-6
  weight_decay: 0.02
  final_weight_decay: 0.2
  decay_embeddings: false
  clip: 2.0
  schedule: cosine
  warmup_share: 0.016
  final_lr_share: 0.1

sizes:
  base: {}
  small:
    tokenizer: {vocab_size: 4096}
    model: {width: 384, heads: 6, feed_forward: 1024}
  laptop:                 # our choice, for minutes on a CPU
    tokenizer: {vocab_size: 4096}
    data: {unit: sentence, max_length: 128}
    model: {layers: 3, decoder_layers: 1, width: 128, heads: 2, feed_forward: 384, dropout: 0.0}
    train: {epochs: 1, batch_tokens: 1000, warmup_share: 0.05}
