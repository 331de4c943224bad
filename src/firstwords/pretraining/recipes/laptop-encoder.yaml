# The default's architecture as a masked language model, for fine-tuning

size: auto                # the largest of the sizes below that the budget can train well

tokenizer:                # cased, as names need that; a capital does not change how a word is split
  vocab_size: 32000
  min_count: 12
  lowercase: false
  case_variants: true

data:                     # several sentences per input, as fine-tuning tasks compare sentences
  unit: passage
  max_length: 64

model:
  kind: sprint
  layers: 4
  width: 128
  heads: 2
  feed_forward: 384
  max_length: 128
  window: 64
  slopes: [0.5, 0.03125]
  stems: true
  tied: true

objective:
  kind: masked
  rate: 0.3
  policy: 90-10
  rivals: 1000            # sampled softmax: the number of negatives in each step
  rivals_exponent: 0.75

train:
  batch_tokens: 4000
  optimizer: muon
  lr: 8.0e-3
  momentum: 0.9
  row_wise_lr_factor: 0.5
  betas: [0.9, 0.998]
  epsilon: 1.0e-10
  weight_decay: 0.1
  decay_embeddings: false
  regularize_repeats: true   # dropout, and a decay of the tables, by the budget's epochs
  clip: null
  schedule: linear
  warmup_share: 0.02

sizes:
  tiny:
    model: {layers: 3, width: 96, feed_forward: 288}
    train: {batch_tokens: 2000}
  small: {}
  medium:
    model: {layers: 6, width: 256, heads: 4, feed_forward: 768}
    train: {batch_tokens: 8000, lr: 5.0e-3}
  large:
    model: {layers: 8, width: 384, heads: 6, feed_forward: 1152}
    train: {batch_tokens: 12000, lr: 4.0e-3}
