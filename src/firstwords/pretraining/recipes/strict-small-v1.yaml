# `strict-small` as it was in version 0.1.0. It will not change

tokenizer:
  style: gpt-bert
  vocab_size: 16384
  lowercase: false

data:                     # one length, so that one compiled graph serves the whole run
  unit: block
  max_length: 128

model:
  kind: gpt-bert
  layers: 12
  width: 384
  heads: 6
  feed_forward: 1280
  max_length: 512         # positions are relative, so test inputs may be longer than training inputs
  dropout: 0.1

objective:
  kind: hybrid
  masked_share: 0.5       # as in the baseline that scored best on BLiMP as a masked model
  rate: 0.3
  final_rate: 0.15
  policy: 80-10-10
  masking: {kind: tiled-span, longest: 3}
  z_loss: 1.0e-4

train:
  epochs: 10
  batch_tokens: 16384
  optimizer: lamb
  lr: 7.0e-3
  betas: [0.9, 0.98]
  weight_decay: 0.1
  clip: 2.0
  average_decay: 0.999
  schedule: cosine
  warmup_share: 0.016
  final_lr_share: 0.1
  cooldown_share: 0.016
