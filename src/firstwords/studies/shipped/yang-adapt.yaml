about: Task-adaptive pre-training (Yang et al., 2023, Table 10).

data:
  childes: ao-childes
  wikipedia: wikipedia-1-2-3
  newsela: graded news, by licence from https://newsela.com/data
  qamr: firstwords data get qamr
  qasrl: firstwords data get qasrl_bank
  qasrl_2015: QA-SRL (He et al., 2015), from https://dada.cs.washington.edu/qasrl
  ontonotes: OntoNotes 5.0 in CoNLL-2012's form, by licence from the LDC
  propbank_ewt: https://github.com/propbank/propbank-release, with the English Web Treebank's words
  gutenberg_children: children's books as plain text, from https://www.gutenberg.org

recipe: babyberta
seeds: 3

values:
  first_text: wikipedia
  three: [childes, newsela, wikipedia]
  small: 16M
  large: 32M
  budget: {train.steps: 260000}
  srl_task: ontonotes
  qasrl_task: qasrl
  qamr_task: qamr
  tuning: {}

factors:
  start:
    wikipedia: {corpus: $first_text, max_words: $small}
    combined: {corpus: $first_text, max_words: $large}
    curriculum: {corpus: $three, max_words: $large}
  adapted_on: {none: null, qamr: $qamr_task, qasrl: $qasrl_task, srl: $srl_task}
compare: [adapted_on]

stages:
  first: {train: $start, set: $budget}
  adapted: {adapt: $adapted_on, recipe: continual, epochs: 10}   # the paper's number of epochs is unknown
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
    stages.adapted.epochs: 2
    stages.adapted.set: {train.batch_size: 64, train.lr: 5.0e-4}

published:
  source: Yang et al. (2023), Table 10
  differs: their conversion of the tasks was not released, and the corpora are other samples.
  table:
    - [start, adapted on, SRL, QA-SRL, QAMR]
    - [wikipedia, none, 76.01, 90.09, 77.43]
    - [wikipedia, qamr, 76.1, 90.03, 77.47]
    - [wikipedia, qasrl, 76.01, 89.92, 77.73]
    - [wikipedia, srl, 77.16, 90.07, 77.78]
    - [combined, none, 76.17, 89.9, 77.05]
    - [combined, qamr, 76.84, 90.17, 77.91]
    - [combined, qasrl, 76.43, 89.92, 77.74]
    - [combined, srl, 77.25, 90.03, 78.13]
    - [curriculum, none, 76.11, 89.75, 74.96]
    - [curriculum, qamr, 76.13, 89.88, 76.52]
    - [curriculum, qasrl, 75.97, 89.61, 75]
    - [curriculum, srl, 76.7, 89.94, 76.02]
