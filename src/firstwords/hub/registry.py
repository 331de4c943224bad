"""The classes of transformers that have an equal backbone here."""

from collections.abc import Mapping
from typing import Any

from firstwords.models.backbone import Architecture

from .convert_gpt import StockGpt2, StockOpt
from .convert_llama import StockLlama
from .convert_roberta import StockPreNormRoberta, StockRoberta
from .convert_t5 import StockT5
from .converter import StockClass

EXPORT_FORMAT_VERSION = 1
STOCK_CLASSES: dict[str, StockClass] = {
    stock.model_type: stock
    for stock in (
        StockRoberta(),
        StockPreNormRoberta(),
        StockGpt2(),
        StockOpt(),
        StockLlama(),
        StockT5(),
    )
}


def stock_class_for(architecture: Architecture) -> StockClass | None:
    return next((stock for stock in STOCK_CLASSES.values() if stock.fits(architecture)), None)


def fine_tuned_head(config: Mapping[str, Any]) -> str | None:
    """The ending of a fine-tuned model's Auto class, or else the kind of its task."""
    names = " ".join(config.get("architectures") or [])
    heads = ("SequenceClassification", "TokenClassification", "QuestionAnswering")
    own = config.get("firstwords", {}).get("task", {}).get("kind")
    return next((head for head in heads if head in names), own)
