# A 5-gram model with interpolated, modified Kneser-Ney smoothing. It is counted, not trained

corpus:
  bare_speech: true

tokenizer:                # the default recipe's, so that surprisals are of the same tokens
  vocab_size: 64000
  min_count: 4
  lowercase: false

data:
  unit: sentence

model:
  kind: ngram
  order: 5

objective:
  kind: causal

train:
  epochs: 1
  batch_tokens: 2500      # only how finely a budget or a milestone is met
  held_out_tokens: 8000
