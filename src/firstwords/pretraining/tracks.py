"""The limits of BabyLM's tracks, and the milestones that a run saves."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from firstwords.core.console import say
from firstwords.core.display import listed
from firstwords.core.errors import InputError
from firstwords.core.runs import Ancestor, Run
from firstwords.core.settings import validate
from firstwords.hub.card import public_name
from firstwords.text.corpus.prepared import PreparedCorpus
from firstwords.text.corpus.sentences import Separator
from firstwords.training.settings import TrainSettings

from .data import TrainingData
from .recipe import Recipe
from .stored_recipe import paths_of, read_stored_recipe

MILLION = 10**6
# Every 1M words up to 10M, every 10M up to 100M, and every 100M up to 1B.
BABYLM_MILESTONES = sorted({n * step * MILLION for step in (1, 10, 100) for n in range(1, 11)})
LOG_MILESTONES = [n * 10**power for power in range(3, 12) for n in (1, 2, 5)]
MULTILINGUAL = "multilingual"
# BabyBabelLM's figures (Jumelet et al., 2025): 100M English words are 543 MB, and a language's byte
# premium is the size of a text in it against the same text in English.
ENGLISH_BYTES_PER_WORD = 5.43
BYTE_PREMIUMS = {"English": 1.0, "Dutch": 1.0516739, "Chinese": 0.9893825}
_DUTCH_NAME = re.compile(r"(?<![a-z])(nl|nld|dut|dutch)(?![a-z])", re.IGNORECASE)
TRACK_EPOCHS, MIN_SHARE_SEEN = 10, 0.8


class Track(NamedTuple):
    """A track's limits: the words in the corpus, and the words seen in training."""

    corpus_words: int
    words_seen: int | None


TRACKS = {
    "strict-small": Track(10 * MILLION, 100 * MILLION),
    "strict": Track(100 * MILLION, 1000 * MILLION),
    MULTILINGUAL: Track(100 * MILLION, 1000 * MILLION),
    "loose": Track(100 * MILLION, None),
}


def source_languages(corpus: PreparedCorpus) -> list[str]:
    """Guess each source's language among the multilingual track's, by its script and its name."""
    sizes, sources = corpus.characters, corpus.sources
    is_chinese = 2 * np.bincount(sources, sizes * corpus.unspaced) > np.bincount(sources, sizes)
    return [
        "Chinese" if chinese else "Dutch" if _DUTCH_NAME.search(name) else "English"
        for name, chinese in zip(corpus.source_names, is_chinese, strict=True)
    ]


def english_words(corpus: PreparedCorpus) -> int:
    """Return how many words of English the corpus's bytes stand for."""
    sizes = corpus.sizes("bytes") + (corpus.separators != Separator.NOTHING)
    premiums = [BYTE_PREMIUMS[language] for language in source_languages(corpus)]
    english_bytes = float((np.bincount(corpus.sources, sizes) / premiums).sum())
    return max(round(english_bytes / ENGLISH_BYTES_PER_WORD), 1)


def corpus_words(settings: TrainSettings, corpus: PreparedCorpus) -> int:
    """Return the size of the corpus, as the track counts it."""
    return english_words(corpus) if settings.track == MULTILINGUAL else corpus.summary["words"]


def word_weight(settings: TrainSettings, corpus: PreparedCorpus) -> float:
    """Return what a word seen counts as in the track's limits, its milestones and `--words`."""
    return english_words(corpus) / int(corpus.words.sum()) if settings.track == MULTILINGUAL else 1


def milestones(settings: TrainSettings) -> list[int]:
    """Return the counts of words seen at which the model is exported. A track adds BabyLM's."""
    words = {entry for entry in settings.milestones if entry != "log"}
    if "log" in settings.milestones:
        words.update(LOG_MILESTONES)
    if settings.track:
        words.update(BABYLM_MILESTONES)
    return sorted(words)


def entry_milestones(track: str | None, words_seen: int) -> list[int]:
    """Return the milestones that an entry should have. Without a track, its length decides."""
    small, large = (TRACKS[name].words_seen or 0 for name in ("strict-small", "strict"))
    limit = large if track == "strict" or words_seen > small else small
    return [words for words in BABYLM_MILESTONES if words <= limit]


def final_milestones(settings: TrainSettings, data: TrainingData) -> list[int]:
    """Return the milestones that the budget names, though training ends a little short of them.

    The final model is saved under their names. A budget in words stops before the input that would
    exceed it, and an epoch lacks the held-out words. Ten epochs are a track's whole budget, though
    cleaning takes up to a fifth of the words from BabyLM's corpus.
    """
    weight = word_weight(settings, data.corpus)
    seen = int(weight * data.sampler.words())
    named = settings.words or (settings.epochs or 0) * corpus_words(settings, data.corpus)
    limit = _words_allowed(settings)
    if limit and (settings.epochs or 0) >= TRACK_EPOCHS and seen >= MIN_SHARE_SEEN * limit:
        named = limit
    if seen < MIN_SHARE_SEEN * named:
        return []
    return [words for words in milestones(settings) if seen < words <= round(named)]


