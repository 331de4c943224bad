about: A student of teachers, against the same model alone (Timiryasov and Tastet, 2023).

data:
  babylm_10M: babylm-2026-strict-small
  blimp: firstwords data get blimp
  supplement_filtered: firstwords data get supplement_filtered
  glue: firstwords data get glue_filtered
  msgs: firstwords data get msgs
  childes: ao-childes
  wikipedia: wikipedia-1
  gutenberg_children: children's books as plain text, from https://www.gutenberg.org

recipe: baby-llama
seeds: 3

values:
  text: babylm_10M
  budget: {}              # use the recipe's own budget
  suites: [blimp, supplement_filtered]
  pairs: null
  glue_task: glue
  msgs_task: msgs
  student_size: student
  llama_size: llama-teacher
  gpt2_teacher: {train: $text, size: gpt2-teacher, tokenizer: $llama}
  both: [$llama, $gpt2]

factors:
  teachers: {none: null, some: $both}

stages:
  llama: {train: $text, size: $llama_size, set: $budget}
  gpt2: $gpt2_teacher
  student: {train: $text, size: $student_size, set: [$budget, {distill.teachers: $teachers}]}
  grammar: {evaluate: $suites, limit: $pairs}
  glue: {finetune: $glue_task}
  msgs: {finetune: $msgs_task}

scales:
  laptop:                 # not in the paper: a small run with open data and without fine-tuning
    text: [childes, wikipedia, gutenberg_children]
    budget: {train.words: 2M}
    suites: [blimp]
    pairs: 100
    glue_task: null
    msgs_task: null
    student_size: laptop
    llama_size: laptop-teacher
    gpt2_teacher: null
    both: [$llama]
