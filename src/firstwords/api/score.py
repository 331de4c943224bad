"""`firstwords.score`: log-probabilities of sentences, and surprisals of their parts."""

import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, overload

from firstwords.core.console import say
from firstwords.core.display import counted
from firstwords.core.errors import InputError, suggestion
from firstwords.core.locations import StrPath
from firstwords.core.settings import PositiveCount, comma_separated, validate
from firstwords.evaluation.checkpoints import Checkpoint, find_checkpoints
from firstwords.evaluation.run import Model, open_scorer
from firstwords.evaluation.scoring.measures import Measures
from firstwords.evaluation.scoring.regions import KNOWN_COLUMNS, RegionedSentence, read_regions
from firstwords.evaluation.scoring.scorer import ScoredText, Scorer
from firstwords.evaluation.scoring.settings import Scoring
from firstwords.evaluation.scoring.stimulus import (
    Stimulus,
    continuation,
    rewritten_together,
    written_offsets,
)
from firstwords.evaluation.scoring.stimulus_files import (
    StimulusRow,
    Texts,
    read_stimuli,
    read_stimulus_table,
)
from firstwords.evaluation.scoring.syntaxgym import is_syntaxgym, read_syntaxgym
from firstwords.evaluation.scoring.unigrams import Unigrams
from firstwords.results.result_table import ResultTable
from firstwords.results.scores import (
    RegionScore,
    SentenceScore,
    TokenScore,
    WordScore,
    merge_columns,
)
from firstwords.text.rewriting import Rewrite, Rewriter

from .spec import Spec

Score = SentenceScore | RegionScore | WordScore | TokenScore
LEVELS = ("sentence", "region", "word", "token")
NATS_IN = {"nats": 1.0, "bits": math.log(2)}


@overload
def score(
    model: Model, texts: Texts | None, *, by: Literal["sentence"] = ..., **options: Any
) -> ResultTable[SentenceScore]: ...
@overload
def score(
    model: Model, texts: Texts | None, *, by: Literal["region"], **options: Any
) -> ResultTable[RegionScore]: ...
@overload
def score(
    model: Model, texts: Texts | None, *, by: Literal["word"], **options: Any
) -> ResultTable[WordScore]: ...
@overload
def score(
    model: Model, texts: Texts | None, *, by: Literal["token"], **options: Any
) -> ResultTable[TokenScore]: ...
def score(  # type: ignore[misc]  # the overloads do not repeat the options
    model: Model,
    texts: Texts | None,
    *,
    by: str = "sentence",
    method: str | None = None,
    reduction: str | None = None,
    unit: str = "nats",
    temperature: float = 1.0,
    word_boundary: bool = False,
    start_token: bool = True,
    prefix: str | None = None,
    column: str | None = None,
    prefix_column: str | None = None,
    regions: str | Sequence[str] | None = None,
    measures: str | Sequence[str] | None = None,
    top: int | None = None,
    unigrams: StrPath | None = None,
    rewrite: Rewrite | None = None,
    seed: int = 0,
    milestones: bool = False,
    device: str | None = None,
    encoding: str = "utf-8",
    trust_remote_code: bool = False,
) -> Sequence[Score]:
    """Compute the log-probability of each text, or the surprisal of each region, word or token.

    Args:
        model: A run, a Hugging Face folder, a Hub id, a model from `load`, or a study, which
            stands for the model of each of its conditions and seeds.
        texts: One text, several, a table as mappings or a data frame, a `Path` to a file, or None
            for standard input. A table's other columns are passed through to the result.
        by: `sentence`, `region`, `word` or `token`: what each row of the result is about.
        method: `causal`, `pll` (pseudo-log-likelihood), `pll-word-l2r`, `mntp`, `enc-dec` or
            `holistic`. Default: the one that the model was trained for.
        reduction: `sum` or `mean`, over a sentence's tokens, or `slor`.
        unit: `nats` or `bits`.
        temperature: The number by which the logits are divided.
        word_boundary: Count the probability of a space for the word before it (causal models).
        start_token: Condition the first word on the start token (causal models).
        prefix: A context that comes before every text, and is not scored.
        column: The table's column to score. Default: `text` or `sentence`.
        prefix_column: The table's column with each text's context. Default: `prefix`.
        regions: The table's columns that are regions, in order. Default: those after `item` and
            `condition`.
        measures: `entropy`, `rank` or both, of the prediction at each row's first token.
        top: Also give so many of that prediction's most probable tokens.
        unigrams: For SLOR, the corpus in which tokens are counted. Default: the model's own.
        rewrite: First `reverse` or `shuffle` each sentence's words, or pass it through a function,
            which may be named as `"module:function"`.
        seed: The seed of that shuffling.
        milestones: Score with each of the milestones that a run saved, and with its final model.
        device: `cpu`, `cuda` or `mps`. Default: `cuda` if present, or else `cpu`.
        encoding: The encoding of the file.
        trust_remote_code: Allow Python code that came with the model to run.

    Returns:
        A list of `SentenceScore`, `RegionScore`, `WordScore` or `TokenScore`, by model and then in
        the order of the texts. Its `to_frame()` gives a data frame.

    Examples:
        >>> rows = firstwords.score("runs/a", "the dog sleeps", by="word", unit="bits")
        >>> [(row.word, row.surprisal > 0) for row in rows]
        [('the', True), ('dog', True), ('sleeps', True)]
    """
    scoring = Scoring(
        method=method,
        reduction=reduction,
        temperature=temperature,
        word_boundary=word_boundary,
        start_token=start_token,
    )
    if not isinstance(prefix, str | None):
        raise InputError(f"The prefix is {prefix!r}, which is not a text. Give a string.")
    items: Sequence[StimulusRow | RegionedSentence]
    if by == "region":
        if column or rewrite:
            flag = "--column" if column else "--rewrite"
            raise InputError(f"{flag} is for whole sentences, and not for --by region.")
        items = _read_regions(texts, comma_separated(regions), prefix, prefix_column, encoding)
    elif regions:
        raise InputError("--regions is for --by region. Add that, or leave it out.")
    else:
        rows = read_stimuli(texts, column, prefix_column, encoding)
        items = _as_scored(rows, prefix, Rewriter.of(rewrite, seed))
    spec = ScoreSpec(
        model=model,
        items=items,
        by=by,
        unit=unit,
        scoring=scoring,
        measures=Measures(
            comma_separated(measures), validate(PositiveCount | None, top, "--top") or 0
        ),
        unigrams=Unigrams(str(unigrams) if unigrams else None),
        milestones=milestones,
        device=device,
        trust_remote_code=trust_remote_code,
    )
    return spec.check_and_run()


