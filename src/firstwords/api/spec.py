"""The base classes of the verbs' resolved arguments, with the estimates that studies need."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from firstwords.core.files import format_suffix
from firstwords.core.fingerprints import code_fingerprint, fingerprint, value_fingerprint
from firstwords.core.locations import StrPath, locate
from firstwords.text.corpus.cleaning import rules_for
from firstwords.text.corpus.settings import READING_VERSION, CorpusSettings
from firstwords.text.corpus.sources import Source, files_of, find_sources
from firstwords.text.rewriting import Rewriter

from .excluded_texts import excluded_texts

if TYPE_CHECKING:
    from firstwords.pretraining.recipe import Recipe

T = TypeVar("T")

# Rough figures, for estimates only.
BYTES_PER_WORD, TOKENS_PER_WORD = 5.2, 1.4
START_UP_SECONDS, WORDS_READ_PER_SECOND = 3, 500_000


class Spec(ABC, Generic[T]):
    """One call of a verb, with its arguments resolved. A subclass is a frozen dataclass."""

    @abstractmethod
    def check(self) -> None:
        """Raise `InputError` for whatever is wrong with the inputs. Write nothing."""

    @abstractmethod
    def run(self) -> T:
        """Do the work, once `check` has passed."""

    def check_and_run(self) -> T:
        self.check()
        return self.run()


class Cost(NamedTuple):
    """An estimate: floating-point operations, seconds of other work, and disk. None is unknown."""

    flops: float | None = None
    seconds: float = START_UP_SECONDS
    bytes: float | None = None


class PlannedOutput(NamedTuple):
    """What is known of a stage's output before it exists: a corpus, or a model and its recipe."""

    fingerprint: Callable[[], str]
    words: Callable[[], float] = float
    recipe: "Recipe | None" = None
    is_fine_tuned: bool = False


class StageSpec(Spec[T]):
    """The spec of a verb that can be a stage of a study."""

    @abstractmethod
    def fingerprint(self) -> str:
        """Hash all that decides the result: settings, the inputs' contents and users' code."""

    @abstractmethod
    def cost(self) -> Cost:
        """Estimate the work, without doing it."""

    def output(self) -> PlannedOutput:
        """Describe what `run` will write, for the stages that build on it."""
        return PlannedOutput(self.fingerprint)


@dataclass(frozen=True)
class Workspace:
    """Where a spec looks its inputs up: among a study's `planned` outputs by path, or else on disk.

    It remembers what it has read, as the stages of a study share most of their files.
    """

    planned: dict[str, PlannedOutput] = field(default_factory=dict, repr=False)
    _memo: dict[str, Any] = field(default_factory=dict, repr=False)

    def without_plans(self) -> "Workspace":
        """Return a workspace for another plan, which shares what this one has read."""
        return Workspace({}, self._memo)

    def once(self, read: Callable[..., T], *arguments: Any) -> T:
        """Call `read`, unless it has been called with these arguments before."""
        if (key := repr((read, arguments))) not in self._memo:
            self._memo[key] = read(*arguments)
        return self._memo[key]

    def fingerprint(self, name: StrPath, of_existing: Callable[[Any], str]) -> str:
        """Return the fingerprint of a planned output, or else apply `of_existing` to the name."""
        planned = self.planned.get(str(name))
        return planned.fingerprint() if planned else self.once(of_existing, name)

    def existing(self, names: list[StrPath]) -> list[StrPath]:
        """Return the names that are not planned outputs, and so must be on disk already."""
        return [name for name in names if str(name) not in self.planned]

    def sources(self, corpus: list[StrPath], by_age: bool, version: int) -> list[Source]:
        """Return the files of a corpus on disk, by this version of the reading rules."""
        return self.once(find_sources, corpus, by_age, version)

    def require_corpus(
        self, corpus: list[StrPath], by_age: bool, version: int = READING_VERSION
    ) -> None:
        """Raise `InputError` unless each entry of the corpus holds text, or is planned."""
        if (existing := self.existing(corpus)) or not corpus:
            self.sources(existing, by_age, version)

    def excluded(self, settings: CorpusSettings) -> dict[str, list[str]]:
        """Return the texts of each suite or file that the settings exclude."""
        return self.once(excluded_texts, settings.exclude, settings.encoding)

    def corpus_fingerprint(self, name: StrPath, version: int) -> str:
        """Hash the files that a corpus on disk consists of."""
        return self.once(fingerprint, files_of(self.sources([name], False, version)))

    def corpus_identity(self, corpus: list[StrPath], settings: CorpusSettings) -> dict[str, Any]:
        """Return the fingerprints of the text, and of the files and functions in the settings."""
        pool = settings.add_from
        identity = {
            "corpus": self._text_fingerprints(corpus, settings),
            "corpus.reading_version": None,  # a study keeps one version for all its stages
            "corpus.add_from": pool and self._text_fingerprints([pool], settings)[0],
        }
        functions = {"corpus.remove_if": settings.remove_if, "corpus.add_if": settings.add_if}
        if settings.exclude:
            identity["corpus.exclude"] = value_fingerprint([*self.excluded(settings).values()])
        if settings.rewrite:
            identity["corpus.rewrite"] = Rewriter(settings.rewrite).fingerprint()
        return identity | {key: f and code_fingerprint(f, key) for key, f in functions.items()}

    def corpus_words(self, corpus: list[StrPath], settings: CorpusSettings) -> float:
        """Estimate from the files' sizes how many words the settings keep."""
        sizes = [self._estimated_words(name, settings.reading_version) for name in corpus]
        words, ratio = sum(sizes), settings.ratio
        if ratio and len(ratio) == len(sizes):
            words = sum(ratio) * min(size / part for size, part in zip(sizes, ratio, strict=True))
        most = (settings.max_words or 0) / (1 if settings.count == "words" else BYTES_PER_WORD)
        return max(min(words, most or words) / settings.shards, 1)

    def _text_fingerprints(self, corpus: list[StrPath], settings: CorpusSettings) -> list[str]:
        """Hash the planned entries, and then the files of the others with how each is to be read.

        A file's name counts only as far as it chooses the reader and the cleaning rules.
        """
        found = [
            self.planned[name].fingerprint() for name in map(str, corpus) if name in self.planned
        ]
        if existing := self.existing(corpus):
            sources = self.sources(existing, settings.by_age, settings.reading_version)
            found.append(self.once(_sources_fingerprint, sources, settings.clean))
        return found

    def _estimated_words(self, name: StrPath, version: int) -> float:
        if planned := self.planned.get(str(name)):
            return planned.words()
        return self.once(_words_from_size, files_of(self.sources([name], False, version)))


def _sources_fingerprint(sources: list[Source], clean: Sequence[str]) -> str:
    def described(file: Path) -> list[str]:
        return [fingerprint([file]), format_suffix(file), rules_for(file, clean)]

    return value_fingerprint([list(map(described, source.files)) for source in sources])


def data_fingerprint(name: StrPath) -> str:
    """Hash a test set or a treebank. One that has yet to be downloaded is known by its name.

    In a folder the files' names count too, as they name the subsets. Hidden entries do not.
    """
    if not (path := locate(name, "eval")):
        return str(name)
    if path.is_file():
        return fingerprint([path])
    files = {file.relative_to(path).as_posix(): file for file in path.rglob("*") if file.is_file()}
    visible = {name: file for name, file in files.items() if "/." not in f"/{name}"}
    return value_fingerprint({name: fingerprint([file]) for name, file in visible.items()})


def _words_from_size(files: list[Path]) -> float:
    return sum(file.stat().st_size for file in files) / BYTES_PER_WORD
