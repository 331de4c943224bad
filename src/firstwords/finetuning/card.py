"""The model card of a fine-tuned model."""

from collections.abc import Mapping, Sequence
from typing import Any

import yaml

from firstwords.core.settings import dump
from firstwords.hub.card import public_name, score_table
from firstwords.results.types import TaskResult

from .recipe import FinetuneRecipe
from .tasks.registry import TASKS
from .tasks.tag import Tag

_PIPELINES = {
    "classify": "text-classification",
    "qa": "question-answering",
    "tag": "token-classification",
}
# The pipeline's own grouping reads neither a word's last piece nor any scheme but BIO.
_TAGGING = '''\
from transformers import pipeline

tagger = pipeline("token-classification", "path/to/this/folder", ignore_labels=[]{trust})


def tag(words):
    """Return each word's tag, which is that of its {which} piece."""
    text, end, tags = " ".join(words), -1, []
    pieces = [piece for piece in tagger(text) if text[piece["start"] : piece["end"]].strip()]
    for word in words:
        start, end = end + 1, end + 1 + len(word)
        tags.append([p["entity"] for p in pieces if start < p["end"] <= end][{index}])
    return tags
'''
_SPANS = 'tagger("Any raw text.", aggregation_strategy="simple", ignore_labels=["O"])'


def task_card(
    recipe: FinetuneRecipe, record: Mapping[str, Any], results: Sequence[TaskResult] = ()
) -> str:
    """Return the text of the card. It names no local paths, since cards get published."""
    kind, head, data = TASKS.name(recipe.task), recipe.task.head_type, record["data"]
    header = {
        "library_name": "transformers",
        "pipeline_tag": _PIPELINES.get(kind, "feature-extraction"),
    }
    auto = (
        f"`AutoModelFor{head}` opens it too. If this folder has `.py` files, that needs "
        "`trust_remote_code=True`."
        if head
        else "`AutoModel` opens its encoder. Its head needs firstwords."
    )
    shown = yaml.safe_dump({**dump(recipe), "model": public_name(recipe.model)}, sort_keys=False)
    sections = [
        f"---\n{yaml.safe_dump(header | {'tags': ['firstwords']})}---",
        f"# A model fine-tuned for `{kind}`",
        f"Fine-tuned with firstwords {record['versions']['firstwords']}, for research, on "
        f"{data['train_items']:,} items. The epoch was chosen on {data['dev_items']:,} others. "
        "The terms of its data, and of the model that it started from, may limit its use.",
        f"## Use\n\n```sh\nfirstwords predict path/to/this/folder items.csv\n```\n\n{auto}",
        *(_tagging(recipe.task, record.get("export", {})) if isinstance(recipe.task, Tag) else ()),
        *score_table(results),
        f"## Recipe\n\n````yaml\n{shown}````",
    ]
    return "\n\n".join(sections) + "\n"


def _tagging(task: Tag, export: Mapping[str, Any]) -> list[str]:
    """Return the paragraphs that show a tagger in transformers' `pipeline`."""
    if not export:  # a run of the first release
        return []
    which = task.piece_read(export["causal"])
    trust = ", trust_remote_code=True" if export["has_code"] else ""
    code = _TAGGING.format(trust=trust, which=which, index=0 if which == "first" else -1)
    paragraphs = [
        f"For a sentence of up to {export['max_length']:,} tokens, this gives the tags that were "
        "scored:",
        f"```python\n{code}```",
    ]
    types = {label[2:] for label in task.labels if label != "O"}
    is_bio = {*task.labels} == {"O", *(f"{mark}-{name}" for mark in "BI" for name in types)}
    if task.head == "tuned" and task.spans and is_bio:
        paragraphs += ["The pipeline also finds whole spans:", f"```python\n{_SPANS}\n```"]
    return paragraphs
