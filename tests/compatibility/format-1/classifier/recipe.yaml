model: /moved-away/laptop-encoder
seed: 0
held_out: 0.1
decoder_lr_factor: 5.0
task:
  kind: classify
  max_length: 512
  labels:
  - question
  - statement
  metric: accuracy
  text_columns: []
  label_column: null
  pairs: false
adapt:
  epochs: null
  policy: null
  lr: null
train:
  steps: null
  words: null
  epochs: 20.0
  minutes: null
  earlier_plans: []
  batch_size: 16
  batch_tokens: null
  micro_batch_tokens: null
  optimizer: adamw
  lr: 0.03
  betas:
  - 0.9
  - 0.999
  epsilon: 1.0e-08
  bias_correction: true
  momentum: 0.95
  weight_decay: 0.01
  final_weight_decay: null
  decay_embeddings: true
  clip: 1.0
  average_decay: null
  schedule: linear
  warmup_steps: null
  warmup_share: 0.06
  final_lr_share: 0.0
  cooldown_share: 0.0
  precision: fp32
  compile: auto
  mirrors: []
  log_steps: 50
  held_out_checks: 10
  held_out_tokens: 20000
  checkpoint_minutes: 5.0
  checkpoint_steps: null
  milestones: []
  track: null
