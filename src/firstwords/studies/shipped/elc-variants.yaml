about: ELC-BERT's four variants on 100M words (Charpentier and Samuel, 2023).

data:
  babylm_100M: babylm-2026-strict
  blimp: firstwords data get blimp
  supplement_filtered: firstwords data get supplement_filtered
  glue: firstwords data get glue_filtered
  msgs: firstwords data get msgs
  childes: ao-childes
  wikipedia: wikipedia-1
  gutenberg_children: children's books as plain text, from https://www.gutenberg.org

recipe: elc-bert
seeds: 3

values:
  text: babylm_100M
  budget: {}              # use the recipe's own budget
  suites: [blimp, supplement_filtered]
  pairs: null
  glue_task: glue
  msgs_task: msgs

factors:
  variant: [base, zero, normalized, weighted-output]

stages:
  first: {train: $text, set: [$budget, {model.variant: $variant}]}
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

published:
  source: Charpentier and Samuel (2023)
  differs: BabyLM 2023's pipeline filtered the items and averaged over 12 phenomena.
  table:
    - [variant, BLiMP, Supplement, MSGS, GLUE]
    - [base, 85.3, 76.6, -0.26, 78.3]
    - [zero, 84.9, 78.5, -0.38, 79.4]
    - [normalized, 85.1, 76.0, -0.13, 78.2]
    - [weighted-output, 86.1, 76.0, -0.28, 78.2]
