"""From files to the corpus that settings ask for, in stages that are each cached."""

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
from .readers import Reader
from .rearing import Matcher, choose
from .selection import Selection, select, shard
from .settings import CorpusSettings, ReadingSettings, SplittingSettings
from .sources import TAGS_SUFFIX, Source, files_of, find_sources, prepared_folders

ADDED_SOURCE = "added"


def build_corpus(
    sources: Sequence[Source], settings: CorpusSettings, given: Mapping[str, Matcher] | None = None
) -> PreparedCorpus:
    """With `shards` and no `shard`, all of it. `given` has functions for `remove` and `add`."""
    corpus = _read(sources, ReadingSettings(**settings.only(ReadingSettings)))
    if settings.drop_duplicates or settings.mix or settings.max_words:
        key = (settings.drop_duplicates, settings.mix, settings.max_words, settings.seed)
        corpus = _selected(corpus, settings, key, select)
    if settings.removes or settings.adds:
        corpus = _reared(corpus, settings, given or {})
    return one_shard(corpus, settings) if settings.shard else corpus


def one_shard(corpus: PreparedCorpus, settings: CorpusSettings) -> PreparedCorpus:
    return _selected(corpus, settings, (settings.shard, settings.shards, settings.seed), shard)


def _read(sources: Sequence[Source], settings: ReadingSettings) -> PreparedCorpus:
    files, names = files_of(sources), [source.name for source in sources]
    prepared = prepared_folders(files)
    tags = [tags for folder in prepared for tags in sorted(folder.glob(f"*{TAGS_SUFFIX}"))]
    # A reared corpus passes on its tokenizer, unless other text joins it.
    counts = [folder / WORD_COUNTS for folder in prepared if (folder / WORD_COUNTS).exists()]
    counts = counts if len({file.parent for file in files}) == 1 else []

    def write(folder: Path) -> None:
        reader = Reader(sources, settings)
        for file in counts:
            shutil.copyfile(file, folder / WORD_COUNTS)
        write_corpus(folder, names, reader.chunks(), settings, reader.changes)

    # A file's name decides how it is read.
    layout = [(s.name, [(f.name, f.parent in prepared) for f in s.files]) for s in sources]
    key = (fingerprint([*files, *tags, *counts]), layout, settings)
    return PreparedCorpus(cached("corpora", key, write))


def _selected(
    corpus: PreparedCorpus,
    settings: CorpusSettings,
    key: object,
    how: Callable[[PreparedCorpus, CorpusSettings], Selection],
) -> PreparedCorpus:
    def write(folder: Path) -> None:
        kept, documents, changes = how(corpus, settings)
        corpus.pass_on_word_counts(folder)
        chunks = _chunks(corpus.lines(kept, documents))
        write_corpus(
            folder, corpus.source_names, chunks, settings, Counter(corpus.changes) + changes
        )

    return PreparedCorpus(cached("corpora", (corpus.folder.name, how.__name__, key), write))


def _reared(
    corpus: PreparedCorpus, settings: CorpusSettings, given: Mapping[str, Matcher]
) -> PreparedCorpus:
    """A function may have changed since the last time, so the cache goes by what it chose."""
    removed, changes = np.zeros(len(corpus.words), bool), Counter[str]()
    if settings.removes:
        removed, changes = choose(corpus, "remove", settings, given.get("remove"))
        if removed.all() and not settings.adds:
            raise InputError("Every sentence matches --remove, so nothing is left. Match fewer.")
    names, key = corpus.source_names, [corpus.folder.name, _digest(removed)]
    chunks = _chunks(corpus.lines(~removed))
    if settings.add_from:
        pool = _read(find_sources([settings.add_from]), _for_other_text(settings))
        added, counts = choose(pool, "add", settings, given.get("add"))
        changes.update(counts)
        chunks = chain(chunks, chunks_of(len(names), _as_documents(pool, added)))
        names, key = [*names, ADDED_SOURCE], [*key, pool.folder.name, _digest(added)]

    def write(folder: Path) -> None:
        write_json(folder / WORD_COUNTS, corpus.tokenizer_words())
        write_corpus(folder, names, chunks, settings, Counter(corpus.changes) + changes)

    return PreparedCorpus(cached("corpora", (key, settings.control), write))


def _for_other_text(settings: CorpusSettings) -> ReadingSettings:
    """Without the choices that name the main corpus's own files and speakers."""
    return ReadingSettings(
        **settings.only(SplittingSettings), encoding=settings.encoding, column=settings.column
    )


def _chunks(lines: Iterable[tuple[int, str]]) -> Iterator[Chunk]:
    for source, own in groupby(lines, lambda pair: pair[0]):
        yield from chunks_of(source, (line for _, line in own))


def _as_documents(corpus: PreparedCorpus, chosen: Mask) -> Iterator[str]:
    for text, classes in compress(zip(corpus.sentences(), corpus.classes(), strict=True), chosen):
        yield from (tagged(text, classes), BREAK)


def _digest(chosen: Mask) -> str:
    return hashlib.sha256(chosen.tobytes()).hexdigest()
