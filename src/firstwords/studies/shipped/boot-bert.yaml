about: Latent bootstrapping against LTG-BERT (Samuel, 2023).

data:
  babylm_10M: babylm-2026-strict-small
  blimp: firstwords data get blimp
  supplement_filtered: firstwords data get supplement_filtered
  glue: firstwords data get glue_filtered
  msgs: firstwords data get msgs
  childes: ao-childes
  wikipedia: wikipedia-1
  gutenberg_children: children's books as plain text, from https://www.gutenberg.org

size: small
seeds: 3

values:
  text: babylm_10M
  budget: {}              # use the recipe's own budget
  suites: [blimp, supplement_filtered]
  pairs: null
  glue_task: glue
  msgs_task: msgs

factors:
  model: [ltg-bert, boot-bert]

stages:
  first: {train: $text, recipe: $model, set: $budget}
  grammar: {evaluate: $suites, limit: $pairs}
  glue: {finetune: $glue_task}
  msgs: {finetune: $msgs_task}

scales:
  laptop:                 # not in the paper: a small run with open data and without fine-tuning
    text: [childes, wikipedia, gutenberg_children]
    budget: {train.words: 2M}
    suites: [blimp]
    pairs: 100
    glue_task: null
    msgs_task: null
    size: laptop
    set: {model.layers: 4, tokenizer.vocab_size: 4096}
