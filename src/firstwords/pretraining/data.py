"""Turns a corpus's files into a run's tokens, batches and validation inputs."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from firstwords.core.console import say
from firstwords.core.errors import InputError
from firstwords.core.files import read_lines
from firstwords.text.batches.inputs import Inputs, cut_inputs
from firstwords.text.batches.sampler import BatchSampler, Budget, EpochSampler, Phase
from firstwords.text.batches.token_store import JoinScope, TokenStore, fitted_tokenizer
from firstwords.text.corpus.build import Excluded, build_corpus, warn_where_words_mean_little
from firstwords.text.corpus.prepared import PreparedCorpus
from firstwords.text.corpus.sources import Source
from firstwords.text.corpus.summary import before_and_after
from firstwords.text.tokenizer.tokenizer import Tokenizer
from firstwords.text.tokenizer.unknown import UnknownTokens

from .curricula.order import AsGiven
from .curricula.token_classes import TokenClasses, token_classes
from .recipe import Recipe


@dataclass(frozen=True)
class TrainingData:
    """What a run trains and validates on. `classes` is only for curricula of word classes."""

    corpus: PreparedCorpus
    tokenizer: Tokenizer
    sampler: BatchSampler
    held_out: Inputs
    classes: TokenClasses | None


def prepare_training_data(
    sources: Sequence[Source], recipe: Recipe, tokenizer: Tokenizer | None = None
) -> TrainingData:
    """Go from files to batches in one call, for a recipe whose length is set already."""
    return training_data(read_tokens(sources, recipe, tokenizer), recipe)


def read_tokens(
    sources: Sequence[Source], recipe: Recipe, tokenizer: Tokenizer | None = None
) -> TokenStore:
    """Clean and tokenize the corpus, through the cache. Without a tokenizer, one is fitted."""
    return tokenize(read_corpus(sources, recipe), recipe, tokenizer, sources)


def read_corpus(
    sources: Sequence[Source], recipe: Recipe, excluded: Excluded | None = None
) -> PreparedCorpus:
    """Read, clean and choose the text, and describe it to the user."""
    settings = recipe.corpus
    corpus = build_corpus(sources, settings, excluded=excluded)
    is_by_words = recipe.train.words and recipe.train.track != "multilingual"
    if is_by_words and not (settings.mix or settings.max_words):  # those have warned
        warn_where_words_mean_little(corpus, settings)
    say(
        "Corpus: {words:,} words, {sentences:,} sentences, {documents:,} documents; "
        "{held_out_words:,} words held out.".format(**corpus.summary)
    )
    for change, count in corpus.changes.items():
        say(f"  {change}: {count:,}")
    for line in before_and_after(corpus.rewritten):
        say(f"    {line}")
    return corpus


def tokenize(
    corpus: PreparedCorpus, recipe: Recipe, tokenizer: Tokenizer | None, sources: Sequence[Source]
) -> TokenStore:
    """Encode the corpus, which was read from `sources`. Without a tokenizer, one is fitted."""
    language = recipe.corpus.base_language if recipe.corpus.reading_version > 1 else None
    tokenizer = tokenizer or fitted_tokenizer(corpus, recipe.tokenizer, language)
    tokenizer = tokenizer.framed(recipe.objective.framing)
    joined: JoinScope = "none" if recipe.data.unit == "sentence" else "document"
    store = TokenStore(corpus, tokenizer, "any" if recipe.curriculum.order.joined_unit else joined)
    _report_tokens(store)
    _report_unknown_tokens(store, sources, recipe.corpus.encoding)
    return store


def training_data(store: TokenStore, recipe: Recipe) -> TrainingData:
    """Cut the tokens into inputs, and plan the batches of the recipe's budget and curriculum."""
    sampler, classes = _batch_sampler(store, recipe), None
    held_out = cut_inputs(store, recipe.data, recipe.max_length, held_out=True)
    if recipe.curriculum.needs_classes:
        classes = token_classes(store, recipe.curriculum.treebank, recipe.corpus.base_language)
    return TrainingData(store.corpus, store.tokenizer, sampler, held_out, classes)


def plain_sampler(store: TokenStore, recipe: Recipe) -> EpochSampler:
    """Return shuffled batches of the run's first length and size, for timing and counting."""
    inputs, length = cut_inputs(store, recipe.data, recipe.max_length), recipe.max_length
    if not len(inputs):
        _report_left_out(inputs, recipe)
    budget, size = Budget(steps=1000), recipe.train.batch
    return EpochSampler(Phase(inputs, budget, size, max_length=length, seed=recipe.seed))


def _report_tokens(store: TokenStore) -> None:
    corpus, tokens = store.corpus, len(store.ids)
    rate = f"{tokens / corpus.summary['words']:.2f} pieces per word"
    if corpus.unspaced.mean() > 0.5:
        rate = f"{tokens / corpus.characters.sum():.2f} pieces per character, in an unspaced script"
    say(f"Tokenizer: {store.tokenizer.size:,} entries; the corpus has {tokens:,} tokens, {rate}.")


def _report_unknown_tokens(store: TokenStore, sources: Sequence[Source], encoding: str) -> None:
    """Warn of text that the tokenizer cannot spell, with the first line that has such a word."""
    tally, corpus = UnknownTokens(store.tokenizer), store.corpus
    if (
        tally.tokenizer.unknown_id is None
        or not (is_unknown := store.ids == tally.tokenizer.unknown_id).any()
    ):
        return
    number = int(np.searchsorted(store.bounds, is_unknown.argmax(), side="right")) - 1
    text = next(islice(corpus.sentences(), number, None))
    name = corpus.source_names[corpus.sources[number]]
    tally.add(name, text, store.tokenizer.encode([text])[0])
    with suppress(InputError):  # not every corpus is made of lines of text
        files = (file for source in sources if source.name == name for file in source.files)
        lines = ((file, *numbered) for file in files for numbered in read_lines(file, encoding))
        found = (f"{file}, line {n}" for file, n, line in lines if tally.example in line)
        tally.place = next(found, name)
    replace(tally, unknown=int(is_unknown.sum()), total=len(store.ids)).warn()


def _batch_sampler(store: TokenStore, recipe: Recipe) -> BatchSampler:
    """Return the run's sampler, with a phase for each input length."""
    order, data, phases = recipe.curriculum.order, recipe.data, list[Phase]()
    if order.joined_unit:
        data = replace(data, unit=order.joined_unit, cut_share=0)
    ends = [share for share, _ in recipe.lengths[1:]] + [1.0]
    for (start, length), end in zip(recipe.lengths, ends, strict=True):
        inputs = cut_inputs(store, data, length)
        if not phases or not len(inputs):
            _report_left_out(inputs, recipe)
        budget = recipe.train.budget.between(start, end)
        size = recipe.train.batch.for_longer_inputs(length / recipe.max_length)
        phase = Phase(inputs, budget, size, max_length=length, seed=recipe.seed, copies=data.copies)
        phases.append(replace(phase, number=len(phases), start=start, end=end))
    sampler = BatchSampler(phases[0].inputs, [order.phase(phase) for phase in phases])
    if order.is_sequential and 0 < (share := sampler.words() / sampler.inputs.words.sum()) < 1:
        say(f"The budget ends {share:.0%} of the way through this order. --epochs 1 reads it all.")
    if recipe.corpus.by_age and not isinstance(order, AsGiven):
        say("To train in the order of age too, add --set curriculum.order=as-given.")
    return sampler


def _report_left_out(inputs: Inputs, recipe: Recipe) -> None:
    """Say which sentences the recipe leaves out, and refuse to train if none is left."""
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
