# LTG-BERT, with span masking and LAMB (Samuel et al., 2023)

tokenizer:
  style: ltg-bert         # cased WordPiece, with each digit a token
  vocab_size: 16384
  lowercase: false
  min_count: 10

data:
  unit: passage
  max_length: 128
  length_schedule: [[0.9, 512]]   # the batch shrinks to keep its number of tokens
  cut_share: 0.1

model:
  kind: ltg-bert
  layers: 12
  width: 768
  heads: 12
  feed_forward: 2048
  max_length: 512
  dropout: 0.1

objective:
  kind: masked
  rate: 0.15
  policy: 80-10-10
  masking: {kind: span}

train:
  steps: 15625            # hundreds of epochs over 100M words
  batch_size: 32768       # the global batch, as we infer it from the published per-GPU batch
  optimizer: lamb
  lr: 1.0e-2
  betas: [0.9, 0.98]
  epsilon: 1.0e-6
  weight_decay: 0.1
  decay_embeddings: false
  clip: 2.0
  schedule: cosine
  warmup_share: 0.016
  final_lr_share: 0.1

sizes:
  base: {}
  small:
    tokenizer: {vocab_size: 6144}
    model: {width: 384, heads: 6, feed_forward: 1024}
  xs:
    model: {width: 192, heads: 3, feed_forward: 512}
  laptop:                 # our choice, for minutes on a CPU
    tokenizer: {vocab_size: 6144}
    data: {unit: sentence, length_schedule: [], cut_share: 0}
    model: {layers: 4, width: 128, heads: 2, feed_forward: 384, dropout: 0.0}
    train: {epochs: 1, batch_tokens: 1000, lr: 5.0e-3, warmup_share: 0.05}
