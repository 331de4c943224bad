# The default: the most grammar in minutes on a CPU. Tuned, and may improve

tokenizer:
  vocab_size: 8192
  lowercase: true

model:
  kind: sprint
  layers: 4
  width: 128
  heads: 2
  feed_forward: 384
  max_length: 128

objective:
  kind: causal
  rivals: 700
  end_share: 0.125

train:
  batch_tokens: 4000
  micro_batch_tokens: 1500
  optimizer: muon
  lr: 8.0e-3
  betas: [0.9, 0.98]
  epsilon: 1.0e-10
  weight_decay: 0.1
  decay_embeddings: false
  schedule: linear
  warmup_share: 0.02
