about: Inputs that are filled afresh in each round, against fixed ones (Xiao et al., 2023).

data:
  babylm_10M: BabyLM's strict-small corpus, from https://babylm.github.io
  blimp: firstwords data get blimp
  supplement_filtered: BabyLM's evaluation data, from https://osf.io/ryjfm
  glue: BabyLM's evaluation data, from https://osf.io/ryjfm
  msgs: https://github.com/nyu-mll/msgs
  childes: English child-directed speech, from https://childes.talkbank.org or, as AO-CHILDES, https://github.com/phueb/BabyBERTa
  wikipedia: English Wikipedia as plain text, from https://dumps.wikimedia.org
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
