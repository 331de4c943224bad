# A two-layer LSTM, the standing baseline of psycholinguistics, trained as the default recipe is

size: auto                # the largest of the sizes below that the budget can train well

corpus:
  bare_speech: true

tokenizer:                # the default recipe's, so that surprisals are of the same tokens
  vocab_size: 64000
  min_count: 4
  lowercase: false

data:
  unit: sentence

model:
  kind: lstm
  layers: 2
  width: 256
  max_length: 128         # in training. The model reads any length

objective:
  kind: causal
  rivals: 1000            # sampled softmax: the number of negatives in each step
  rivals_exponent: 0.75
  predict_end: false

train:
  batch_tokens: 2500
  optimizer: muon
  lr: 2.0e-2
  momentum: 0.8
  row_wise_lr_factor: 1.0
  betas: [0.9, 0.998]
  epsilon: 1.0e-10
  weight_decay: 0.1
  decay_embeddings: false
  schedule: linear
  warmup_share: 0.02
  held_out_tokens: 8000

sizes:
  tiny:
    model: {width: 128}
  small: {}
  large:                  # the shape of Gulordava et al. (2018)
    model: {width: 650, dropout: 0.2}
    train: {batch_tokens: 6000, lr: 1.0e-2}