def describe_milestones(settings: TrainSettings, data: TrainingData, run: Run) -> list[str]:
    """Say which milestones the final model will stand for, and which the budget cannot reach."""
    weight, final = word_weight(settings, data.corpus), final_milestones(settings, data)
    seen = int(weight * data.sampler.words())
    reached, lines = max([seen, *final]), []
    if settings.track == MULTILINGUAL:
        pairs = zip(data.corpus.source_names, source_languages(data.corpus), strict=True)
        guesses = listed([f"{name} for {language}" for name, language in pairs], 9)
        lines.append(
            f"By its bytes, the corpus counts as {english_words(data.corpus):,} "
            f"English words. That takes {guesses}."
        )
    if final and settings.track:
        names = ", ".join(run.milestone(words).name for words in final)
        lines.append(f"The final model, after {seen:,} words, will also be saved as {names}.")
    for words in settings.milestones:
        if words != "log" and words > reached:
            lines.append(
                f"Warning: milestone {words:,} lies beyond the {seen:,} words that are planned."
            )
    needed = [words for words in BABYLM_MILESTONES if words <= _words_allowed(settings)]
    if lost := [words for words in needed if words > reached]:
        lines.append(
            f"Warning: {seen:,} words reach only {len(needed) - len(lost)} of the track's "
            f"{len(needed)} milestones, and the evaluator then drops the surprisals for age of "
            f"acquisition. To reach them all, give --words {needed[-1] // MILLION}M."
        )
    return lines


def _words_allowed(settings: TrainSettings) -> int:
    """Return the track's limit on the words seen, or 0 if there is none."""
    return (TRACKS[settings.track].words_seen or 0) if settings.track else 0


def check_track(recipe: Recipe, data: TrainingData) -> None:
    """Refuse a run that would exceed its track's limits.

    The text of its teachers, of its tagger and of the model that it continues counts too.
    """
    name = recipe.train.track
    if name is None:
        return
    weight = word_weight(recipe.train, data.corpus)
    corpora = {data.corpus.fingerprint: corpus_words(recipe.train, data.corpus)}
    treebanks = {data.classes.treebank_words if data.classes else 0}
    seen = int(weight * data.sampler.words())
    for ancestor in ancestors(recipe.init, recipe.distill.teachers):
        if ancestor.text is None:
            raise InputError(
                f"--track counts the text that {ancestor.name} was trained on, which only a "
                "firstwords run records, and no finished run was found there. Leave out that "
                "model, or the track."
            )
        weight, size = 1.0, ancestor.words
        if name == MULTILINGUAL:
            weight, size = ancestor.word_weight, ancestor.english_words or size
        corpora.setdefault(ancestor.text, size)
        treebanks.add(ancestor.treebank_words)
        seen += round(weight * ancestor.words_seen)
    track, words = TRACKS[name], sum(corpora.values()) + sum(treebanks)
    if words > track.corpus_words:
        counted = ", with those of its teachers and its --init" if len(corpora) > 1 else ""
        counted += (
            f", with the {sum(treebanks):,} of the tagger's treebank" if any(treebanks) else ""
        )
        raise InputError(
            f"The {name} track allows a corpus of {track.corpus_words:,} words, and this has "
            f"{words:,}{counted}. Use less text, or another track."
        )
    if track.words_seen and seen > track.words_seen:
        raise InputError(
            f"The {name} track allows {track.words_seen:,} words seen, and this model would see "
            f"{seen:,}. Lower the budget with --words or --epochs."
        )
    if recipe.tokenizer.source and not recipe.init:
        say("The given tokenizer's own training text is not counted here, but the rules count it.")


def ancestors(
    init: str | None, teachers: Sequence[str] | None, descendants: tuple[Run, ...] = ()
) -> Iterator[Ancestor]:
    """Yield each model that a run with this `init` and these teachers learns from, at any remove.

    A run records its own ancestors, so they count even if they were moved, replaced or deleted.
    """
    if init:
        yield from _with_ancestors(init, descendants)
    for teacher in teachers or ():
        yield from (replace(each, words_seen=0) for each in _with_ancestors(teacher, descendants))


def _with_ancestors(name: str, descendants: tuple[Run, ...]) -> Iterator[Ancestor]:
    run, shown = Run.containing(Path(name)), str(public_name(name))
    record = run.record() if run and run not in descendants else {}
    if not (run and (corpus := record.get("corpus"))):
        yield Ancestor(shown)
        return
    counts = corpus["words"], corpus["treebank_words"], record["totals"]["words_seen"]
    adjusted = corpus.get("english_words"), corpus.get("word_weight", 1.0)
    yield Ancestor(shown, corpus["text_fingerprint"], *counts, *adjusted)
    if record.get("ancestors") is not None:
        yield from (validate(Ancestor, each, "ancestors") for each in record["ancestors"])
    elif run.recipe.is_file():  # a run of the first release has only the paths
        paths = paths_of(read_stored_recipe(run))
        init = validate(str | None, paths.get("init"), "init")
        teachers = validate(list[str], paths.get("distill.teachers", []), "distill.teachers")
        yield from ancestors(init, teachers, (*descendants, run))
    else:
        yield Ancestor(shown)
