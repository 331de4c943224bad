seed: 0
init: null
extend_vocabulary: null
corpus:
  split_sentences: true
  language: en
  held_out: 0.01
  reading_version: 2
  encoding: utf-8
  column: null
  clean:
  - auto
  bare_speech: true
  speakers:
  - adults
  min_age: null
  max_age: null
  by_age: false
  exclude: []
  count: words
  drop_duplicates: null
  mix: null
  max_words: null
  remove: null
  remove_if: null
  add: null
  add_if: null
  add_from: null
  control: false
  rewrite: null
  shards: 1
  shard: null
  seed: 0
tokenizer:
  source: null
  style: babyberta
  vocab_size: 320
  lowercase: false
  case_variants: false
  min_count: 4
  sentinels: 0
data:
  unit: mixed
  passage_share: 0.2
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
  tied: true
  stems: true
  window: 48
  slopes:
  - 0.25
  - 0.0078125
objective:
  kind: causal
  rivals: 1000
  rivals_exponent: 0.75
  predict_end: false
  end_share: 1.0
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
  steps: null
  words: null
  epochs: 3
  minutes: null
  earlier_plans: []
  batch_size: null
  batch_tokens: 200
  micro_batch_tokens: null
  optimizer: muon
  lr: 0.01
  betas:
  - 0.9
  - 0.998
  epsilon: 1.0e-10
  bias_correction: true
  momentum: 0.8
  weight_decay: 0.1
  final_weight_decay: null
  row_wise_lr_factor: 0.5
  row_wise_weight_decay: 0.56
  regularize_repeats: false
  decay_embeddings: false
  clip: null
  average_decay: null
  schedule: linear
  warmup_steps: null
  warmup_share: 0.02
  final_lr_share: 0.0
  cooldown_share: 0.0
  precision: fp32
  compile: auto
  threads: null
  mirrors: []
  log_steps: 10
  held_out_checks: 2
  held_out_tokens: 8000
  checkpoint_minutes: 5.0
  checkpoint_steps: null
  milestones: []
  track: null
