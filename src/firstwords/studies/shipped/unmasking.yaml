about: Unmasking removal (90-10) against 80-10-10, and whether a difference lasts on fresh text.

data:
  childes: ao-childes
  wikipedia: wikipedia-1
  gutenberg_children: children's books as plain text, from https://www.gutenberg.org
  zorro: firstwords data get zorro
  qamr: firstwords data get qamr
  propbank_ewt: https://github.com/propbank/propbank-release, with the English Web Treebank's words

recipe: babyberta
seeds: 3

values:
  first_budget: {train.steps: 260000}
  fresh_text: gutenberg_children
  later_budget: {train.epochs: 10}
  grammar: zorro
  pairs: null
  qa_task: qamr
  srl_task: propbank_ewt
  qa_tuning: {}
  srl_tuning: {}

factors:
  corpus: [childes, wikipedia]
  continued: {"no": null, "yes": $fresh_text}
  policy: [80-10-10, 90-10]
exclude:
  - {corpus: childes, continued: "yes"}
compare: [policy]

stages:
  first: {train: $corpus, set: [$first_budget, {objective.policy: $policy}]}
  # Both conditions continue with 80-10-10 masking, as in Yang et al. (2023).
  second: {continue: $continued, set: [$later_budget, {objective.policy: 80-10-10}]}
  pll: {evaluate: $grammar, method: pll, limit: $pairs}
  holistic: {evaluate: $grammar, method: holistic, limit: $pairs}
  qa: {finetune: $qa_task, set: $qa_tuning}
  srl: {finetune: $srl_task, set: $srl_tuning}

scales:
  laptop:
    # With this budget RoBERTa stays at QAMR's trivial baseline, so it could not show an effect.
    recipe: laptop-encoder-v1
    size: small
    first_budget: {train.words: 4M}
    later_budget: {train.words: 2M}
    pairs: 200
    qa_tuning: {train.epochs: 2, train.lr: 6.0e-4}
    srl_tuning: {train.epochs: 2, train.lr: 6.0e-4}

published:
  source: Yang et al. (2023), Tables 3 and 5
  differs: they trained BabyBERTa in full, went on to 100M tokens, and took SRL from OntoNotes.
  table:
    - [corpus, continued, policy, QAMR, SRL]
    - [childes, "no", 80-10-10, 53.36, 72.44]
    - [childes, "no", 90-10, 54.03, 72.38]
    - [wikipedia, "no", 80-10-10, 68.7, 75.86]
    - [wikipedia, "no", 90-10, 77.43, 75.96]
    - [wikipedia, "yes", 80-10-10, 74.83, 77.95]
    - [wikipedia, "yes", 90-10, 79.88, 78.07]
