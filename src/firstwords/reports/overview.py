"""The part of a run's report that is for a newcomer: what the model is, and what would help it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pydantic import BaseModel

from firstwords.core.files import read_json_as
from firstwords.core.runs import Run
from firstwords.results.types import TaskResult

from .page import Contents, ReportTable, Section
from .stored_run import held_out_losses, recipe_values

# A smaller rise of the held-out loss, in nats, may be noise.
MIN_RISE = 0.03
# After so many epochs, a causal model gains little from one more. So does a masked `sprint`.
MANY_CAUSAL_EPOCHS, MANY_SPRINT_EPOCHS = 3, 25
_OBJECTIVES = {
    "causal": "the next token, from those before it",
    "masked": "hidden tokens, from those on both sides",
    "bootstrap": "hidden tokens, and their vectors, from those on both sides",
    "hybrid": "the next token in some inputs, and hidden tokens in others",
    "span-corruption": "hidden spans, from the text around them",
}


class _Size(BaseModel):
    parameters: int
    vocabulary: int


class _Words(BaseModel):
    words: int
    held_out_words: int


class _Totals(BaseModel):
    steps: int = 0
    words_seen: int = 0


class _Record(BaseModel):
    """What is needed from `run.json`. The first release stored no `size` and no `samples`."""

    status: str
    corpus: _Words | None = None
    totals: _Totals = _Totals()
    size: _Size | None = None
    samples: list[dict[str, str]] = []


def model(run: Run) -> Contents:
    """Describe a pre-trained model, show what it writes, and say what would improve it."""
    record = read_json_as(run.folder / "run.json", _Record)
    if record.status != "finished" or not record.corpus:
        return
    recipe = recipe_values(run)
    epochs = record.totals.words_seen / max(record.corpus.words - record.corpus.held_out_words, 1)
    notes, tables = [_description(recipe, record.size)], []
    if record.totals.steps and (remark := advice(epochs, held_out_losses(run), recipe)):
        notes.append(remark)
    if record.samples:
        rows = [list(record.samples[0]), *(list(row.values()) for row in record.samples)]
        tables.append(ReportTable("samples", rows))
    yield Section("The model", notes, tables)


def _description(recipe: Mapping[str, Any], size: _Size | None) -> str:
    facts = []
    if "model.order" in recipe:
        facts.append(f"order {recipe['model.order']}")
    elif {"model.layers", "model.width"} <= recipe.keys():
        facts.append(f"{recipe['model.layers']} layers of width {recipe['model.width']}")
    if size:
        facts.append(f"{size.parameters:,} parameters")
        facts.append(f"a vocabulary of {size.vocabulary:,} tokens")
    objective = str(recipe.get("objective.kind"))
    goal = _OBJECTIVES.get(objective, f"by the objective {objective}")
    return (
        f"Architecture: {', '.join([str(recipe.get('model.kind')), *facts])}. It predicts {goal}."
    )


def advice(epochs: float, losses: Sequence[tuple[float, float]], recipe: Mapping[str, Any]) -> str:
    """Say whether more text or more time would help. `losses` has words seen and held-out loss."""
    if not losses:
        return ""
    (best_words, lowest), (_, last) = min(losses, key=lambda point: point[1]), losses[-1]
    if last > lowest + MIN_RISE:
        return (
            f"The held-out loss was lowest after {best_words:,.0f} words, and has since risen by "
            f"{last - lowest:.2f}. "
        ) + (
            "The model has begun to learn its text by heart: more text would help, and more time "
            "would not."
            if epochs > 1
            else "No text was repeated, so check the learning rate and the order of the text."
        )
    if epochs < 0.99:
        return f"It has read {epochs:.0%} of its text, so more time would help: try --epochs 2."
    read = f"It has read its text {epochs:.1f} times"
    is_causal = recipe.get("objective.kind") == "causal"
    is_sprint = recipe.get("model.kind") == "sprint"
    if (is_causal and epochs >= MANY_CAUSAL_EPOCHS) or (is_sprint and epochs >= MANY_SPRINT_EPOCHS):
        return f"{read}. Further passes add little, so more text would help more than more time."
    return f"{read}, with no sign of learning it by heart. More time or more text should help."


def against_chance(results: Sequence[TaskResult]) -> Iterator[str]:
    """Say of each accuracy whether its interval lies above what guessing would get."""
    for result in results:
        if result.interval and (chance := result.details.get("chance")) is not None:
            low, high = result.interval
            side = "above" if low > chance else "below" if high < chance else "not clearly above"
            yield f"On {result.task}, guessing gets {chance:.1f}, and the model is {side} that."
