"""Builds a corpus from files in cached stages: read, exclude, select, rear, rewrite and shard."""

import hashlib
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, compress, groupby
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field, StrictInt

from firstwords.core.cache import cached
from firstwords.core.console import say
from firstwords.core.errors import InputError, shortened
from firstwords.core.files import read_json, read_json_as, write_json
from firstwords.core.fingerprints import fingerprint, value_fingerprint
from firstwords.text.rewriting import Rewriter

from .exclusion import find_sentences
from .lines import BREAK, tagged
from .prepared import (
    REWRITTEN_EXAMPLES,
    WORD_COUNTS,
    Chunk,
    Mask,
    PreparedCorpus,
    SourceLines,
    chunks_of,
    write_corpus,
)
from .readers import CorpusReader, FileReading, describe_readings, require_table
from .rearing import Matcher, choose_sentences
from .selection import Selection, select, shard
from .sentences import Separator
from .settings import CorpusSettings, ReadingSettings, SplittingSettings
from .sources import TAGS_SUFFIX, Source, files_of, find_sources, prepared_folders

READINGS = "readings.json"
EXAMPLES_SHOWN, MIN_EXAMPLE_WORDS = 3, 4
Excluded = Mapping[str, Sequence[str]]
MAX_UNSPACED_SHARE = 0.2
_Word = Annotated[str, Field(min_length=1)]
WordCounts = Annotated[
    dict[_Word, Annotated[StrictInt, Field(gt=0, lt=2**48)]], Field(min_length=1)
]


def build_corpus(
    sources: Sequence[Source],
    settings: CorpusSettings,
    functions: Mapping[str, Callable[[str], Any]] | None = None,
    excluded: Excluded | None = None,
) -> PreparedCorpus:
    """Return the corpus that the settings describe, from the cache if it is there.

    `functions` has those for `remove`, `add` and `rewrite` that were passed as objects, and
    `excluded` the texts of `settings.exclude`. The corpus is cut only if `settings.shard` is set.
    """
    functions, tests = functions or {}, {name: (excluded or {})[name] for name in settings.exclude}
    how = functions.get("rewrite") or settings.rewrite
    rewrite = Rewriter(how, settings.seed) if how else None
    if settings.column and not settings.add_from and settings.reading_version >= 2:
        require_table(files_of(sources))
    corpus = _read(sources, ReadingSettings(**settings.only(ReadingSettings)))
    corpus = _without_tests(corpus, settings, tests)
    if settings.mix or settings.max_words:
        warn_where_words_mean_little(corpus, settings)
    if settings.drop_duplicates or settings.mix or settings.max_words:
        key = (settings.drop_duplicates, settings.mix, settings.max_words, settings.seed)
        corpus = _selected(corpus, settings, key, select)
    whole = corpus
    if settings.removes or settings.adds:
        corpus = _reared(corpus, settings, functions, tests)
    if rewrite:
        corpus = _rewritten(corpus, whole, settings, rewrite)
    return one_shard(corpus, settings) if settings.shard else corpus


def one_shard(corpus: PreparedCorpus, settings: CorpusSettings) -> PreparedCorpus:
    """Return shard number `settings.shard` of the corpus."""
    if settings.rewrite:
        settings = replace(settings, split_sentences=False)
    return _selected(corpus, settings, (settings.shard, settings.shards, settings.seed), shard)


def _read(sources: Sequence[Source], settings: ReadingSettings) -> PreparedCorpus:
    """Read, clean and split the sources, and say how each file was read.

    The files' names are part of the cache key, because they decide how the files are read. A
    prepared folder that came from controlled rearing keeps its word counts, and hence its
    tokenizer, unless it is read together with other text.
    """
    files, names = files_of(sources), [source.name for source in sources]
    prepared, stamps = prepared_folders(files), {file: _stamp(file) for file in files}
    tags = [file for folder in prepared for file in sorted(folder.glob(f"*{TAGS_SUFFIX}"))]
    counts = [folder / WORD_COUNTS for folder in prepared if (folder / WORD_COUNTS).exists()]
    counts = counts if len({file.parent for file in files}) == 1 else []

    def write(folder: Path) -> None:
        reader = CorpusReader(sources, settings)
        for file in counts:
            read_json_as(file, WordCounts)
            shutil.copyfile(file, folder / WORD_COUNTS)
        write_corpus(folder, names, reader.chunks(), settings, reader.changes)
        for file, stamp in stamps.items():
            if _stamp(file) != stamp:
                raise InputError(f"{file} changed while it was read. Run the command again.")
        write_json(folder / READINGS, [reader.readings[file] for file in files])

    def load(folder: Path) -> tuple[PreparedCorpus, list[FileReading]]:
        return PreparedCorpus(folder), [FileReading(*row) for row in read_json(folder / READINGS)]

    layout = [(s.name, [(f.name, f.parent in prepared) for f in s.files]) for s in sources]
    key = (fingerprint([*files, *tags, *counts]), [file.name for file in tags], layout, settings)
    corpus, readings = cached("corpora", key, write, load)
    for line in describe_readings(files, readings):
        say(line)
    return corpus


