about: The vocabulary, after continual pre-training (Yang et al., 2023, Table 11).

data:
  childes: ao-childes
  wikipedia: wikipedia-1-2-3
  newsela: graded news, by licence from https://newsela.com/data
  qamr: firstwords data get qamr
  qasrl: firstwords data get qasrl_bank
  qasrl_2015: QA-SRL (He et al., 2015), from https://dada.cs.washington.edu/qasrl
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
  qasrl_task: qasrl
  qamr_task: qamr
  tuning: {}

factors:
  start:
    wikipedia: {corpus: $first_text, max_words: $small}
    combined: {corpus: $first_text, max_words: $large}
    curriculum: {corpus: $three, max_words: $large}
  vocabulary: {babyberta: {}, roberta: {tokenizer.source: FacebookAI/roberta-base}}
compare: [vocabulary]

stages:
  first: {train: $start, set: [$budget, $vocabulary]}
  second: {continue: $fresh_text, recipe: continual, set: $later}
  qasrl: {finetune: $qasrl_task, set: $tuning}
  qamr: {finetune: $qamr_task, set: $tuning}

scales:
  laptop:                 # not in the paper: a small run with open data
    size: laptop
    qasrl_task: qasrl_2015
    tuning: {train.epochs: 2, train.lr: 6.0e-4}
    three: [childes, gutenberg_children, wikipedia]
    small: 1M
    large: 2M
    budget: {train.words: 2M}
    fresh_text: simple_wikipedia
    later: {train.words: 500k, train.batch_size: 64, train.lr: 5.0e-4}
    # A vocabulary trained on the corpus replaces RoBERTa's.
    vocabulary: {babyberta: {}, large: {tokenizer.vocab_size: 32768, tokenizer.lowercase: false}}

published:
  source: Yang et al. (2023), Table 11
  differs: their conversion of the tasks was not released, and the corpora are other samples.
  table:
    - [start, vocabulary, QA-SRL, QAMR]
    - [wikipedia, babyberta, 90.77, 80.03]
    - [wikipedia, roberta, 90.93, 80.38]
    - [combined, babyberta, 90.78, 79.76]
    - [combined, roberta, 90.94, 78.38]
    - [curriculum, babyberta, 90.72, 79.76]
    - [curriculum, roberta, 91.05, 76.91]
