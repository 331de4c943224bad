"""Defines a recipe's `corpus` section: how text is read, and which of it is used."""

import re
from dataclasses import dataclass, fields
from typing import Annotated, Any, Literal

import regex
from pydantic import BeforeValidator, Field

from firstwords.core.settings import BelowOne, Count, PositiveCount
from firstwords.text.scripts import base_language

DAYS_PER_MONTH = 30
# Raise this whenever the same files and settings give other text, and keep the old rules for the
# runs and studies that were started with them.
READING_VERSION = 2


def _months(value: Any) -> Any:
    """Convert an age in CHAT's notation, such as `2;6` or `2;06.15`, to months."""
    if match := re.fullmatch(r"(\d+);(\d*)(?:\.(\d*))?", str(value).strip()):
        years, months, days = (int(part or 0) for part in match.groups())
        return 12 * years + months + days / DAYS_PER_MONTH
    return value


def _ratio(value: Any) -> Any:
    """Accept a ratio as a string such as `3:1`, or as a list."""
    if isinstance(value, int):
        raise ValueError("YAML reads a bare 3:1 as a number; put the ratio in quotation marks")
    return ":".join(map(str, value)) if isinstance(value, list | tuple) else value


Unit = Literal["words", "characters", "bytes"]
Months = Annotated[float, BeforeValidator(_months), Field(ge=0, allow_inf_nan=False)]


@dataclass(frozen=True, kw_only=True)
class SplittingSettings:
    """How lines are split into sentences, and what fraction is held out for validation.

    `reading_version` is the version of the rules by which files are read, cleaned and split.
    """

    split_sentences: bool = True
    language: str = "en"
    held_out: BelowOne = 0.01
    reading_version: Annotated[int, Field(ge=1, le=READING_VERSION)] = READING_VERSION

    def __post_init__(self) -> None:
        if self.reading_version > 1 and not self.base_language:
            raise ValueError(
                f"language is {self.language}, which is no code of ISO 639. Give one such as xh or "
                "xho, or und for a language that has none."
            )

    @property
    def base_language(self) -> str:
        """The language's shortest code. Reading version 1 took any code as it was written."""
        return self.language if self.reading_version == 1 else base_language(self.language) or ""


@dataclass(frozen=True, kw_only=True)
class ReadingSettings(SplittingSettings):
    """How files are read and cleaned.

    Attributes:
        encoding: The encoding of the files.
        column: The column of a table that holds the text.
        clean: Names of cleaning rules, each for all plain text or, as `FILE=RULES`, for some files.
        bare_speech: Whether to leave out the quotation marks that those rules put around speech.
        speakers: Whose utterances to keep in CHAT files: `adults`, `all`, or speaker codes.
        min_age: The lowest age of the target child, in months.
        max_age: The highest age of the target child, in months.
        by_age: Whether to sort transcripts by the target child's age.
    """

    encoding: str = "utf-8"
    column: str | None = None
    clean: tuple[str, ...] = ("auto",)
    bare_speech: bool = False
    speakers: tuple[str, ...] = ("adults",)
    min_age: Months | None = None
    max_age: Months | None = None
    by_age: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.max_age is not None and (self.min_age or 0) > self.max_age:
            raise ValueError(f"min_age is {self.min_age:g} months, above max_age. Swap them.")


@dataclass(frozen=True, kw_only=True)
class CorpusSettings(ReadingSettings):
    """Which of the text is used. The settings are applied in this order.

    Attributes:
        exclude: Suites or files of tests, whose sentences are removed.
        count: The unit of `mix`, `max_words`, `control`, `shards` and the budget `train.words`.
        drop_duplicates: Keep only the first of equal `lines` or `documents`.
        mix: The ratio in which the sources are mixed, such as `3:1`.
        max_words: The size to which the corpus is cut.
        remove: A regular expression. The sentences that match it are removed.
        remove_if: A `module:function` to use instead of `remove`.
        add: A regular expression. The sentences of `add_from` that match it are added.
        add_if: A `module:function` to use instead of `add`.
        add_from: The corpus from which sentences are added.
        control: Instead, remove or add as many words of random sentences that do not match.
        rewrite: `reverse` or `shuffle` each sentence's words, or pass it to a `module:function`.
        shards: The number of disjoint parts into which the corpus is cut.
        shard: The part to use, counting from 1.
        seed: The seed for these random choices only.
    """

    exclude: tuple[str, ...] = ()
    count: Unit = "words"
    drop_duplicates: Literal["lines", "documents"] | None = None
    mix: Annotated[str | None, BeforeValidator(_ratio)] = None
    max_words: PositiveCount | None = None
    remove: str | None = None
    remove_if: str | None = None
    add: str | None = None
    add_if: str | None = None
    add_from: str | None = None
    control: bool = False
    rewrite: str | None = None
    shards: Annotated[PositiveCount, Field(le=1000)] = 1
    shard: PositiveCount | None = None
    seed: Count = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        number = r" *\d+(\.\d+)? *"
        if self.mix and not (re.fullmatch(f"{number}(:{number})+", self.mix) and all(self.ratio)):
            raise ValueError(f"mix is {self.mix}; give each source a share above 0, as in 3:1.")
        if self.shard and self.shard > self.shards:
            raise ValueError(
                f"shard is {self.shard} of only {self.shards}. Give more with --shards."
            )
        self._check_rearing()

    @property
    def ratio(self) -> list[float]:
        return [float(part) for part in self.mix.split(":")] if self.mix else []

    @property
    def removes(self) -> bool:
        return bool(self.remove or self.remove_if)

    @property
    def adds(self) -> bool:
        return bool(self.add or self.add_if)

    def only(self, part: type[SplittingSettings]) -> dict[str, Any]:
        """Return the values of the settings that the base class `part` declares."""
        return {field.name: getattr(self, field.name) for field in fields(part)}

    def _check_rearing(self) -> None:
        for name in ("remove", "add"):
            pattern = getattr(self, name)
            if pattern and getattr(self, f"{name}_if"):
                raise ValueError(f"{name} and {name}_if are both set. Give only one.")
            try:
                regex.compile(pattern or "")
            except regex.error as error:
                raise ValueError(f"{name} is no regular expression: {error}. Correct it.") from None
        if self.adds != bool(self.add_from):
            raise ValueError("add_from and --add (or --add-if) must be given together.")
        if self.control and not (self.removes or self.adds):
            raise ValueError("control needs --remove or --add, to know how many words to match.")
