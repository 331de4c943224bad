"""A recipe's `corpus` section: how text is read, and which of it is used."""

import re
from dataclasses import dataclass, fields
from typing import Annotated, Any, Literal

import regex
from pydantic import BeforeValidator, Field

from firstwords.core.settings import BelowOne, Count, PositiveCount

DAYS_A_MONTH = 30


def _months(value: Any) -> Any:
    """Let CHAT's `2;6` and `2;06.15` stand for ages."""
    if match := re.fullmatch(r"(\d+);(\d*)(?:\.(\d*))?", str(value).strip()):
        years, months, days = (int(part or 0) for part in match.groups())
        return 12 * years + months + days / DAYS_A_MONTH
    return value


def _ratio(value: Any) -> Any:
    if isinstance(value, int):
        raise ValueError("YAML reads a bare 3:1 as a number; put the ratio in quotation marks")
    return ":".join(map(str, value)) if isinstance(value, list | tuple) else value


Months = Annotated[float, BeforeValidator(_months), Field(ge=0, allow_inf_nan=False)]


@dataclass(frozen=True, kw_only=True)
class SplittingSettings:
    """How lines become sentences, and how many of those are held out."""

    split_sentences: bool = True
    language: str = "en"
    held_out: BelowOne = 0.01


@dataclass(frozen=True, kw_only=True)
class ReadingSettings(SplittingSettings):
    """`clean` holds names of rules, each for all plain text or, as `FILE=RULES`, for some."""

    encoding: str = "utf-8"
    column: str | None = None
    clean: tuple[str, ...] = ("auto",)
    speakers: tuple[str, ...] = ("adults",)
    min_age: Months | None = None
    max_age: Months | None = None
    by_age: bool = False

    def __post_init__(self) -> None:
        if self.max_age is not None and (self.min_age or 0) > self.max_age:
            raise ValueError(f"min_age is {self.min_age:g} months, above max_age. Swap them.")


@dataclass(frozen=True, kw_only=True)
class CorpusSettings(ReadingSettings):
    """Applied in this order. `seed` is for what they choose at random, and for nothing else."""

    drop_duplicates: Literal["lines", "documents"] | None = None
    mix: Annotated[str | None, BeforeValidator(_ratio)] = None
    max_words: PositiveCount | None = None
    remove: str | None = None
    remove_if: str | None = None
    add: str | None = None
    add_if: str | None = None
    add_from: str | None = None
    control: bool = False
    shards: Annotated[PositiveCount, Field(le=1000)] = 1
    shard: PositiveCount | None = None
    seed: Count = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        number = r" *\d+(\.\d+)? *"
        if self.mix and not (re.fullmatch(f"{number}(:{number})+", self.mix) and all(self.ratio)):
            raise ValueError(f"mix is {self.mix}; give each source a share above 0, as in 3:1.")
        if self.shard and self.shard > self.shards:
            raise ValueError(f"shard is {self.shard}, of {self.shards}. Give more with --shards.")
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
        """The settings that one of the base classes declares."""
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
            raise ValueError("add_from needs --add or --add-if, and they need it. Give both.")
        if self.control and not (self.removes or self.adds):
            raise ValueError("control needs the --remove or --add that it is the control of.")
