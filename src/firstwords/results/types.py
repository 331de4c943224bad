"""The result classes of the public functions."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from firstwords.core.display import html_table, text_table

from .result_table import ResultTable, as_tables
from .scores import with_labels
from .summary import mean_cells, source_cells, summary_html, summary_text, warning_lines

if TYPE_CHECKING:  # numpy would slow down `firstwords --help`
    from .stats.item_statistics import ItemStatistics


@dataclass(frozen=True, kw_only=True)
class TaskResult:
    """A model's result on one suite or labelled test set.

    Attributes:
        task: The name of the suite or test set.
        metric: What `score` measures, such as `accuracy`, `f1` or `spearman`.
        score: The overall score; over several seeds, their mean. Accuracy and F1 are percentages.
        interval: The 95% confidence interval from the sampling of items, if there is one.
        baseline: For a fine-tuned model, the score of a trivial answer.
        spread: The standard deviation of the score over seeds, if there are several.
        seed_scores: Each seed's score, if there are several.
        counts: For a fine-tuned model, how many items were truncated or left out, by reason.
        warnings: Reasons to treat the score with caution.
        items: The number of items that were scored.
        ties: The number of items whose best candidates had the same score.
        left_out: The number of items that did not count towards the score.
        limit: The most items taken from each subset, or None if all were.
        method: The scoring method, such as `causal` or `pll`, or else `fine-tuned`.
        reduction: `sum`, `mean` or `slor`: how token log-probabilities were combined. Empty for
            a fine-tuned model.
        temperature: The number by which the logits were divided.
        tuned_on_test: Whether a sweep chose the temperature on the test items themselves.
        word_boundary: Whether the probability of a space counted for the word before it.
        start_token: Whether the first word was conditioned on the start token.
        variant: Any option of the suite's own that changes the score, such as `spillover2`.
        subsets: The score on each subset, such as a BLiMP paradigm.
        phenomena: The accuracy on each group of subsets.
        breakdown: For each phenomenon and each subset of an accuracy suite, its `level`, `name`,
            `score`, `interval`, `items`, `ties` and `chance`. With regions, also the mean surprisal
            of each `region` in each `condition`.
        details: Further statistics, such as the accuracy of guessing (`chance`), a correlation's
            `p` or a regression's slopes.
        sweep: The score at each temperature, if `tuned_on_test`.
        rows: One mapping per item. `to_frame` gives them as a data frame.
        labels: With milestones or a study, the model's factors, `seed` and `words_seen`.
        model_fingerprint: A hash of the model's weights, settings and tokenizer. It is empty in a
            result that the first release stored, as is the next.
        items_fingerprint: A hash of the test: its texts, their right answers and their subsets.
        _item_statistics: What each item adds to the score. It is saved for `compare` to resample.
    """

    task: str
    metric: str
    score: float
    interval: tuple[float, float] | None = None
    baseline: float | None = None
    spread: float | None = None
    seed_scores: dict[str, float] = field(default_factory=dict, repr=False)
    counts: dict[str, int] = field(default_factory=dict, repr=False)
    warnings: list[str] = field(default_factory=list, repr=False)
    items: int
    ties: int = 0
    left_out: int = 0
    limit: int | None
    method: str
    reduction: str
    temperature: float = 1.0
    tuned_on_test: bool = False
    word_boundary: bool = field(default=False, repr=False)
    start_token: bool = field(default=True, repr=False)
    variant: str = field(default="", repr=False)
    subsets: dict[str, float] = field(repr=False)
    phenomena: dict[str, float] = field(default_factory=dict, repr=False)
    breakdown: list[dict[str, Any]] = field(default_factory=list, repr=False)
    details: dict[str, float] = field(default_factory=dict, repr=False)
    sweep: dict[str, float] = field(default_factory=dict, repr=False)
    rows: list[dict[str, Any]] = field(repr=False)
    labels: dict[str, Any] = field(default_factory=dict, repr=False)
    model_fingerprint: str = field(default="", repr=False)
    items_fingerprint: str = field(default="", repr=False)
    _item_statistics: "ItemStatistics | None" = field(default=None, repr=False, compare=False)

    def __post_init__(self) -> None:
        as_tables(self, "breakdown")

    def to_dict(self) -> dict[str, Any]:
        """Return the summary, which is each label and every field but `rows`, ready for JSON."""
        fields = {k: v for k, v in vars(self).items() if k not in ("rows", "_item_statistics")}
        return with_labels(self.labels, fields)

    def to_frame(self) -> Any:
        """Return a `pandas.DataFrame` with a row for each item."""
        return ResultTable(labelled_rows(self)).to_frame()

    def _flat_row(self) -> dict[str, Any]:
        low, high = self.interval or (None, None)
        named = {name: getattr(self, name) for name in ("task", "method", "metric", "score")}
        return with_labels(self.labels, {**named, "low": low, "high": high, "items": self.items})

    def _repr_html_(self) -> str:
        return summary_html([self])


class _RowsOnDemand:
    """`TaskResult.rows`, which a suite may give as a function that yields them.

    Rows take a kilobyte each, and are only written to a file unless a program asks for them.
    """

    def __get__(self, result: TaskResult | None, owner: type) -> Any:
        if result is None:
            return self
        if callable(rows := vars(result)["rows"]):
            self.__set__(result, rows())
        return vars(result)["rows"]

    def __set__(self, result: TaskResult, rows: Any) -> None:
        vars(result)["rows"] = rows if callable(rows) else ResultTable(rows)


TaskResult.rows = _RowsOnDemand()  # type: ignore[assignment]


def each_row(result: TaskResult) -> Iterable[dict[str, Any]]:
    """Go through a result's rows without keeping them."""
    rows = vars(result)["rows"]
    return rows() if callable(rows) else rows


