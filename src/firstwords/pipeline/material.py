"""From a corpus's files to the batches of a run."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..console import say
from ..corpus.prepared import PreparedCorpus, prepare
from ..data.inputs import Inputs, cut_inputs
from ..data.plan import Phase, Plan
from ..data.store import TokenStore, fitted_tokenizer, token_store
from ..errors import InputError
from ..recipe import Recipe
from ..tokenizer.tokenizer import Tokenizer


@dataclass(frozen=True)
class Material:
    corpus: PreparedCorpus
    tokenizer: Tokenizer
    plan: Plan
    held_out: Inputs


def prepare_material(
    files: Sequence[Path], fingerprint: str, recipe: Recipe, tokenizer: Tokenizer | None = None
) -> Material:
    """Read, tokenize and plan, through the cache. Without a tokenizer, one is fitted."""
    corpus = prepare(files, fingerprint, recipe.corpus)
    say(
        "Corpus: {words:,} words, {sentences:,} sentences, {documents:,} documents; "
        "{held_out_words:,} words held out.".format(**corpus.summary)
    )
    tokenizer = tokenizer or fitted_tokenizer(corpus, recipe.tokenizer)
    tokenizer = tokenizer.framed(recipe.objective.framing)
    store = token_store(corpus, tokenizer, joined=recipe.data.unit != "sentence")
    say(f"Tokenizer: {tokenizer.size:,} entries; the corpus has {len(store.ids):,} tokens.")

    plan = _plan(store, recipe)
    held_out = cut_inputs(store, recipe.data, recipe.max_length, held_out=True)
    return Material(corpus, tokenizer, plan, held_out)


def _plan(store: TokenStore, recipe: Recipe) -> Plan:
    phases: list[Phase] = []
    ends = [share for share, _ in recipe.lengths[1:]] + [1.0]
    for (start, length), end in zip(recipe.lengths, ends, strict=True):
        inputs = cut_inputs(store, recipe.data, length)
        if not phases or not len(inputs):
            _report_left_out(inputs, recipe)
        budget = recipe.train.budget.between(start, end)
        size = recipe.train.batch.for_longer_inputs(length / recipe.max_length)
        copies, seed = recipe.data.copies, recipe.seed
        phases.append(Phase(inputs, budget, size, copies=copies, seed=seed, number=len(phases)))
    return Plan(phases)


def _report_left_out(inputs: Inputs, recipe: Recipe) -> None:
    reasons = []
    if inputs.too_short:
        reasons.append(
            f"{inputs.too_short:,} sentences of under {recipe.data.min_words} words "
            "(--set data.min_words=0 keeps them)"
        )
    if inputs.too_long:
        reasons.append(
            f"{inputs.too_long:,} sentences that do not fit in {recipe.max_length} tokens "
            "(--set data.overlong=split keeps them)"
        )
    left_out = " and ".join(reasons)
    if not len(inputs):
        why = f"The recipe leaves out {left_out}." if reasons else "Lower corpus.held_out."
        raise InputError(f"No text is left to train on; one sentence is enough. {why}")
    if reasons:
        say(f"The recipe leaves out {left_out}.")
