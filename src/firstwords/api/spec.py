"""The base classes of the verbs' resolved arguments, with the estimates that studies need."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from firstwords.core.fingerprints import code_fingerprint, fingerprint, path_fingerprint
from firstwords.core.locations import StrPath, locate
from firstwords.text.corpus.settings import CorpusSettings
from firstwords.text.corpus.sources import files_of, find_sources

if TYPE_CHECKING:
    from firstwords.pretraining.recipe import Recipe

T = TypeVar("T")

# Rough figures, for estimates only.
BYTES_PER_WORD, TOKENS_PER_WORD, TOKENS_PER_SENTENCE = 5.2, 1.4, 12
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

    def require_corpus(self, corpus: list[StrPath], by_age: bool) -> None:
        """Raise `InputError` unless each entry of the corpus holds text, or is planned."""
        if (existing := self.existing(corpus)) or not corpus:
            self.once(find_sources, existing, by_age)

    def corpus_identity(self, corpus: list[StrPath], settings: CorpusSettings) -> dict[str, Any]:
        """Return the fingerprints of the text, and of the files and functions in the settings."""
        pool = settings.add_from
        identity = {
            "corpus": [self.fingerprint(name, corpus_fingerprint) for name in corpus],
            "corpus.reading_version": None,  # a study keeps one version for all its stages
            "corpus.add_from": pool and self.fingerprint(pool, corpus_fingerprint),
        }
        functions = {"corpus.remove_if": settings.remove_if, "corpus.add_if": settings.add_if}
        return identity | {key: f and code_fingerprint(f, key) for key, f in functions.items()}

    def corpus_words(self, corpus: list[StrPath], settings: CorpusSettings) -> float:
        """Estimate from the files' sizes how many words the settings keep."""
        sizes = [self._estimated_words(name) for name in corpus]
        words, ratio = sum(sizes), settings.ratio
        if len(ratio) == len(sizes):
            words = sum(ratio) * min(size / part for size, part in zip(sizes, ratio, strict=True))
        return max(min(words, settings.max_words or words) / settings.shards, 1)

    def _estimated_words(self, name: StrPath) -> float:
        planned = self.planned.get(str(name))
        return planned.words() if planned else self.once(_words_from_size, name)


def corpus_fingerprint(name: StrPath) -> str:
    """Hash the files that a corpus consists of."""
    return fingerprint(files_of(find_sources([name])))


def data_fingerprint(name: StrPath) -> str:
    """Hash a test set or a treebank. One that has yet to be downloaded is known by its name."""
    path = locate(name, "eval")
    return path_fingerprint(path) if path else str(name)


def _words_from_size(name: StrPath) -> float:
    return sum(file.stat().st_size for file in files_of(find_sources([name]))) / BYTES_PER_WORD
