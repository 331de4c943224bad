about: Is a filler's need for a gap learned without ever hearing an embedded wh-question?

# The design was fixed before any run. The hypothesis: if the dependency is learned from main-clause
# questions and relative clauses too, the interaction stays positive in `removed`. The one planned
# test is `removed` minus `control` on `licensing`, at the end of training.

data:
  childes: ao-childes
  syntaxgym/json/fgd_object.json: firstwords data get syntaxgym

recipe: laptop
size: small
seeds: 3

values:
  text: childes
  budget: {train.words: 6M}
  along_the_way: [100k, 250k, 500k, 1M, 2M, 4M]
  # "I know what | that our uncle grabbed the food | __ in front of the guests"
  stimuli: syntaxgym/json/fgd_object.json
  # A verb that embeds questions, perhaps its object, and then a wh-word.
  embedded_question: >-
    (?i)\b(kn[eo]w\w*|see\w*|saw|look\w*( at)?|watch\w*|wonder\w*|tell\w*|told|show\w*|ask\w*|guess\w*|remember\w*|forg[eo]t\w*|hear\w*|understand\w*|understood|say\w*|said|think\w*|decid\w*|(find|found|figur\w*) out|sure|idea)( (me|us|you|him|her|them))? (what|who|whom|whose|which|where|when|why|how)\b

factors:
  corpus: {control: true, removed: false}   # the control loses as many words, at random

stages:
  reared:
    train: $text
    remove: $embedded_question
    control: $corpus
    milestones: $along_the_way
    set: $budget
  filler_gap:
    evaluate: $stimuli
    milestones: true
    contrast:
      # After "what", an object is more surprising and a gap less so (Wilcox et al., 2018).
      licensing: >-
        [(np2;%what_nogap%) - (np2;%that_nogap%)] - [(prep;%what_gap%) - (prep;%that_gap%)]
