about: CLIMB's curricula of data, vocabulary and objective (Diehl Martinez et al., 2023).

data:
  babylm_10M: babylm-2026-strict-small
  blimp: firstwords data get blimp
  supplement_filtered: firstwords data get supplement_filtered
  glue: firstwords data get glue_filtered
  msgs: firstwords data get msgs
  childes: ao-childes
  wikipedia: wikipedia-1
  gutenberg_children: children's books as plain text, from https://www.gutenberg.org
  ud_english_ewt: firstwords data get ud_english_ewt

recipe: climb
set: {curriculum.order: shuffled}
seeds: 3

values:
  text: babylm_10M
  budget: {}              # use the recipe's own budget
  suites: [blimp, supplement_filtered]
  pairs: null
  ranks: speech-first
  glue_task: glue
  msgs_task: msgs

factors:
  curriculum:
    none: {}
    by-source:
      {curriculum.order: source-difficulty, curriculum.order.pacing: log, curriculum.order.sources: $ranks}
    unigram-linear: {curriculum.order: unigram-perplexity, curriculum.order.pacing: linear}
    unigram-log: {curriculum.order: unigram-perplexity, curriculum.order.pacing: log}
    own-perplexity: {curriculum.order: own-perplexity, curriculum.order.pacing: log}
    token-id: {curriculum.vocabulary: token-id}
    word-class: {curriculum.vocabulary: word-class}
    id-and-class: {curriculum.vocabulary: both}
    sequential: {curriculum.objective: sequential}
    multitask: {curriculum.objective: multitask}

stages:
  first: {train: $text, set: [$budget, $curriculum]}
  grammar: {evaluate: $suites, limit: $pairs}
  glue: {finetune: $glue_task}
  msgs: {finetune: $msgs_task}

scales:
  laptop:                 # not in the paper: a small run with open data and without fine-tuning
    text: [childes, gutenberg_children, wikipedia]
    suites: [blimp]
    pairs: 100
    ranks: []             # keep the corpora in the order given
    glue_task: null
    msgs_task: null
    size: laptop
    budget: {corpus.max_words: 1M, train.words: 2M}
