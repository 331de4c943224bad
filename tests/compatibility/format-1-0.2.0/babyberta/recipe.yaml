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
  bare_speech: false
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
  lowercase: true
  case_variants: false
  min_count: 2
  sentinels: 0
data:
  unit: sentence
  passage_share: 0.25
  max_length: null
  length_schedule: []
  overlong: drop
  min_words: 3
  cut_share: 0.0
  copies: 10
model:
  kind: roberta
  layers: 2
  width: 6
  heads: 2
  feed_forward: 16
  max_length: 128
  dropout: 0.1
  token_types: 2
  norm_epsilon: 1.0e-05
objective:
  kind: masked
  rivals: null
  rivals_exponent: 0.5
  rate: 0.15
  final_rate: null
  policy: 90-10
  masking:
    kind: token
    at_least_one: true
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
  steps: 60
  words: null
  epochs: null
  minutes: null
  earlier_plans: []
  batch_size: null
  batch_tokens: 200
  micro_batch_tokens: null
  optimizer: adamw
  lr: 0.01
  betas:
  - 0.9
  - 0.999
  epsilon: 1.0e-06
  bias_correction: false
  momentum: 0.95
  weight_decay: 0.0
  final_weight_decay: null
  row_wise_lr_factor: null
  row_wise_weight_decay: 0.0
  regularize_repeats: false
  decay_embeddings: true
  clip: 1.0
  average_decay: null
  schedule: linear
  warmup_steps: 24000
  warmup_share: 0.0924
  final_lr_share: 0.0
  cooldown_share: 0.0
  precision: fp32
  compile: auto
  threads: null
  mirrors: []
  log_steps: 10
  held_out_checks: 2
  held_out_tokens: 20000
  checkpoint_minutes: 5.0
  checkpoint_steps: null
  milestones: []
  track: null
