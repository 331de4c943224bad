"""The model card of a fine-tuned model."""

from collections.abc import Mapping, Sequence
from typing import Any

import yaml

from firstwords.core.settings import dump
from firstwords.hub.card import public_name, score_table
from firstwords.results.types import TaskResult

from .recipe import FinetuneRecipe
from .tasks.registry import TASKS

_PIPELINES = {
    "classify": "text-classification",
    "qa": "question-answering",
    "tag": "token-classification",
}


def task_card(
    recipe: FinetuneRecipe, record: Mapping[str, Any], results: Sequence[TaskResult] = ()
) -> str:
    """Return the text of the card. It names no local paths, since cards get published."""
    kind, head, data = TASKS.name(recipe.task), recipe.task.head, record["data"]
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
        *score_table(results),
        f"## Recipe\n\n````yaml\n{shown}````",
    ]
    return "\n\n".join(sections) + "\n"
