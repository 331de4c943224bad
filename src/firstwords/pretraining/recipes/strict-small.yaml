# The default recipe at its large size, for BabyLM's ten epochs on one GPU. Not yet run on one

corpus:
  bare_speech: true

tokenizer:
  vocab_size: 64000
  min_count: 4
  lowercase: false

data:
  unit: mixed
  passage_share: 0.2

model:
  kind: sprint
  layers: 6
  width: 256
  heads: 8
  feed_forward: 768
  max_length: 128         # in training. With a window, the model then reads any length
  window: 48
  slopes: [0.25, 0.0078125]
  stems: true
  tied: true

objective:
  kind: causal
  rivals: 4000            # on a GPU, more negatives cost almost nothing
  rivals_exponent: 0.75
  predict_end: false

train:
  epochs: 10
  batch_tokens: 16384     # fewer would leave a GPU waiting for its kernels to start
  optimizer: muon
  lr: 7.0e-3
  momentum: 0.8
  row_wise_lr_factor: 0.5
  betas: [0.9, 0.998]
  epsilon: 1.0e-10
  weight_decay: 0.1
  decay_embeddings: false
  regularize_repeats: true
  clip: null
  schedule: linear
  warmup_share: 0.02
