seed: 0
init: null
corpus:
  split_sentences: true
  language: en
  held_out: 0.01
  encoding: utf-8
  column: null
  clean:
  - auto
  speakers:
  - adults
  min_age: null
  max_age: null
  by_age: false
  drop_duplicates: null
  mix: null
  max_words: null
  remove: null
  remove_if: null
  add: null
  add_if: null
  add_from: null
  control: false
  shards: 1
  shard: null
  seed: 0
tokenizer:
  source: null
  style: babyberta
  vocab_size: 320
  lowercase: true
  min_count: 2
  sentinels: 0
data:
  unit: sentence
  max_length: null
  length_schedule: []
  overlong: split
  min_words: 0
  cut_share: 0.0
  copies: 1
model:
  kind: sprint
  layers: 2
  width: 6
  heads: 2
  feed_forward: 16
  max_length: 128
  dropout: 0.0
  spelling: true
  token_shift: true
  value_residual: true
  gated: true
  tied: false
objective:
  kind: causal
  rivals: 500
  predict_end: true
  end_share: 0.125
distill:
  teachers: null
  temperature: 2.0
  alpha: 0.5
  reduction: token-mean
curriculum:
  order:
    kind: shuffled
  vocabulary:
    kind: none
  objective:
    kind: none
  treebank: null
train:
  steps: 200
  words: null
  epochs: null
  minutes: null
  earlier_plans: []
  batch_size: null
  batch_tokens: 200
  micro_batch_tokens: null
  optimizer: muon
  lr: 0.01
  betas:
  - 0.9
  - 0.98
  epsilon: 1.0e-10
  bias_correction: true
  momentum: 0.95
  weight_decay: 0.1
  final_weight_decay: null
  decay_embeddings: false
  clip: 1.0
  average_decay: null
  schedule: linear
  warmup_steps: null
  warmup_share: 0.02
  final_lr_share: 0.0
  cooldown_share: 0.0
  precision: fp32
  compile: auto
  mirrors: []
  log_steps: 10
  held_out_checks: 2
  held_out_tokens: 20000
  checkpoint_minutes: 5.0
  checkpoint_steps: null
  milestones: []
  track: null
