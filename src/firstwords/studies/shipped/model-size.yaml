about: Size against grammar and the fit to reading times (Steuer et al., 2023).

data:
  babylm_100M: babylm-2026-strict
  blimp: firstwords data get blimp
  naturalstories: firstwords data get naturalstories
  childes: ao-childes
  wikipedia: wikipedia-1
  gutenberg_children: children's books as plain text, from https://www.gutenberg.org

recipe: opt
size: grid
seeds: 2

values:
  text: babylm_100M
  budget: {}              # use the recipe's own budget
  suites: [blimp]
  pairs: null
  times: naturalstories

factors:
  width:
    192: {model.width: 192, model.feed_forward: 768}
    384: {model.width: 384, model.feed_forward: 1536}
    768: {model.width: 768, model.feed_forward: 3072}
    1536: {model.width: 1536, model.feed_forward: 6144}
  layers: [1, 2, 4, 8, 16, 24]

stages:
  first: {train: $text, set: [$budget, $width, {model.layers: $layers}]}
  grammar: {evaluate: $suites, limit: $pairs}
  reading: {evaluate: $times}

scales:
  laptop:                 # not in the paper: a small run with open data
    size: laptop
    seeds: 3
    text: [childes, wikipedia, gutenberg_children]
    budget: {train.words: 2M, data.unit: passage, model.positions: alibi}
    pairs: 100
    width:
      64: {model.width: 64, model.feed_forward: 256}
      128: {model.width: 128, model.feed_forward: 512}
    layers: [1, 2, 4]

published:
  source: the result files of Steuer et al. (2023)
  differs: theirs are mixed models of single readers' times, and a mean over 12 phenomena.
  table:
    - [layers, width, BLiMP, gain in log-likelihood]
    - [1, 192, 69.2, 137.0]
    - [2, 192, 72.6, 241.2]
    - [4, 192, 74.2, 175.2]
    - [24, 192, 77.5, 4.7]
    - [2, 384, 74.3, 161.8]
    - [8, 384, 79.0, 41.9]
    - [8, 768, 80.1, 39.4]
    - [24, 768, 81.4, 43.8]
    - [24, 1536, 81.0, 41.1]
