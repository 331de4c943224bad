# Continual pre-training of a RoBERTa, for use with --init (Yang et al., 2023)

corpus:
  held_out: 0.05

data:                     # one sentence per input
  max_length: 128
  overlong: split         # the paper truncates long sentences; here they are split

objective:
  kind: masked
  rate: 0.15
  policy: 80-10-10        # whichever policy the first stage had

train:
  steps: 300000
  batch_size: 256
  lr: 1.0e-4
  weight_decay: 0.01
  clip: 1.0
  schedule: linear
  warmup_steps: 6000
  warmup_share: 0.02      # the shorter of the two warm-ups applies