def _stamp(file: Path) -> tuple[int, int] | None:
    """Return a file's size and the time of its last change, or None if it is gone."""
    return (file.stat().st_size, file.stat().st_mtime_ns) if file.exists() else None


def warn_where_words_mean_little(corpus: PreparedCorpus, settings: CorpusSettings) -> None:
    """Warn if words are counted, and much of some source has no spaces between them."""
    sizes, sources = corpus.characters, corpus.sources
    shares = np.bincount(sources, sizes * corpus.unspaced) / np.bincount(sources, sizes)
    if settings.count == "words" and shares.max() > MAX_UNSPACED_SHARE:
        say(
            f"Warning: {corpus.source_names[shares.argmax()]} has no spaces between its words, so "
            "a whole phrase counts as one. Give --count characters, or --count bytes."
        )


def _without_tests(
    corpus: PreparedCorpus, settings: CorpusSettings, tests: Excluded
) -> PreparedCorpus:
    """Remove the sentences that overlap any test text. A tokenizer then learns from the rest."""

    def write(folder: Path) -> None:
        marked, found = find_sentences(corpus, texts)
        if marked.all():
            raise InputError(f"Every sentence of the corpus is in {name}. Leave out --exclude.")
        counts = {"test texts found": found, "sentences removed": int(marked.sum())}
        changes = corpus.changes | {f"excluding {shown}: {k}": n for k, n in counts.items()}
        corpus.copy_word_counts(folder)
        chunks = _chunks(corpus.lines(~marked))
        write_corpus(folder, corpus.source_names, chunks, settings, Counter(changes))

    for number, (name, texts) in enumerate(tests.items()):
        shown = Path(name).name  # cards show it, and they name no paths
        if shown in (Path(earlier).name for earlier in list(tests)[:number]):
            shown = f"{shown} ({number + 1})"
        key = (corpus.folder.name, shown, value_fingerprint(texts))
        corpus = cached("corpora", key, write, PreparedCorpus)
        if f"excluding {shown}: sentences removed" not in corpus.changes:
            say(f"None of the {len(texts):,} texts of {name} is in the corpus.")
    return corpus


def _selected(
    corpus: PreparedCorpus,
    settings: CorpusSettings,
    key: object,
    selector: Callable[[PreparedCorpus, CorpusSettings], Selection],
) -> PreparedCorpus:
    """Return the part of the corpus that `selector` keeps. `key` has the settings that it uses."""

    def write(folder: Path) -> None:
        kept, documents, changes = selector(corpus, settings)
        corpus.copy_word_counts(folder)
        names, chunks = corpus.source_names, _chunks(corpus.lines(kept, documents))
        write_corpus(folder, names, chunks, settings, Counter(corpus.changes) + changes)

    return cached(
        "corpora",
        (corpus.folder.name, selector.__name__, key, settings.count),
        write,
        PreparedCorpus,
    )


