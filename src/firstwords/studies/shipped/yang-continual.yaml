about: Continual pre-training on Wikipedia or a 3:1 mix (Yang et al., 2023, Table 4).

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
  bookcorpus: BookCorpus (Zhu et al., 2015), or other books as plain text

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
  books: bookcorpus
  srl_task: ontonotes
  qasrl_task: qasrl
  qamr_task: qamr
  tuning: {}

factors:
  start:
    wikipedia: {corpus: $first_text, max_words: $small}
    combined: {corpus: $first_text, max_words: $large}
    curriculum: {corpus: $three, max_words: $large}
  added:
    wikipedia: {corpus: $fresh_text}
    mixed: {corpus: [$fresh_text, $books], mix: "3:1"}

stages:
  first: {train: $start, set: $budget}
  second: {continue: $added, recipe: continual, set: $later}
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
    later: {train.words: 500k, train.batch_size: 64, train.lr: 5.0e-4}
    books: gutenberg_children

published:
  source: Yang et al. (2023), Table 4
  differs: their conversion of the tasks was not released, and the corpora are other samples.
  table:
    - [start, added, SRL, QA-SRL, QAMR]
    - [wikipedia, wikipedia, 78.18, 90.73, 79.98]
    - [wikipedia, mixed, 78.47, 90.73, 80.29]
    - [combined, wikipedia, 78.14, 90.63, 79.87]
    - [combined, mixed, 78.47, 90.60, 79.44]
    - [curriculum, wikipedia, 78.47, 90.68, 79.61]
    - [curriculum, mixed, 78.33, 90.75, 79.50]
