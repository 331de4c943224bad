"""`firstwords.predict`: labels for new text, from a fine-tuned model."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from firstwords.core.locations import StrPath
from firstwords.finetuning.evaluation import FineTunedModel, report_counts
from firstwords.finetuning.readers.items import Item
from firstwords.finetuning.tasks.srl import Srl
from firstwords.results.types import Predictions, merge_columns
from firstwords.training.device import choose_device

from .spec import Spec


def predict(
    model: StrPath,
    items: Any,
    *,
    set: Mapping[str, Any] | None = None,
    device: str | None = None,
    encoding: str = "utf-8",
    trust_remote_code: bool = False,
) -> Predictions:
    """Label new text with a fine-tuned model: answers, classes, tags or semantic roles.

    Args:
        model: A fine-tuned run, a Hugging Face folder or a Hub id.
        items: One text, several, a table as mappings or a data frame, a `Path` to a file, or
            None for standard input. For tags and roles, a text may also be a list of words.
        set: Changes to the model's task, such as `{"task.max_length": 256}`.
        device: `cpu`, `cuda` or `mps`. Default: the fastest one present.
        encoding: The encoding of the file.
        trust_remote_code: Allow Python code that came with the model to run.

    Returns:
        A list of rows: one for each item or, with tags and roles, for each word or argument.

    Example:
        >>> (row,) = firstwords.predict("runs/reviews", "the dog sleeps here .")
        >>> sorted(row)
        ['item', 'label', 'probability', 'text']
    """
    stored = FineTunedModel.find(model, set, trust_remote_code)
    if isinstance(stored.task, Srl):
        stored = replace(stored, task=replace(stored.task, predicates="predicted"))
    return PredictSpec(stored, stored.task.read_unlabelled(items, encoding), device).check_and_run()


@dataclass(frozen=True)
class PredictSpec(Spec[Predictions]):
    """A call of `predict`."""

    model: FineTunedModel
    items: Sequence[Item]
    device: str | None

    def check(self) -> None:
        choose_device(self.device)

    def run(self) -> Predictions:
        counts = Counter[str]()
        predictions = self.model.open(self.device).predict(self.items, counts)
        report_counts("the input", counts)
        rows = Predictions()
        for number, (item, prediction) in enumerate(zip(self.items, predictions, strict=True), 1):
            for row in self.model.task.prediction_rows(item, prediction):
                rows.append(merge_columns({"item": number, **row}, item.columns))
        return rows
