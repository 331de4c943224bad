about: Continual pre-training up to 1B words (Yang et al., 2023, Table 6, Figures 1 and 2).

data:
  childes: ao-childes
  wikipedia: wikipedia-1-2-3
  newsela: graded news, by licence from https://newsela.com/data
  qamr: firstwords data get qamr
  qasrl: firstwords data get qasrl_bank
  qasrl_2015: QA-SRL (He et al., 2015), from https://dada.cs.washington.edu/qasrl
  ontonotes: OntoNotes 5.0 in CoNLL-2012's form, by licence from the LDC
  propbank_ewt: https://github.com/propbank/propbank-release, with the English Web Treebank's words
  wikipedia_more: 100M words of English Wikipedia that are not in `wikipedia`; 1B for the curve
  simple_wikipedia: Simple English Wikipedia as plain text, from https://dumps.wikimedia.org

recipe: babyberta
seeds: 3

values:
  first_text: wikipedia
  three: [childes, newsela, wikipedia]
  small: 16M
  large: 32M
  budget: {train.steps: 260000}
  # Text that the first stage has not seen: another part of Wikipedia.
  fresh_text: wikipedia_more
  later: {corpus.max_words: 1B}
  shard_count: 10         # of 100M words each
  srl_task: ontonotes
  qasrl_task: qasrl
  qamr_task: qamr
  tuning: {}

factors:
  start:
    combined: {corpus: $first_text, max_words: $large}
    curriculum: {corpus: $three, max_words: $large}
  shards_read: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10]
compare: [shards_read]

stages:
  first: {train: $start, set: $budget}
  more:
    continue: $fresh_text
    shards: $shard_count
    times: $shards_read
    recipe: continual
    set: $later
  srl: {finetune: $srl_task, set: $tuning}
  qasrl: {finetune: $qasrl_task, set: $tuning}
  qamr: {finetune: $qamr_task, set: $tuning}

scales:
  laptop:                 # not in the paper: a small run with open data
    size: laptop
    srl_task: propbank_ewt
    qasrl_task: qasrl_2015
    tuning: {train.epochs: 2, train.lr: 6.0e-4}
    three: [childes, wikipedia]
    small: 1M
    large: 2M
    budget: {train.words: 2M}
    fresh_text: simple_wikipedia
    later: {train.epochs: 1, train.batch_size: 64, train.lr: 5.0e-4}
    shard_count: 4
    shards_read: [0, 1, 2, 4]

published:
  source: Yang et al. (2023), Table 6
  differs: their conversion of the tasks was not released, and the corpora are other samples.
  table:
    - [model, SRL, QA-SRL, QAMR]
    - ["combined, 1B", 79.40, 91.29, 82.37]
    - [RoBERTa, 85.00, 93.11, 90.58]
