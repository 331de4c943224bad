"""`firstwords.prepare`."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Unpack

import numpy as np

from firstwords.core.errors import InputError
from firstwords.core.locations import StrPath, as_list, locate
from firstwords.core.settings import build, dump
from firstwords.text.corpus.build import build_corpus, one_shard
from firstwords.text.corpus.folder import move_in, require_replaceable, write_summary, write_text
from firstwords.text.corpus.overlap import find_overlap
from firstwords.text.corpus.prepared import PreparedCorpus
from firstwords.text.corpus.selection import Lines
from firstwords.text.corpus.settings import CorpusSettings
from firstwords.text.corpus.sources import files_of, find_sources
from firstwords.text.corpus.summary import CorpusSummary

from .corpus_options import CorpusOptions, corpus_values, prepared_language

Items = dict[str, list[list[str]]]


def prepare(
    corpus: StrPath | Sequence[StrPath],
    out: StrPath,
    *,
    against: StrPath | Sequence[StrPath] = (),
    seed: int = 0,
    **options: Unpack[CorpusOptions],
) -> CorpusSummary:
    """Read and clean a corpus as `train` would, write it to `out/*.txt`, and describe it.

    The arguments are the flags of `firstwords prepare`. `remove_if` and `add_if` may be functions,
    which take a sentence and say whether it matches.
    """
    values, entries, folder = corpus_values(options), as_list(corpus), Path(out).expanduser()
    functions = {a: f for a in ("remove", "add") if callable(f := values.get(f"{a}_if"))}
    values |= {
        f"{action}_if": getattr(f, "__name__", "function") for action, f in functions.items()
    }
    settings = build(
        CorpusSettings, {**prepared_language(entries), **values, "seed": seed}, "corpus."
    )
    sources = find_sources(entries, settings.by_age)
    pool = find_sources([settings.add_from]) if settings.add_from else []
    require_replaceable(folder, files_of([*sources, *pool]))
    tests = _test_items(against)

    whole = build_corpus(sources, settings, functions)
    numbers = range(1, settings.shards + 1) if settings.shards > 1 and not settings.shard else ()
    digits = len(str(settings.shards))
    shards = {f"shard-{n:0{digits}}": one_shard(whole, replace(settings, shard=n)) for n in numbers}
    sizes = {name: part.summary["words"] for name, part in shards.items()}
    summary = replace(describe(whole, folder, tests), shards=sizes)
    paths = filter(None, (locate(entry, "corpora") for entry in entries))
    is_inside = any(folder.resolve().is_relative_to(path.resolve()) for path in paths)

    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".partial-") as name:
        made, how = Path(name), {"settings": dump(settings)}
        for part_name, part in shards.items():
            write_text(part, made / part_name)
            write_summary(made / part_name, describe(part, folder / part_name, {}).to_dict() | how)
        if not shards:
            write_text(whole, made)
        write_summary(made, {**summary.to_dict(), **how, "inside_its_corpus": is_inside})
        move_in(made, folder)
    return summary


def describe(corpus: PreparedCorpus, folder: Path, tests: Items) -> CorpusSummary:
    lines = Lines(corpus)
    repeated = lines.repeated("lines")
    by_source = np.bincount(lines.sources, lines.words).astype(int).tolist()
    sizes = {
        "sentence_words": corpus.words,
        "sentence_characters": corpus.characters,
        "document_words": np.bincount(lines.documents, lines.words),
    }
    shares = {"median": 0.5, "95%": 0.95, "longest": 1}
    return CorpusSummary(
        folder=folder,
        documents=corpus.summary["documents"],
        lines=corpus.summary["lines"],
        sentences=corpus.summary["sentences"],
        words=corpus.summary["words"],
        characters=int(corpus.characters.sum()),
        sources=dict(zip(corpus.source_names, by_source, strict=True)),
        lengths={
            name: {label: int(np.quantile(values, share)) for label, share in shares.items()}
            for name, values in sizes.items()
        },
        duplicates={"lines": int(repeated.sum()), "words": int(lines.words[repeated].sum())},
        changes=corpus.changes,
        overlap=find_overlap(corpus, tests),
    )


def _test_items(names: StrPath | Sequence[StrPath]) -> Items:
    if not as_list(names):
        return {}
    # Suites need torch, and nothing else here does.
    from firstwords.evaluation.suites.suite import SuiteOptions

    from .evaluate import read_suites

    items = {suite.name: suite.item_texts() for suite in read_suites(names, SuiteOptions())}
    for name in (name for name, texts in items.items() if not texts):
        raise InputError(f"--against {name}: its items are words, not sentences. Leave it out.")
    return items
