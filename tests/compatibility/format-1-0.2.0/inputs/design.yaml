about: Two learning rates, on the demo language.
seeds: 2
set: {"tokenizer.vocab_size": 320, "model.layers": 2, "model.width": 4, "model.heads": 2, "model.feed_forward": 16, "train.batch_tokens": 200, "train.precision": "fp32", "train.log_steps": 10, "train.held_out_checks": 2, "train.steps": 20}
factors:
  lr: [0.003, 0.03]
stages:
  pretrain: {train: inputs/corpus.txt, set: {train.lr: $lr}}
  grammar: {evaluate: inputs/pairs}
