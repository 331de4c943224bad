"""Reads SyntaxGym's test suites in JSON, and scores as it does (Gauthier et al., 2020)."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, TypeAdapter, ValidationError

from firstwords.core.errors import InputError
from firstwords.core.files import format_suffix, read_lines
from firstwords.core.nested import HALVES, parse_json

from .regions import Region, RegionedSentence, in_order
from .scorer import Scorer


@dataclass(frozen=True)
class _Region:
    region_number: int
    content: str


@dataclass(frozen=True)
class _Condition:
    condition_name: str
    regions: list[_Region]


@dataclass(frozen=True)
class _Item:
    item_number: int | str
    conditions: Annotated[list[_Condition], Field(min_length=1)]


@dataclass(frozen=True)
class _Prediction:
    formula: str


@dataclass(frozen=True)
class _Meta:
    metric: Literal["sum", "mean", "median", "range", "max", "min"] = "sum"


@dataclass(frozen=True)
class SyntaxGymFile:
    """The contents of a suite's file. `meta.metric` says how a region's surprisals are combined."""

    region_meta: dict[int, str]
    items: Annotated[list[_Item], Field(min_length=1)]
    predictions: list[_Prediction] = field(default_factory=list)
    meta: _Meta = field(default_factory=_Meta)

    def sentences(self, file: Path, prefix: str = "") -> list[RegionedSentence]:
        sentences = []
        for item in self.items:
            label = str(item.item_number)
            for condition in item.conditions:
                name = condition.condition_name
                place = f"{file}, item {label}, {name}"
                regions = in_order(list(map(self._region, condition.regions)), place)
                sentences.append(RegionedSentence.of(label, name, regions, place, prefix))
        return sentences

    def _region(self, region: _Region) -> Region:
        number = region.region_number
        return Region(number, self.region_meta.get(number, str(number)), region.content, {})


class _FromSecondToken(Scorer):
    """Takes a text's first token as given, and so needs no start token."""

    def _first_scored(self, encoding: Any, start: int) -> int:
        return max(super()._first_scored(encoding, start), 1)


def syntaxgym_scorer(scorer: Scorer) -> Scorer:
    """Return a scorer that gives no start token to a causal model whose makers gave it none."""
    has_start = scorer.model.expects_start_token and scorer.scoring.start_token
    if has_start or scorer.method != "causal":
        return scorer
    return _FromSecondToken(scorer.model, replace(scorer.scoring, start_token=False))


def is_syntaxgym(file: Path, encoding: str) -> bool:
    if format_suffix(file) != ".json" or not file.is_file():
        return False
    return any('"region_meta"' in line for _, line in read_lines(file, encoding))


def read_syntaxgym(file: Path, encoding: str) -> SyntaxGymFile:
    text = "\n".join(line for _, line in read_lines(file, encoding))
    try:
        return TypeAdapter(SyntaxGymFile).validate_python(parse_json(text, HALVES))
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "its top level"
        raise InputError(
            f"{file} is no suite of SyntaxGym ({where}: {first['msg']}). Correct the file."
        ) from None
    except ValueError as error:
        raise InputError(f"{file} is not valid JSON ({error}). Correct the file.") from None
