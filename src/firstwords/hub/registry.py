"""Says how a model is stored: as a class of transformers, or with remote code of our own."""

from collections.abc import Mapping
from typing import Any

from firstwords.models.backbone import Architecture
from firstwords.models.gpt import GptShape

from .convert_architectures import CONVERTERS
from .converter import Converter

EXPORT_FORMAT_VERSION = 1
MODEL_TYPE, WEIGHT_PREFIX = "firstwords", "backbone."  # of the exports with remote code
UNIGRAM_COUNTS = "unigram_counts.json"
TASK_HEADS = ("SequenceClassification", "TokenClassification", "QuestionAnswering")


def converter_for(architecture: Architecture) -> Converter | None:
    """Return the converter to the class of transformers that equals `architecture`, if any."""
    if isinstance(architecture, GptShape) and architecture.positions != "learned":
        return None
    return next((c for c in CONVERTERS.values() if c.architecture is type(architecture)), None)


def is_published_layout(config: Mapping[str, Any]) -> bool:
    """Say whether config.json is in the form that LTG-, ELC- and GPT-BERT's authors use."""
    return "position_bucket_size" in config


def fine_tuned_head(config: Mapping[str, Any]) -> str | None:
    """Return a fine-tuned model's entry in `TASK_HEADS` or else its kind of task.

    A language model gives None.
    """
    names = " ".join(config.get("architectures") or [])
    task_kind = config.get("firstwords", {}).get("task", {}).get("kind")
    return next((head for head in TASK_HEADS if head in names), task_kind)
