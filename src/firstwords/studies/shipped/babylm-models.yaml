about: OPT, RoBERTa, T5, LTG-BERT and ELC-BERT on 10M words (Charpentier and Samuel, 2023).

data:
  babylm_10M: babylm-2026-strict-small
  babylm_100M: babylm-2026-strict
  blimp: firstwords data get blimp
  supplement_filtered: firstwords data get supplement_filtered
  glue: firstwords data get glue_filtered
  msgs: firstwords data get msgs
  childes: ao-childes
  wikipedia: wikipedia-1
  gutenberg_children: children's books as plain text, from https://www.gutenberg.org

seeds: 3

values:
  text: babylm_10M
  budget: {}              # use the recipe's own budget
  suites: [blimp, supplement_filtered]
  pairs: null
  glue_task: glue
  msgs_task: msgs
  baseline_size: base
  ltg_size: small

factors:
  model:
    opt: {recipe: opt, size: $baseline_size}
    roberta: {recipe: roberta, size: $baseline_size}
    t5: {recipe: t5, size: $baseline_size}
    ltg-bert: {recipe: ltg-bert, size: $ltg_size}
    elc-bert: {recipe: elc-bert, size: $ltg_size}

stages:
  first: {train: $text, recipe: $model.recipe, size: $model.size, set: $budget}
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
    baseline_size: laptop
    ltg_size: laptop
  strict:                 # 100M words
    text: babylm_100M
    ltg_size: base

published:
  source: Charpentier and Samuel (2023), on 10M words
  differs: BabyLM 2023's pipeline filtered the items and averaged over 12 phenomena.
  table:
    - [model, BLiMP, Supplement, MSGS, GLUE]
    - [opt, 62.6, 54.7, -0.64, 68.3]
    - [roberta, 69.5, 47.5, -0.67, 72.2]
    - [t5, 58.8, 43.9, -0.68, 64.7]
    - [ltg-bert, 80.6, 69.8, -0.43, 74.5]
    - [elc-bert, 80.5, 67.9, -0.45, 75.3]
