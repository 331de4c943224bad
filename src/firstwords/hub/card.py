"""Writes the model card, which is the README.md of an export."""

from collections.abc import Mapping, Sequence
from typing import Any

import yaml

from firstwords.models.language_model import LanguageModel
from firstwords.results.summary import summary_cells, warning_lines
from firstwords.results.types import TaskResult

from .registry import converter_for

_FOLDER = '"path/to/this/folder"'


def model_card(
    model: LanguageModel,
    recipe: Mapping[str, Any],
    record: Mapping[str, Any],
    results: Sequence[TaskResult],
) -> str:
    """Return the card as Markdown. `record` is the run's `run.json`.

    Cards get published, so they give the names of files and never their full paths.
    """
    corpus, totals = record["corpus"], record["totals"]
    recipe = _without_paths(recipe)
    files = ", ".join(_code(file) for file in corpus["files"][:10])
    if len(corpus["files"]) > 10:
        files += ", ..."
    length = f"{model.architecture.max_length:,} tokens"
    facts = {
        "Parameters": f"{model.parameters:,}",
        "Vocabulary": f"{model.vocabulary.size:,} tokens",
        "Longest input": length
        if model.architecture.has_length_limit
        else f"any; made for {length}",
        "Corpus": f"{corpus['words']:,} words in {files}",
        "Training": f"{totals['words_seen']:,} words seen"
        + (f" in {totals['steps']:,} steps" if model.architecture.has_hidden_states else ""),
        "Scoring methods": ", ".join(model.methods),
    }
    if recipe["init"]:
        facts["Continued from"] = _code(recipe["init"])
    if teachers := recipe["distill"]["teachers"]:
        facts["Distilled from"] = ", ".join(map(_code, teachers))
    if totals["held_out_loss"] is not None:
        facts["Held-out loss"] = f"{totals['held_out_loss']:.3f}"
    header = {"library_name": "transformers", "pipeline_tag": _task(model), "tags": ["firstwords"]}
    sections = [
        f"---\n{yaml.safe_dump(header)}---",
        f"# A small {_code(recipe['model']['kind'])} language model",
        f"Trained with firstwords {record['versions']['firstwords']}, for research. It has seen "
        "little text, knows few facts, and repeats the biases of its corpus. The corpus's terms "
        "may limit its use.",
        "| | |\n|---|---|\n" + "\n".join(f"| {name} | {fact} |" for name, fact in facts.items()),
        f"## Use\n\n```python\n{_usage(model)}\n```",
        *score_table(results),
        f"## Recipe\n\n```yaml\n{yaml.safe_dump(recipe, sort_keys=False)}```",
    ]
    return "\n\n".join(sections) + "\n"


def _without_paths(recipe: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of the recipe in which each path is cut down to its `public_name`."""
    public = {**recipe, "init": public_name(recipe["init"])}
    for part, key in [("tokenizer", "source"), ("corpus", "add_from"), ("curriculum", "treebank")]:
        public[part] = {**recipe[part], key: public_name(recipe[part][key])}
    public["corpus"]["exclude"] = list(map(public_name, recipe["corpus"].get("exclude", ())))
    if teachers := recipe["distill"]["teachers"]:
        public["distill"] = {**recipe["distill"], "teachers": list(map(public_name, teachers))}
    return public


def _task(model: LanguageModel) -> str:
    """Return the model's pipeline tag on the Hub."""
    if "causal" in model.methods:
        return "text-generation"
    return "fill-mask" if "pll" in model.methods else "feature-extraction"


def _usage(model: LanguageModel) -> str:
    """Return example code that runs the export with transformers alone."""
    trust = "" if converter_for(model.architecture) else ", trust_remote_code=True"
    if "enc-dec" in model.methods:
        return (
            "from transformers import AutoModelForSeq2SeqLM, AutoTokenizer\n\n"
            f"tokenizer = AutoTokenizer.from_pretrained({_FOLDER})\n"
            f"model = AutoModelForSeq2SeqLM.from_pretrained({_FOLDER}{trust})\n"
            'inputs = tokenizer("where is the <extra_id_0> ?", return_tensors="pt")\n'
            "print(tokenizer.decode(model.generate(**inputs, max_new_tokens=5)[0]))"
        )
    arguments = '"where is the"'
    if _task(model) == "fill-mask":
        arguments = repr(f"where is the {model.tokenizer.roles['mask_token']} ?")
    elif _task(model) == "text-generation":
        arguments += ", max_new_tokens=10"
    note = "\n# As a masked model, it predicts a mask from the place before it."
    return (
        "from transformers import pipeline\n\n"
        f'model = pipeline("{_task(model)}", {_FOLDER}{trust})\n'
        f"print(model({arguments}))" + (note if "mntp" in model.methods else "")
    )


def score_table(results: Sequence[TaskResult]) -> list[str]:
    """Return the card's "Scores" section as a list of one string, or of none without results."""
    head, *rows = summary_cells(results)
    lines = [head, ["---"] * len(head), *([_code(task), *rest] for task, *rest in rows)]
    table = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    return ["\n\n".join(["## Scores", table, *map(_code, warning_lines(results))])] if rows else []


def public_name(source: str | None) -> str | None:
    """Return the last two parts of a path. That hides private folders and keeps a Hub id whole."""
    return source and "/".join(source.replace("\\", "/").split("/")[-2:])


def _code(text: str) -> str:
    """Format text as inline Markdown code that is safe inside a table."""
    return "`" + " ".join(text.split()).replace("`", "'").replace("|", "\\|") + "`"
