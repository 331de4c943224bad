about: Inputs that are filled afresh in each round, against fixed ones (Xiao et al., 2023).

data:
  babylm_10M: babylm-2026-strict-small
  blimp: firstwords data get blimp
  supplement_filtered: firstwords data get supplement_filtered
  glue: firstwords data get glue_filtered
  msgs: firstwords data get msgs
  childes: ao-childes
  wikipedia: wikipedia-1
  gutenberg_children: children's books as plain text, from https://www.gutenberg.org

recipe: roberta
seeds: 3

values:
  text: babylm_10M
  budget: {train.epochs: 40}
  suites: [blimp, supplement_filtered]
  pairs: null
  glue_task: glue
  msgs_task: msgs

factors:
  inputs: {fixed: false, repacked: true}

stages:
  first:
    train: $text
    set: [$budget, {curriculum.order.kind: contextualizer, curriculum.order.repack: $inputs}]
  grammar: {evaluate: $suites, limit: $pairs}
  glue: {finetune: $glue_task}
  msgs: {finetune: $msgs_task}

scales:
  laptop:                 # not in the paper: a small run with open data and without fine-tuning
    text: [childes, wikipedia, gutenberg_children]
    budget: {corpus.max_words: 500k, train.epochs: 5}   # the two differ from epoch 2 on
    suites: [blimp]
    pairs: 100
    glue_task: null
    msgs_task: null
    size: laptop