def _read_regions(
    texts: Texts | None,
    named: Sequence[str],
    prefix: str | None,
    prefix_column: str | None,
    encoding: str,
) -> list[RegionedSentence]:
    file = Path(texts).expanduser() if isinstance(texts, os.PathLike) else None
    if file and is_syntaxgym(file, encoding):
        if named or prefix_column:
            raise InputError(f"{file} has no columns. Leave out --regions and --prefix-column.")
        sentences = read_syntaxgym(file, encoding).sentences(file, prefix or "")
        source, how = str(file), "SyntaxGym's regions"
    else:
        table = read_stimulus_table(texts, [*KNOWN_COLUMNS, *named], encoding)
        sentences, layout = read_regions(table, named, prefix or "", prefix_column)
        source, how = table.name if file else "the table", f"regions, with {layout}"
    say(f"Read {source} as {how}; {counted(len(sentences), 'sentence')}.")
    return sentences


def _as_scored(
    rows: Sequence[StimulusRow], prefix: str | None, rewrite: Rewriter | None
) -> list[StimulusRow]:
    """Join each text to its prefix, or rewrite it and keep what it was as `original`."""
    if prefix and any(stimulus.prefix for stimulus, _ in rows):
        raise InputError("The table has prefixes of its own. Leave out --prefix.")
    rows = [(continuation(s.text, prefix or s.prefix, s.place), columns) for s, columns in rows]
    if not rewrite:
        return rows
    return [
        (rewritten_together([each], rewrite)[0], merge_columns({"original": each.text}, columns))
        for each, columns in rows
    ]


@dataclass(frozen=True, kw_only=True)
class ScoreSpec(Spec[ResultTable[Score]]):
    """A call of `score`."""

    model: Model
    items: Sequence[StimulusRow | RegionedSentence]
    by: str
    unit: str
    scoring: Scoring
    measures: Measures
    unigrams: Unigrams
    milestones: bool
    device: str | None
    trust_remote_code: bool

    def check(self) -> None:
        if self.by not in LEVELS:
            raise InputError(f"--by is {self.by}. {suggestion(self.by, LEVELS)}")
        if self.unit not in NATS_IN:
            raise InputError(f"--unit is {self.unit}. {suggestion(self.unit, NATS_IN)}")
        if self.by != "sentence" and (reduction := self.scoring.reduction) not in (None, "sum"):
            raise InputError(
                f"--reduction {reduction} does not work with --by {self.by}. Leave one out."
            )
        if self.by == "sentence" and self.measures.width:
            flag = "--measures" if self.measures.names else "--top"
            raise InputError(f"{flag} is about single tokens. Add --by token, word or region.")
        self.unigrams.check(self.scoring.reduction)

    def run(self) -> ResultTable[Score]:
        runs = find_checkpoints(self.model, self.milestones)
        checkpoints = [each for run in runs for each in run.checkpoints]
        rows = ResultTable[Score]()
        for number, checkpoint in enumerate(checkpoints or [Checkpoint(self.model, {})], 1):
            label = f"Scoring model {number} of {len(checkpoints)}" if checkpoints else "Scoring"
            rows += self._rows(checkpoint, label)
        return rows

    def _rows(self, checkpoint: Checkpoint, label: str) -> Iterator[Score]:
        options: dict[str, Any] = {"measures": self.measures, "unigrams": self.unigrams}
        how = self.scoring, self.device, self.trust_remote_code
        scorer = open_scorer(checkpoint.model, *how, **options)
        if self.by != "sentence":
            scorer.require_surprisals()
        stimuli = [i.stimulus if isinstance(i, RegionedSentence) else i[0] for i in self.items]
        scorer.check(stimuli)
        rows = _RowMaker(scorer, NATS_IN[self.unit], checkpoint.labels)
        texts = zip(self.items, scorer.score_with_progress(stimuli, label), strict=True)
        for number, (item, scored) in enumerate(texts, 1):
            if isinstance(item, RegionedSentence):
                yield from rows.regions(item, scored)
            elif self.by == "sentence":
                yield rows.sentence(*item, scored)
            elif self.by == "word":
                yield from rows.words(number, item[1], scored)
            else:
                yield from rows.tokens(number, *item, scored)


