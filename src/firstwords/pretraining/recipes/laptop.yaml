# The default: a causal model, tuned to learn grammar in minutes on a CPU

size: auto                # the largest of the sizes below that the budget can train well

corpus:
  bare_speech: true       # else most sentences of BabyLM's speech would start with a quotation mark

tokenizer:                # whole words, as far as the corpus has them: lookups cost almost nothing
  vocab_size: 64000
  min_count: 4
  lowercase: false

data:                     # sentences are cheap, as they share beginnings; passages teach context
  unit: mixed
  passage_share: 0.2

model:
  kind: sprint
  layers: 3
  width: 128
  heads: 4
  feed_forward: 384
  max_length: 128         # in training. With a window, the model then reads any length
  window: 48
  slopes: [0.25, 0.0078125]
  stems: true
  tied: true

objective:
  kind: causal
  rivals: 1000            # sampled softmax: the number of negatives in each step
  rivals_exponent: 0.75
  predict_end: false      # an input's end is no end of the text

train:
  batch_tokens: 2500
  optimizer: muon
  lr: 1.0e-2
  momentum: 0.8
  row_wise_lr_factor: 0.5
  betas: [0.9, 0.998]
  epsilon: 1.0e-10
  weight_decay: 0.1
  decay_embeddings: false
  regularize_repeats: true   # dropout, and a decay of the tables, by the budget's epochs
  clip: null
  schedule: linear
  warmup_share: 0.02
  held_out_tokens: 8000

sizes:
  tiny:
    model: {layers: 2, width: 96, feed_forward: 288}
    train: {batch_tokens: 1500}
  small: {}
  medium:
    model: {layers: 4, width: 192, heads: 6, feed_forward: 576}
    train: {batch_tokens: 4000, lr: 8.0e-3}
  large:
    model: {layers: 6, width: 256, heads: 8, feed_forward: 768}
    train: {batch_tokens: 8000, lr: 5.0e-3}
