# BabyLlama: a Llama distilled from teachers (Timiryasov and Tastet, 2023)

tokenizer:                # a student uses its teachers' tokenizer instead
  style: baby-llama
  vocab_size: 16000
  lowercase: false

data:
  unit: block
  max_length: 128

model:
  kind: llama
  layers: 16
  width: 512
  heads: 8
  feed_forward: 1024
  max_length: 256
  dropout: 0.0

objective:
  kind: causal

distill:
  teachers: []            # give them with --teacher; train them with the sizes below
  temperature: 2.0
  alpha: 0.5              # the weight of the cross-entropy; the KL divergence gets the rest
  reduction: input-sum    # sum the KL divergence over each input, as published; or token-mean

train:
  epochs: 6
  batch_size: 32
  lr: 2.5e-4
  weight_decay: 0.1
  clip: 1.0
  schedule: cosine
  warmup_steps: 200
  warmup_share: 0.1       # the shorter of the two warm-ups applies

sizes:
  student: {}
  llama-teacher:
    distill: {teachers: null}
    model: {layers: 24, width: 1024, feed_forward: 3072}
    train: {epochs: 4, batch_size: 128, lr: 3.0e-4, weight_decay: 0.0}
    train.warmup_steps: 300
    train.warmup_share: 0.1
  gpt2-teacher:
    distill: {teachers: null}
    model: {kind: gpt2, layers: 24, width: 1536, heads: 16, feed_forward: 6144, dropout: 0.1}
    train: {epochs: 4, batch_size: 128, weight_decay: 0.0}
    train.warmup_steps: 300
    train.warmup_share: 0.1
  laptop:                 # this and the next are our choice, for minutes on a CPU
    tokenizer: {vocab_size: 8192}
    data: {unit: sentence}
    model: {layers: 3, width: 96, heads: 3, feed_forward: 256}
    distill: {reduction: token-mean}
    train: {epochs: 1, batch_tokens: 1000, lr: 3.0e-3}
  laptop-teacher:
    tokenizer: {vocab_size: 8192}
    data: {unit: sentence}
    model: {layers: 4, width: 128, heads: 4, feed_forward: 384}
    distill: {teachers: null}
    train: {epochs: 1, batch_tokens: 1000, lr: 3.0e-3}
