"""The limits of BabyLM's tracks, and the milestones that a run saves."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from firstwords.core.console import say
from firstwords.core.errors import InputError
from firstwords.core.runs import Run
from firstwords.training.settings import TrainSettings

from .data import TrainingData
from .recipe import Recipe, read_recipe

MILLION = 10**6
# Every 1M words up to 10M, every 10M up to 100M, and every 100M up to 1B.
BABYLM_MILESTONES = sorted({n * step * MILLION for step in (1, 10, 100) for n in range(1, 11)})
LOG_MILESTONES = [n * 10**power for power in range(3, 12) for n in (1, 2, 5)]


class Track(NamedTuple):
    """A track's limits: the words in the corpus, and the words seen in training."""

    corpus_words: int
    words_seen: int | None


TRACKS = {
    "strict-small": Track(10 * MILLION, 100 * MILLION),
    "strict": Track(100 * MILLION, 1000 * MILLION),
    "loose": Track(100 * MILLION, None),
}


def milestones(settings: TrainSettings) -> list[int]:
    """Return the counts of words seen at which the model is exported. A track adds BabyLM's."""
    words = {entry for entry in settings.milestones if entry != "log"}
    if "log" in settings.milestones:
        words.update(LOG_MILESTONES)
    if settings.track:
        words.update(BABYLM_MILESTONES)
    return sorted(words)


def check_track(recipe: Recipe, data: TrainingData) -> None:
    """Refuse a run that would exceed its track's limits.

    The text of its teachers, of its tagger and of the model that it continues counts too.
    """
    name = recipe.train.track
    if name is None:
        return
    corpora = {data.corpus.fingerprint: data.corpus.summary["words"]}
    treebanks = {data.classes.treebank_words if data.classes else 0}
    seen = data.sampler.words()
    for run, is_continued in _source_runs(recipe.init, recipe.distill.teachers, True):
        record = run.record()
        corpora[record["corpus"]["text_fingerprint"]] = record["corpus"]["words"]
        treebanks.add(record["corpus"]["treebank_words"])
        seen += record["totals"]["words_seen"] if is_continued else 0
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


def _source_runs(
    init: str | None, teachers: tuple[str, ...] | None, is_continued: bool
) -> Iterator[tuple[Run, bool]]:
    """Yield each run that a model learns from, and whether it inherits that run's weights."""
    for name, inherits in [(init, is_continued), *((each, False) for each in teachers or ())]:
        if name is None:
            continue
        run = Run.containing(Path(name))
        if run is None:
            raise InputError(
                f"--track counts the text that {name} was trained on, which only a firstwords "
                "run records. Leave out that model, or the track."
            )
        yield run, inherits
        stored = read_recipe(run.recipe)
        yield from _source_runs(stored["init"], stored["distill"]["teachers"], inherits)