@dataclass(frozen=True)
class _RowMaker:
    """Turns one model's scored texts into rows, in a unit of so many `nats`."""

    scorer: Scorer
    nats: float
    labels: Mapping[str, Any]

    def sentence(
        self, stimulus: Stimulus, columns: Mapping[str, Any], scored: ScoredText
    ) -> SentenceScore:
        total, count = float(scored.total(self.scorer.reduction())[0]), len(scored.logprobs)
        return SentenceScore(
            stimulus.text, total / self.nats, count, columns=columns, labels=self.labels
        )

    def regions(self, sentence: RegionedSentence, scored: ScoredText) -> Iterator[RegionScore]:
        for region, span in zip(sentence.regions, sentence.tokens(scored), strict=True):
            names = sentence.item, sentence.condition, region.number, region.name
            fields = self._fields(scored, span, region.columns)
            yield RegionScore(*names, region.text.strip(), len(span), **fields)

    def words(
        self, item: int, columns: Mapping[str, Any], scored: ScoredText
    ) -> Iterator[WordScore]:
        words = list(re.compile(r"\S+").finditer(scored.text, scored.start))
        spans = scored.spans([word.end() for word in words])
        for position, (word, span) in enumerate(zip(words, spans, strict=True), 1):
            yield WordScore(item, position, word[0], **self._fields(scored, span, columns))

    def tokens(
        self, item: int, stimulus: Stimulus, columns: Mapping[str, Any], scored: ScoredText
    ) -> Iterator[TokenScore]:
        written, encoding = written_offsets(stimulus.text), scored.encoding
        shift = len(scored.text) - len(written)  # the prefix and any space after it
        pairs = zip(encoding.tokens[scored.first :], encoding.offsets[scored.first :], strict=True)
        for n, (token, (first, stop)) in enumerate(pairs):
            first = max(stop - len(scored.text[first:stop].lstrip()) - shift, 0)
            start = written[min(first, len(written) - 1)][0]
            end = written[stop - shift - 1][1] if stop - shift > first else start
            place: dict[str, Any] = {"start": start, "end": end, "piece": stimulus.text[start:end]}
            fields = self._fields(scored, range(n, n + 1), columns) | place
            yield TokenScore(item, n + 1, token, **fields)

    def _fields(
        self, scored: ScoredText, span: range, columns: Mapping[str, Any]
    ) -> dict[str, Any]:
        """Return a span's surprisal, the measures at its first token, and its row's labels."""
        surprisal, measures = scored.surprisal(span) / self.nats, self.scorer.measures
        fields = {"surprisal": surprisal, "columns": columns, "labels": self.labels}
        if scored.measures is None or not span:
            return fields
        prediction = measures.read(scored.measures[span.start])
        values = {"entropy": prediction.entropy / self.nats, "rank": prediction.rank}
        fields |= {name: values[name] for name in measures.names}
        if measures.top:
            fields["top"] = list(map(self._candidate, prediction.top_ids, prediction.top_logprobs))
        return fields

    def _candidate(self, id_: int, logprob: float) -> dict[str, Any]:
        # A model's table may have spare rows, which are no tokens.
        piece = self._token_texts[id_] if id_ < len(self._token_texts) else ""
        token = self.scorer.model.tokenizer.backend.id_to_token(id_)
        return {"token": token, "piece": piece.strip() or token, "probability": math.exp(logprob)}

    @cached_property
    def _token_texts(self) -> list[str]:
        return self.scorer.model.tokenizer.token_texts()
