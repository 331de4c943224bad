about: The masking policy at the start and afterwards (Yang et al., 2023, Table 5).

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
  gutenberg_children: children's books as plain text, from https://www.gutenberg.org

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
  later: {corpus.max_words: 100M}
  srl_task: ontonotes
  qasrl_task: qasrl
  qamr_task: qamr
  tuning: {}

factors:
  start:
    childes: {corpus: childes}
    wikipedia: {corpus: $first_text, max_words: $small}
    curriculum: {corpus: $three, max_words: $large}
  first_policy: [80-10-10, 90-10]
  later_policy: [80-10-10, 90-10]
exclude:
  - {first_policy: 80-10-10, later_policy: 90-10}
compare: [first_policy, later_policy]

stages:
  first: {train: $start, set: [$budget, {objective.policy: $first_policy}]}
  second:
    continue: $fresh_text
    recipe: continual
    set: [$later, {objective.policy: $later_policy}]
  srl: {finetune: $srl_task, set: $tuning}
  qasrl: {finetune: $qasrl_task, set: $tuning}
  qamr: {finetune: $qamr_task, set: $tuning}

scales:
  laptop:                 # not in the paper: a small run with open data
    size: laptop
    srl_task: propbank_ewt
    qasrl_task: qasrl_2015
    tuning: {train.epochs: 2, train.lr: 6.0e-4}
    three: [childes, gutenberg_children, wikipedia]
    small: 1M
    large: 2M
    budget: {train.words: 2M}
    fresh_text: simple_wikipedia
    later: {train.words: 500k, train.batch_size: 64, train.lr: 5.0e-4}

published:
  source: Yang et al. (2023), Table 5
  differs: their conversion of the tasks was not released, and the corpora are other samples.
  table:
    - [start, first policy, later policy, SRL, QA-SRL, QAMR]
    - [childes, 80-10-10, 80-10-10, 78.04, 90.48, 77.60]
    - [childes, 90-10, 80-10-10, 78.08, 90.43, 77.88]
    - [childes, 90-10, 90-10, 78.19, 90.56, 78.60]
    - [wikipedia, 80-10-10, 80-10-10, 77.95, 90.40, 74.83]
    - [wikipedia, 90-10, 80-10-10, 78.07, 90.78, 79.88]
    - [wikipedia, 90-10, 90-10, 78.08, 90.93, 80.43]
    - [curriculum, 80-10-10, 80-10-10, 77.93, 90.64, 79.57]
    - [curriculum, 90-10, 80-10-10, 78.22, 90.67, 79.6]
    - [curriculum, 90-10, 90-10, 78.27, 90.77, 79.68]