def labelled_rows(result: TaskResult) -> Iterable[dict[str, Any]]:
    return (with_labels(result.labels, row) for row in each_row(result))


def with_fields(result: TaskResult, **changes: Any) -> TaskResult:
    """Do as `dataclasses.replace`, without making the rows."""
    return replace(result, **{"rows": vars(result)["rows"], **changes})


class _WithResults:
    """The base of the classes that have a list of `TaskResult` named `results`."""

    results: list[TaskResult]

    def __post_init__(self) -> None:
        as_tables(self, "results")

    def to_frame(self) -> Any:
        """Return a `pandas.DataFrame` with a row for each result."""
        return ResultTable(self.results).to_frame()

    def to_dict(self) -> dict[str, Any]:
        """Return the fields, ready for JSON. The results are summaries, without their rows."""
        fields = {k: str(v) if isinstance(v, Path) else v for k, v in vars(self).items()}
        return fields | {"results": [result.to_dict() for result in self.results]}


@dataclass(frozen=True, kw_only=True)
class Evaluation(_WithResults):
    """What `evaluate` returns.

    Attributes:
        results: A result for each suite. After a sweep, each is followed by the result at its best
            temperature. With milestones or a study, there are those for each model.
        means: For a study, the mean over seeds of each condition, checkpoint and task, with the
            ends `low` and `high` of its 95% interval over items and seeds.
    """

    results: list[TaskResult]
    means: list[dict[str, Any]] = field(default_factory=list, repr=False)

    def __post_init__(self) -> None:
        as_tables(self, "results", "means")

    def __str__(self) -> str:
        if not self.means:
            return summary_text(self.results)
        cells = mean_cells(self.means)
        return "\n".join([text_table(cells, len(cells[0]) - 3), *warning_lines(self.results)])

    def _repr_html_(self) -> str:
        return html_table(mean_cells(self.means)) if self.means else summary_html(self.results)


@dataclass(frozen=True, kw_only=True)
class Submission(_WithResults):
    """What `submit` returns.

    Attributes:
        file: The file to hand in to BabyLM.
        missing: Each part that the file lacks, with the reason.
        results: The results on the parts that it has.
    """

    file: Path
    missing: dict[str, str]
    results: list[TaskResult]

    def __str__(self) -> str:
        zero_shot = [result for result in self.results if result.baseline is None]
        fine_tuned = [result for result in self.results if result.baseline is not None]
        parts = [summary_text(results) for results in (zero_shot, fine_tuned) if results]
        if self.missing:
            parts.append(text_table([["missing", "why"], *map(list, self.missing.items())]))
        return "\n\n".join([*parts, f"Wrote {self.file}"])