def _reared(
    corpus: PreparedCorpus,
    settings: CorpusSettings,
    matchers: Mapping[str, Matcher],
    tests: Excluded,
) -> PreparedCorpus:
    """Remove and add sentences for controlled rearing, keeping the original word counts.

    The cache key hashes the chosen sentences, because a user's function may have been edited.
    """
    removed, changes = np.zeros(len(corpus.words), bool), Counter[str]()
    if settings.removes:
        removed, changes = choose_sentences(corpus, "remove", settings, matchers.get("remove"))
        if removed.all() and not settings.adds:
            raise InputError("Every sentence matches --remove. Use a narrower pattern.")
    names, key = corpus.source_names, [corpus.folder.name, _digest(removed)]
    if settings.add_from:
        pool = _read(pool_sources(settings), _for_other_text(settings))
        pool = _without_tests(pool, settings, tests)
        added, counts = choose_sentences(pool, "add", settings, matchers.get("add"))
        changes.update(counts)
        names, key = [*names, "added"], [*key, pool.folder.name, _digest(added)]

    def write(folder: Path) -> None:
        chunks = _chunks(corpus.lines(~removed))
        if settings.add_from:
            sentences = compress(map(tagged, pool.sentences(), pool.classes()), added)
            documents = chain.from_iterable((sentence, BREAK) for sentence in sentences)
            chunks = chain(chunks, chunks_of(len(names) - 1, documents))
        write_json(folder / WORD_COUNTS, corpus.word_counts())
        write_corpus(folder, names, chunks, settings, Counter(corpus.changes) + changes)

    return cached("corpora", (key, settings.control, settings.count), write, PreparedCorpus)


def _rewritten(
    corpus: PreparedCorpus, unreared: PreparedCorpus, settings: CorpusSettings, rewrite: Rewriter
) -> PreparedCorpus:
    """Rewrite each sentence, and put it on a line of its own so that it stays one sentence.

    The tokenizer's word counts are those of the `unreared` corpus, so that conditions share them.
    The cache key hashes what a user's function gives, because it may have been edited.
    """
    with tempfile.TemporaryFile("w+", encoding="utf-8", newline="\n") as spool:
        digest = hashlib.sha256(rewrite.variant.encode())
        for batch in () if rewrite.is_built_in else corpus.batches():
            spool.write(text := "".join(f"{rewrite(sentence)}\n" for sentence in batch))
            digest.update(text.encode())

        def lines(examples: list[dict[str, str]], changes: Counter[str]) -> SourceLines:
            spool.seek(0)
            rows = zip(corpus.sentences(), corpus.sources, corpus.separators, strict=True)
            for before, source, separator in rows:
                after = rewrite(before) if rewrite.is_built_in else spool.readline()[:-1]
                changes["rewriting: sentences changed"] += after != before
                is_telling = after != before and before.count(" ") + 1 >= MIN_EXAMPLE_WORDS
                if len(examples) < EXAMPLES_SHOWN and (
                    is_telling or (after != before and not examples)
                ):
                    examples.append({"before": shortened(before), "after": shortened(after)})
                if separator == Separator.DOCUMENT:
                    yield int(source), BREAK
                yield int(source), after
            if not examples:
                raise InputError(
                    "--rewrite changes no sentence, so this condition is the plain one."
                )

        def write(folder: Path) -> None:
            if rewrite.is_built_in:
                corpus.copy_word_counts(folder)
            elif unreared is not corpus:
                training = compress(unreared.sentences(), ~unreared.held_out)
                words = Counter(word for each in training for word in rewrite(each).split())
                write_json(folder / WORD_COUNTS, words)
            examples, changes = list[dict[str, str]](), Counter(corpus.changes)
            chunks, whole = (
                _chunks(lines(examples, changes)),
                replace(settings, split_sentences=False),
            )
            write_corpus(folder, corpus.source_names, chunks, whole, changes)
            write_json(folder / REWRITTEN_EXAMPLES, examples)

        return cached("corpora", (corpus.folder.name, digest.hexdigest()), write, PreparedCorpus)


def pool_sources(settings: CorpusSettings) -> list[Source]:
    """Return the sources of `add_from`, if it is set."""
    pool = settings.add_from
    return find_sources([pool], version=settings.reading_version) if pool else []


def _for_other_text(settings: CorpusSettings) -> ReadingSettings:
    """Return the settings for `add_from`, without the main corpus's file and speaker options."""
    splitting = settings.only(SplittingSettings)
    return ReadingSettings(**splitting, encoding=settings.encoding, column=settings.column)


def _chunks(lines: Iterable[tuple[int, str]]) -> Iterator[Chunk]:
    """Group (source, line) pairs into chunks of one source each."""
    for source, pairs in groupby(lines, lambda pair: pair[0]):
        yield from chunks_of(source, (line for _, line in pairs))


def _digest(chosen: Mask) -> str:
    return hashlib.sha256(chosen.tobytes()).hexdigest()
