"""`firstwords.predict`: labels for new text, from a fine-tuned model."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from firstwords.core.console import say
from firstwords.core.errors import InputError
from firstwords.core.files import format_suffix
from firstwords.core.locations import StrPath
from firstwords.core.tables.read import is_table
from firstwords.evaluation.scoring.stimulus_files import warn_of_file_names
from firstwords.finetuning.data import describe_reading
from firstwords.finetuning.evaluation import FineTunedModel, report_counts
from firstwords.finetuning.readers.items import Item
from firstwords.finetuning.tasks.srl import Srl
from firstwords.results.scores import merge_columns
from firstwords.results.types import Predictions
from firstwords.training.device import choose_device

from .spec import Spec

# These say where the right answers are, or how to score against them.
_TEST_SETTINGS = (
    *("metric", "spans", "predicates"),
    *("label_column", "column", "word_column", "tag_column", "tag_names"),
)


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
        device: `cpu`, `cuda` or `mps`. Default: `cuda` if present, or else `cpu`.
        encoding: The encoding of the file.
        trust_remote_code: Allow Python code that came with the model to run.

    Returns:
        A list of rows: one for each item or, with tags and roles, for each word or argument.

    Examples:
        >>> (row,) = firstwords.predict("runs/reviews", "the dog sleeps here .")
        >>> sorted(row)
        ['item', 'label', 'probability', 'text']
    """
    stored = FineTunedModel.find(model, set, trust_remote_code)
    for name, value in stored.changes.items():
        if name in _TEST_SETTINGS and value != "predicted":
            raise InputError(f"task.{name} is for labelled files, as in `eval`. Leave it out.")
    if isinstance(stored.task, Srl):
        stored = replace(stored, task=replace(stored.task, predicates="predicted"))
    given = Path(items).expanduser() if isinstance(items, os.PathLike) else items
    if isinstance(given, Iterator):
        given = list(given)
    data = stored.task.read_unlabelled(given, encoding, stored.word_cutter())
    if given is None or isinstance(given, Path):
        if not (given and (is_table(given) or format_suffix(given) == ".conllu")):
            data = replace(data, layout="plain text: a text on each line")
        say(describe_reading(given or "standard input", data))
    elif isinstance(given, str | list | tuple):
        warn_of_file_names([given] if isinstance(given, str) else given, "labelled")
    return PredictSpec(stored, data.items, device).check_and_run()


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
        model = self.model.open(self.device)
        model.warn_of_unknown_tokens(self.items)
        predictions = model.predict(self.items, counts)
        report_counts("the input", counts)
        rows = Predictions()
        for number, (item, prediction) in enumerate(zip(self.items, predictions, strict=True), 1):
            for row in self.model.task.prediction_rows(item, prediction):
                rows.append(merge_columns({"item": number, **row}, item.columns))
        return rows
