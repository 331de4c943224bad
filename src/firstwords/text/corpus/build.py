"""Builds a corpus from files in cached stages: read, select, rear, and take a shard."""

import hashlib
import shutil
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, compress, groupby
from pathlib import Path

import numpy as np

from firstwords.core.cache import cached
from firstwords.core.errors import InputError
from firstwords.core.files import write_json
from firstwords.core.fingerprints import fingerprint

from .lines import BREAK, tagged
from .prepared import WORD_COUNTS, Chunk, Mask, PreparedCorpus, chunks_of, write_corpus
from .readers import CorpusReader
from .rearing import Matcher, choose_sentences
from .selection import Selection, select, shard
from .settings import CorpusSettings, ReadingSettings, SplittingSettings
from .sources import TAGS_SUFFIX, Source, files_of, find_sources, prepared_folders


def build_corpus(
    sources: Sequence[Source],
    settings: CorpusSettings,
    matchers: Mapping[str, Matcher] | None = None,
) -> PreparedCorpus:
    """Return the corpus that the settings describe, from the cache if it is there.

    `matchers` maps `remove` and `add` to functions that were passed as objects. The corpus is cut
    only if `settings.shard` names a shard.
    """
    corpus = _read(sources, ReadingSettings(**settings.only(ReadingSettings)))
    if settings.drop_duplicates or settings.mix or settings.max_words:
        key = (settings.drop_duplicates, settings.mix, settings.max_words, settings.seed)
        corpus = _selected(corpus, settings, key, select)
    if settings.removes or settings.adds:
        corpus = _reared(corpus, settings, matchers or {})
    return one_shard(corpus, settings) if settings.shard else corpus


def one_shard(corpus: PreparedCorpus, settings: CorpusSettings) -> PreparedCorpus:
    """Return shard number `settings.shard` of the corpus."""
    return _selected(corpus, settings, (settings.shard, settings.shards, settings.seed), shard)


def _read(sources: Sequence[Source], settings: ReadingSettings) -> PreparedCorpus:
    """Read, clean and split the sources.

    The files' names are part of the cache key, because they decide how the files are read. A
    prepared folder that came from controlled rearing keeps its word counts, and hence its
    tokenizer, unless it is read together with other text.
    """
    files, names = files_of(sources), [source.name for source in sources]
    prepared = prepared_folders(files)
    tags = [file for folder in prepared for file in sorted(folder.glob(f"*{TAGS_SUFFIX}"))]
    counts = [folder / WORD_COUNTS for folder in prepared if (folder / WORD_COUNTS).exists()]
    counts = counts if len({file.parent for file in files}) == 1 else []

    def write(folder: Path) -> None:
        reader = CorpusReader(sources, settings)
        for file in counts:
            shutil.copyfile(file, folder / WORD_COUNTS)
        write_corpus(folder, names, reader.chunks(), settings, reader.changes)

    layout = [(s.name, [(f.name, f.parent in prepared) for f in s.files]) for s in sources]
    key = (fingerprint([*files, *tags, *counts]), layout, settings)
    return PreparedCorpus(cached("corpora", key, write))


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

    return PreparedCorpus(cached("corpora", (corpus.folder.name, selector.__name__, key), write))


def _reared(
    corpus: PreparedCorpus, settings: CorpusSettings, matchers: Mapping[str, Matcher]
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
    chunks = _chunks(corpus.lines(~removed))
    if settings.add_from:
        pool = _read(find_sources([settings.add_from]), _for_other_text(settings))
        added, counts = choose_sentences(pool, "add", settings, matchers.get("add"))
        changes.update(counts)
        sentences = compress(map(tagged, pool.sentences(), pool.classes()), added)
        documents = chain.from_iterable((sentence, BREAK) for sentence in sentences)
        chunks = chain(chunks, chunks_of(len(names), documents))
        names, key = [*names, "added"], [*key, pool.folder.name, _digest(added)]

    def write(folder: Path) -> None:
        write_json(folder / WORD_COUNTS, corpus.word_counts())
        write_corpus(folder, names, chunks, settings, Counter(corpus.changes) + changes)

    return PreparedCorpus(cached("corpora", (key, settings.control), write))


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
