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
  unit: sentence
  passage_share: 0.25
  max_length: null
  length_schedule: []
  overlong: split
  min_words: 0
  cut_share: 0.0
  copies: 1
model:
  kind: ngram
  layers: 1
  width: 1
  heads: 1
  feed_forward: 1
  max_length: 512
  dropout: 0.0
  order: 3
  counts: []
objective:
  kind: causal
  rivals: null
  rivals_exponent: 0.5
  predict_end: true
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
  epochs: 1.0
  minutes: null
  earlier_plans: []
  batch_size: null
  batch_tokens: 2500
  micro_batch_tokens: null
  optimizer: adamw
  lr: 0.001
  betas:
  - 0.9
  - 0.999
  epsilon: 1.0e-08
  bias_correction: true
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
  warmup_steps: null
  warmup_share: null
  final_lr_share: 0.0
  cooldown_share: 0.0
  precision: auto
  compile: auto
  threads: null
  mirrors: []
  log_steps: 50
  held_out_checks: 10
  held_out_tokens: 8000
  checkpoint_minutes: 5.0
  checkpoint_steps: null
  milestones: []
  track: null