@dataclass(frozen=True, kw_only=True)
class SourceFit:
    """How well a tokenizer and a model fit one source of their corpus.

    Attributes:
        name: The source's name.
        words: Its number of words.
        pieces_per_word: Its tokens for each word.
        pieces_per_character: The same for each character, which suits a script without spaces.
        bits_per_byte: The surprisal of a sample of its held-out sentences, each scored alone. It
            is None if there are none.
        held_out_bytes: The size of that sample.
        method: The scoring method. Only `causal` gives true probabilities.
    """

    name: str
    words: int
    pieces_per_word: float
    pieces_per_character: float
    bits_per_byte: float | None
    held_out_bytes: int
    method: str


@dataclass(frozen=True, kw_only=True)
class TrainResult(_WithResults):
    """What `train` returns.

    Attributes:
        run: The run's folder. The model is in its `model/`.
        steps: The number of optimizer steps.
        words_seen: The number of words trained on, counting repeats.
        tokens_seen: The number of tokens trained on, without padding.
        train_seconds: The time spent in training steps only.
        parameters: The number of the model's parameters.
        held_out_loss: The final loss on held-out text, in nats, or None if it was not measured.
        results: The results on the suites that were given as `eval`.
        sources: How the tokenizer and the model fit each of the corpus's largest sources.
    """

    run: Path
    steps: int
    words_seen: int
    tokens_seen: int
    train_seconds: float
    parameters: int
    held_out_loss: float | None
    results: list[TaskResult]
    sources: list[SourceFit] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"sources": list(map(vars, self.sources))}

    def __str__(self) -> str:
        facts = text_table(self._facts(), numbers_from=2)
        sources = [text_table(source_cells(self.sources), numbers_from=1)] if self.sources else []
        scores = [summary_text(self.results)] if self.results else []
        return "\n\n".join([facts, *sources, *scores])

    def _repr_html_(self) -> str:
        sources = html_table(source_cells(self.sources)) if self.sources else ""
        scores = summary_html(self.results) if self.results else ""
        return html_table(self._facts()) + sources + scores

    def _facts(self) -> list[list[str]]:
        facts = [
            ["model", str(self.run / "model")],
            ["parameters", f"{self.parameters:,}"],
            ["steps", f"{self.steps:,}"],
            ["words seen", f"{self.words_seen:,}"],
        ]
        if self.train_seconds:
            speed = self.tokens_seen / self.train_seconds
            facts.append(["training", f"{self.train_seconds:,.0f} s, {speed:,.0f} tokens/s"])
        if self.held_out_loss is not None:
            facts.append(["held-out loss", f"{self.held_out_loss:.3f}"])
        return facts


@dataclass(frozen=True, kw_only=True)
class FinetuneResult(_WithResults):
    """What `finetune` returns. The totals are summed over all tasks and seeds.

    Attributes:
        run: The output folder.
        models: The folder of the fine-tuned model for each task and seed.
        steps: The number of optimizer steps.
        words_seen: The number of words trained on, counting repeats.
        tokens_seen: The number of tokens trained on, without padding.
        train_seconds: The time spent in training steps only.
        results: The test results, averaged over seeds.
    """

    run: Path
    models: list[Path]
    steps: int
    words_seen: int
    tokens_seen: int
    train_seconds: float
    results: list[TaskResult]

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"models": list(map(str, self.models))}

    def __str__(self) -> str:
        where = f"models are in {self.run}" if self.models[1:] else f"model is {self.models[0]}"
        return f"{summary_text(self.results)}\n\nThe {where}"

    def _repr_html_(self) -> str:
        return summary_html(self.results)


class Predictions(ResultTable[dict[str, Any]]):
    """What `predict` returns: a list of rows.

    There is a row for each item, or for each word (tagging) or argument (semantic roles). Items are
    numbered from 1.
    """
