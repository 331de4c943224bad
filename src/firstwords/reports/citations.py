"""The work to cite for the methods and the data that a run or a study used."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pydantic import BaseModel

from firstwords.core.downloads.catalogue import DATA_SETS
from firstwords.core.files import read_json_as
from firstwords.core.runs import Run
from firstwords.core.version import __version__

from .page import Contents, ReportTable, Section
from .sections import Tasks
from .stored_run import recipe_values

_CLIMB = "CLIMB's curricula", "Diehl Martinez et al. (2023)"
_LTG = "LTG-BERT", "Samuel et al. (2023)"
# What to cite where a recipe's key has this value.
METHODS: dict[tuple[str, object], tuple[str, str]] = {
    ("model.kind", "bert"): ("BERT", "Devlin et al. (2019)"),
    ("model.kind", "roberta"): ("RoBERTa", "Liu et al. (2019)"),
    ("model.kind", "roberta-pre-norm"): ("RoBERTa", "Liu et al. (2019)"),
    ("model.kind", "xlm-roberta"): ("XLM-R", "Conneau et al. (2020)"),
    ("model.kind", "ltg-bert"): _LTG,
    ("model.kind", "elc-bert"): ("ELC-BERT", "Charpentier and Samuel (2023)"),
    ("model.kind", "gpt-bert"): ("GPT-BERT", "Charpentier and Samuel (2024)"),
    ("model.kind", "boot-bert"): ("BootBERT", "Samuel (2023)"),
    ("model.kind", "gpt2"): ("GPT-2", "Radford et al. (2019)"),
    ("model.kind", "opt"): ("OPT", "Zhang et al. (2022)"),
    ("model.kind", "llama"): ("Llama", "Touvron et al. (2023)"),
    ("model.kind", "t5"): ("T5", "Raffel et al. (2020)"),
    ("model.kind", "sprint"): ("ALiBi", "Press et al. (2022)"),
    ("model.kind", "lstm"): ("The LSTM baseline", "Gulordava et al. (2018)"),
    ("model.kind", "ngram"): ("Kneser-Ney", "Chen and Goodman (1998); Heafield et al. (2013)"),
    ("model.spelling", True): ("Vectors for parts of words", "Bojanowski et al. (2017)"),
    ("model.token_shift", True): ("Token shift", "Peng et al. (2023)"),
    ("model.value_residual", True): ("The value residual", "Zhou et al. (2024)"),
    ("model.gated", True): ("Gated attention", "Qiu et al. (2025)"),
    ("objective.kind", "hybrid"): ("GPT-BERT", "Charpentier and Samuel (2024)"),
    ("objective.policy", "90-10"): ("Unmasking removal", "Huebner et al. (2021)"),
    ("objective.masking.kind", "span"): _LTG,
    ("train.optimizer", "muon"): ("Muon", "Jordan et al. (2024)"),
    ("train.optimizer", "lamb"): ("LAMB", "You et al. (2020)"),
    ("curriculum.order.kind", "contextualizer"): ("Contextualizer", "Xiao et al. (2023)"),
    ("curriculum.order.kind", "source-difficulty"): _CLIMB,
    ("curriculum.order.kind", "unigram-perplexity"): _CLIMB,
    ("curriculum.order.kind", "own-perplexity"): _CLIMB,
    **{("curriculum.vocabulary.kind", kind): _CLIMB for kind in ("token-id", "word-class", "both")},
    **{("curriculum.objective.kind", k): _CLIMB for k in ("sequential", "multitask", "staged")},
    ("task.head", "tuned"): ("A BiLSTM over words and their spelling", "Lample et al. (2016)"),
    ("task.crf", "tree"): ("The latent-tree CRF", "Zhang et al. (2022)"),
}
# What to cite where a key has any value.
SETTINGS = {
    "objective.rivals": ("Sampled softmax", "Jean et al. (2015)"),
    "distill.teachers": ("Distillation", "Timiryasov and Tastet (2023)"),
}
SCORING = {
    "pll": ("Pseudo-log-likelihood", "Salazar et al. (2020)"),
    "pll-word-l2r": ("Pseudo-log-likelihood within words", "Kauf and Ivanova (2023)"),
    "holistic": ("Holistic scoring", "Huebner et al. (2021)"),
    "slor": ("SLOR", "Pauls and Klein (2012)"),
}
# Results whose names are not those of their data sets, or whose sets are drawn from another.
_SOURCES = {
    "qasrl": "qasrl_bank",
    "pos": "ud_english_ewt",
    "blimp_filtered": "blimp",
    "blimp_fast": "blimp",
}


class _Files(BaseModel):
    files: list[str] = []


class _Record(BaseModel):
    corpus: _Files = _Files()


def citations(runs: Sequence[Run], tasks: Tasks) -> Contents:
    rows = [("firstwords", f"The firstwords authors, version {__version__}")]
    for run in runs:
        rows += [*_methods(recipe_values(run)), *_corpora(run)]
    for summary in (scores.first for systems in tasks.values() for scores in systems.values()):
        rows += [
            SCORING[summary[key]] for key in ("method", "reduction") if summary[key] in SCORING
        ]
        names = (_SOURCES.get(summary["task"], ""), summary["task"])
        rows += [(name, DATA_SETS[name].credit) for name in names if name in DATA_SETS]
    note = "Data sets are recognised by their names. Add the makers of any others that you used."
    cells = [["for", "cite"], *map(list, dict.fromkeys(rows))]
    yield Section("What to cite", [note], [ReportTable("citations", cells)])


def _methods(recipe: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    yield from (cited for (key, value), cited in METHODS.items() if recipe.get(key) == value)
    yield from (cited for key, cited in SETTINGS.items() if recipe.get(key))


def _corpora(run: Run) -> Iterator[tuple[str, str]]:
    """Yield the named corpora whose files the run read. Several may have the same files."""
    read = set(read_json_as(run.folder / "run.json", _Record).corpus.files)
    for each in DATA_SETS.values():
        files = sorted({*each.files, *each.blobs})
        if each.kind == "corpora" and files and read.issuperset(files):
            yield files[0] + (f" and {len(files) - 1} more" if files[1:] else ""), each.credit
