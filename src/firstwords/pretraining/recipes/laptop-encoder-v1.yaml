# `laptop-encoder` as it was in version 0.1.0. It will not change

size: auto                # the largest of the sizes below that the budget can train well

tokenizer:
  vocab_size: 8192
  lowercase: true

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

objective:
  kind: masked
  rate: 0.3
  policy: 90-10
  rivals: 1000            # sampled softmax: the number of negatives in each step

train:
  batch_tokens: 4000
  optimizer: muon
  lr: 8.0e-3
  betas: [0.9, 0.98]
  epsilon: 1.0e-10
  weight_decay: 0.1
  decay_embeddings: false
  schedule: linear
  warmup_share: 0.02

sizes:
  tiny:
    model: {layers: 3, width: 96, feed_forward: 288}
    train: {batch_tokens: 2000}
  small: {}
  medium:
    model: {layers: 5, width: 192, heads: 3, feed_forward: 576}
    train: {batch_tokens: 6000, lr: 8.0e-3}
  large:
    model: {layers: 8, width: 256, heads: 4, feed_forward: 768}
    train: {batch_tokens: 12000, lr: 5.0e-3}
