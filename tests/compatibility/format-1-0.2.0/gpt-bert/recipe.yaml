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
  style: gpt-bert-v2
  vocab_size: 320
  lowercase: false
  case_variants: false
  min_count: 2
  sentinels: 0
data:
  unit: block
  passage_share: 0.25
  max_length: 128
  length_schedule:
  - - 0.6
    - 256
  - - 0.8
    - 512
  overlong: split
  min_words: 0
  cut_share: 0.0
  copies: 1
model:
  kind: gpt-bert
  layers: 2
  width: 6
  heads: 2
  feed_forward: 16
  max_length: 512
  dropout: 0.1
  buckets: 32
  bucket_reach: 512
  norm_epsilon: 1.0e-05
objective:
  kind: hybrid
  rivals: null
  rivals_exponent: 0.5
  rate: 0.3
  final_rate: 0.15
  policy: 80-10-10
  masking:
    kind: tiled-span
    longest: 3
  masked_share: 0.9375
  z_loss: 0.0001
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
  optimizer: lamb
  lr: 0.007
  betas:
  - 0.9
  - 0.98
  epsilon: 1.0e-08
  bias_correction: true
  momentum: 0.95
  weight_decay: 0.1
  final_weight_decay: null
  row_wise_lr_factor: null
  row_wise_weight_decay: 0.0
  regularize_repeats: false
  decay_embeddings: true
  clip: 2.0
  average_decay: 0.9
  schedule: cosine
  warmup_steps: null
  warmup_share: 0.016
  final_lr_share: 0.1
  cooldown_share: 0.016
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
