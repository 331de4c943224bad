about: Starting corpus by vocabulary by masking policy (Yang et al., 2023, Tables 2 and 3).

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
    childes: {corpus: childes}
    wikipedia: {corpus: $first_text, max_words: $small}
    curriculum: {corpus: $three, max_words: $large}
    combined: {corpus: $first_text, max_words: $large}
  vocabulary: {babyberta: {}, roberta: {tokenizer.source: FacebookAI/roberta-base}}
  policy: [80-10-10, 90-10]
compare: [vocabulary, policy]

stages:
  first: {train: $start, set: [$budget, $vocabulary, {objective.policy: $policy}]}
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
    # A vocabulary trained on the corpus replaces RoBERTa's.
    vocabulary: {babyberta: {}, large: {tokenizer.vocab_size: 32768, tokenizer.lowercase: false}}

published:
  source: Yang et al. (2023), Tables 2 and 3
  differs: their conversion of the tasks was not released, and the corpora are other samples.
  table:
    - [start, vocabulary, policy, SRL, QA-SRL, QAMR]
    - [childes, babyberta, 80-10-10, 72.44, 86.72, 53.36]
    - [childes, babyberta, 90-10, 72.38, 87.57, 54.03]
    - [childes, roberta, 80-10-10, 70.03, 86.54, 53.57]
    - [childes, roberta, 90-10, 69.47, 87.19, 53.72]
    - [wikipedia, babyberta, 80-10-10, 75.86, 89.13, 68.7]
    - [wikipedia, babyberta, 90-10, 75.96, 90.09, 77.43]
    - [wikipedia, roberta, 80-10-10, 73.53, 89.52, 66.26]
    - [wikipedia, roberta, 90-10, 74.41, 89.94, 69.61]
    - [curriculum, babyberta, 90-10, 77.89, 90.13, 73.88]
    - [curriculum, roberta, 90-10, 73.38, 89.18, 66.61]
    - [combined, babyberta, 90-10, 76.17, 89.9, 77.05]
    - [combined, roberta, 90-10, 73.59, 89.36, 67.61]
