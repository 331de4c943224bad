"""`firstwords.prepare`: a corpus, cleaned and chosen as for training, in a folder of its own."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from firstwords.core.errors import InputError
from firstwords.core.files import scratch_folder
from firstwords.core.fingerprints import settings_identity, value_fingerprint
from firstwords.core.locations import StrPath, as_list, locate
from firstwords.core.settings import build, dump
from firstwords.core.tables.frames import Frame, as_files
from firstwords.text.corpus.build import build_corpus, one_shard, pool_sources
from firstwords.text.corpus.folder import (
    replace_contents,
    require_replaceable,
    write_summary,
    write_text,
)
from firstwords.text.corpus.overlap import find_overlap
from firstwords.text.corpus.prepared import PreparedCorpus
from firstwords.text.corpus.rearing import Matcher
from firstwords.text.corpus.selection import Lines
from firstwords.text.corpus.settings import CorpusSettings, Unit
from firstwords.text.corpus.sources import files_of
from firstwords.text.corpus.summary import CorpusSummary
from firstwords.text.rewriting import Rewriter

from .corpus_options import CorpusOptions, corpus_values, prepared_options
from .spec import (
    BYTES_PER_WORD,
    WORDS_READ_PER_SECOND,
    Cost,
    PlannedOutput,
    StageSpec,
    Workspace,
    data_fingerprint,
)

SuiteItems = dict[str, list[list[str]]]


def prepare(
    corpus: StrPath | Sequence[StrPath] | Frame,
    out: StrPath,
    *,
    against: StrPath | Sequence[StrPath] | Frame = (),
    seed: int = 0,
    **options: Unpack[CorpusOptions],
) -> CorpusSummary:
    """Read and clean a corpus as `train` would, write it to `out/*.txt`, and describe it.

    Args:
        corpus: Text files, folders, globs or names of corpora, or a data frame.
        out: The folder for the cleaned text. It may hold an earlier, unedited result.
        against: Test suites whose sentences are to be looked for in the text.
        seed: The seed of whatever is chosen at random.
        **options: How the text is read and chosen. `train` takes these too.

            - `encoding`: that of the files, if it is not UTF-8.
            - `language`: the code of the language, for splitting sentences. Default: `en`.
            - `column`: the column of a table that holds the text.
            - `clean`: cleaning rules: `auto`, `none`, `light`, `full`, or a BabyLM source.
            - `bare_speech`: put no quotation marks around the lines of BabyLM's spoken sources.
            - `speakers`: whose utterances to keep in CHAT files: `adults`, `all`, or codes.
            - `min_age`, `max_age`: limits on the child's age, in months or as in `"2;6"`.
            - `by_age`: put transcripts in the order of the child's age.
            - `exclude`: suites or files of tests, whose sentences are taken out of the text.
            - `count`: `characters` or `bytes`, as the unit of `mix`, `max_words` and `words`.
            - `drop_duplicates`: keep only the first of equal `lines` or `documents`.
            - `mix`: the ratio in which to mix the sources, as in `"3:1"`.
            - `max_words`: cut the corpus to this size, by whole documents.
            - `remove`, `remove_if`: remove the sentences that match a regular expression, or
              for which a function (or its name, as `"module:function"`) is true.
            - `add`, `add_if`, `add_from`: add the matching sentences of another corpus.
            - `control`: instead, remove or add as many words of other sentences, at random.
            - `rewrite`: `reverse` or `shuffle` the words of each sentence, or pass it through a
              function, which may be named as `"module:function"`.
            - `shards`, `shard`: cut the corpus into disjoint parts, and take only one of them.
            - `reading_version`: read and clean by an earlier version of the rules.

    Returns:
        The counts of the cleaned text, what was changed in it, and any overlap with the suites.

    Examples:
        >>> whole = firstwords.prepare("my_texts/", "clean/all")
        >>> firstwords.prepare("my_texts/", "clean/no-dogs", remove="dog").words < whole.words
        True
    """
    spec = PrepareSpec.resolve(
        as_files(corpus), out, against=as_files(against), seed=seed, **options
    )
    return spec.check_and_run()


@dataclass(frozen=True)
class PrepareSpec(StageSpec[CorpusSummary]):
    """A call of `prepare`. `functions` has those that came as objects, by their actions."""

    corpus: list[StrPath]
    out: Path
    settings: CorpusSettings
    functions: Mapping[str, Matcher]
    against: list[StrPath]
    workspace: Workspace

    @classmethod
    def resolve(
        cls,
        corpus: StrPath | Sequence[StrPath],
        out: StrPath,
        *,
        against: StrPath | Sequence[StrPath] = (),
        seed: int = 0,
        workspace: Workspace | None = None,
        **options: Any,
    ) -> "PrepareSpec":
        workspace, entries, functions = workspace or Workspace(), as_list(corpus), {}
        values = prepared_options(workspace.existing(entries)) | corpus_values(options)
        for key in ("remove_if", "add_if", "rewrite"):
            if callable(function := values.get(key)):
                functions[key.removesuffix("_if")] = function
                values[key] = getattr(function, "__name__", "function")
        settings = build(CorpusSettings, {**values, "seed": seed}, "corpus.")
        folder = Path(out).expanduser()
        return cls(entries, folder, settings, functions, as_list(against), workspace)

    def check(self) -> None:
        settings = self.settings
        self.workspace.require_corpus(self.corpus, settings.by_age, settings.reading_version)
        self.workspace.once(_test_items, self.against)
        self.workspace.excluded(settings)
        if settings.rewrite and "rewrite" not in self.functions:
            Rewriter(settings.rewrite)

    def run(self) -> CorpusSummary:
        folder, settings = self.out, self.settings
        sources = self.workspace.sources(self.corpus, settings.by_age, settings.reading_version)
        require_replaceable(folder, files_of([*sources, *pool_sources(settings)]))

        whole = build_corpus(sources, settings, self.functions, self.workspace.excluded(settings))
        shards, digits, unit = {}, len(str(settings.shards)), settings.count
        if settings.shards > 1 and not settings.shard:
            for n in range(1, settings.shards + 1):
                shards[f"shard-{n:0{digits}}"] = one_shard(whole, replace(settings, shard=n))
        summary = describe(whole, folder, self.workspace.once(_test_items, self.against), unit)
        summary = replace(summary, shards={name: s.summary["words"] for name, s in shards.items()})

        paths = filter(None, (locate(entry, "corpora") for entry in self.corpus))
        is_inside = any(folder.resolve().is_relative_to(path.resolve()) for path in paths)
        with scratch_folder(folder) as staging:
            provenance = {"settings": dump(settings)}
            for name, shard in shards.items():
                write_text(shard, staging / name)
                write_summary(
                    staging / name, describe(shard, folder / name, {}, unit).to_dict() | provenance
                )
            if not shards:
                write_text(whole, staging)
            write_summary(
                staging, {**summary.to_dict(), **provenance, "inside_its_corpus": is_inside}
            )
            replace_contents(staging, folder)
        return summary

    def fingerprint(self) -> str:
        text = self.workspace.corpus_identity(self.corpus, self.settings)
        tests = [self.workspace.fingerprint(name, data_fingerprint) for name in self.against]
        return value_fingerprint([settings_identity(self.settings, "corpus.") | text, tests])

    def cost(self) -> Cost:
        words = self._words()
        return Cost(0, words / WORDS_READ_PER_SECOND, words * BYTES_PER_WORD)

    def output(self) -> PlannedOutput:
        return PlannedOutput(self.fingerprint, self._words)

    def _words(self) -> float:
        unsharded = replace(self.settings, shards=1, shard=None)
        return self.workspace.corpus_words(self.corpus, unsharded)


def describe(corpus: PreparedCorpus, folder: Path, tests: SuiteItems, unit: Unit) -> CorpusSummary:
    """Count the corpus's text, and look for the tests' items in it."""
    lines = Lines(corpus)
    repeated = lines.repeated("lines")

    def by_source(unit: Unit) -> dict[str, int]:
        totals = np.bincount(corpus.sources, corpus.sizes(unit)).astype(int).tolist()
        return dict(zip(corpus.source_names, totals, strict=True))

    counted = by_source(unit)
    total = sum(counted.values())
    sizes = {
        "sentence_words": corpus.words,
        "sentence_characters": corpus.characters,
        "document_words": np.bincount(lines.documents, lines.sizes),
    }
    quantiles = {"median": 0.5, "95%": 0.95, "longest": 1}
    return CorpusSummary(
        folder=folder,
        documents=corpus.summary["documents"],
        lines=corpus.summary["lines"],
        sentences=corpus.summary["sentences"],
        words=corpus.summary["words"],
        characters=int(corpus.characters.sum()),
        sources=by_source("words"),
        source_characters=by_source("characters"),
        count=unit,
        source_shares={name: size / total for name, size in counted.items()},
        lengths={
            name: {label: int(np.quantile(values, q)) for label, q in quantiles.items()}
            for name, values in sizes.items()
        },
        duplicates={"lines": int(repeated.sum()), "words": int(lines.sizes[repeated].sum())},
        changes=corpus.changes,
        overlap=find_overlap(corpus, tests),
        rewritten=corpus.rewritten,
    )


def _test_items(names: list[StrPath]) -> SuiteItems:
    """Return the sentences of each item, by suite."""
    if not names:
        return {}
    # Suites need torch, and nothing else here does.
    from firstwords.evaluation.run import read_suites
    from firstwords.evaluation.suites.suite import SuiteOptions

    items = {suite.name: suite.item_texts() for suite in read_suites(names, SuiteOptions())}
    if name := next((name for name, texts in items.items() if not texts), None):
        raise InputError(f"--against {name}: its items are words, not sentences. Leave it out.")
    return items
