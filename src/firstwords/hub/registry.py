"""The classes of transformers that have an equal backbone here."""

from collections.abc import Mapping
from typing import Any

from firstwords.models.backbone import Architecture

from .convert_architectures import (
    Gpt2Converter,
    LlamaConverter,
    OptConverter,
    PreNormRobertaConverter,
    RobertaConverter,
    T5Converter,
)
from .converter import Converter

EXPORT_FORMAT_VERSION = 1
MODEL_TYPE = "firstwords"
WEIGHT_PREFIX = "backbone."
CONVERTERS: dict[str, Converter] = {
    stock.model_type: stock
    for stock in (
        RobertaConverter(),
        PreNormRobertaConverter(),
        Gpt2Converter(),
        OptConverter(),
        LlamaConverter(),
        T5Converter(),
    )
}


def converter_for(architecture: Architecture) -> Converter | None:
    return next((stock for stock in CONVERTERS.values() if stock.fits(architecture)), None)


def fine_tuned_head(config: Mapping[str, Any]) -> str | None:
    """The ending of a fine-tuned model's Auto class, or else the kind of its task."""
    names = " ".join(config.get("architectures") or [])
    heads = ("SequenceClassification", "TokenClassification", "QuestionAnswering")
    own = config.get("firstwords", {}).get("task", {}).get("kind")
    return next((head for head in heads if head in names), own)
