"""Formulas over the surprisals of regions, in SyntaxGym's syntax. They are parsed, never run.

    truth      = comparison {("&" | "|") comparison}
    comparison = sum [("<" | ">" | "=") sum]
    sum        = product {("+" | "-") product}
    product    = factor {("*" | "/") factor}
    factor     = "(" region ";%" condition "%)" | number | "-" factor | a truth or a sum in brackets

As in SyntaxGym, `&` and `|` bind alike, from the left. Regions by name, `*`, `/` and the sign are
additions.
"""

import math
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

import numpy as np

from firstwords.core.errors import InputError, shortened

from .choices import TIE_NATS

MAX_CHARACTERS, MAX_DEPTH = 10_000, 30
WHOLE_SENTENCE = "*"
_TOKEN = re.compile(
    r"""\s*+(?: \(\s*+ (?P<region>[^();%]++) ;\s*+ %(?P<condition>[^%]++)% \s*+\)
    | (?P<number>(?:\d++\.?+\d*+|\.\d++)(?:[eE][-+]?\d++)?) | (?P<symbol>\S) )""",
    re.VERBOSE,
)
_CLOSING = {"(": ")", "[": "]"}
_OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "&": operator.and_,
    "|": operator.or_,
    # Equal texts differ by rounding, which must decide nothing.
    "<": lambda a, b: a < b - TIE_NATS,
    ">": lambda a, b: a > b + TIE_NATS,
    "=": lambda a, b: np.isclose(a, b, rtol=1e-5, atol=1e-3),  # SyntaxGym's tolerances
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
}
# From the loosest to the tightest.
_LEVELS = ("&|", "<>=", "+-", "*/")


class Reference(NamedTuple):
    """A region, by its name or number, in a condition."""

    region: str
    condition: str

    def __str__(self) -> str:
        return f"({self.region};%{self.condition}%)"


# In postfix order: a value to push, or an operation on the last two.
Step = Reference | float | str


@dataclass(frozen=True)
class Formula:
    """A parsed formula. It `is_truth` if it compares, and otherwise it gives a number."""

    text: str
    steps: tuple[Step, ...]
    is_truth: bool

    @classmethod
    def parse(cls, text: str, owner: str) -> "Formula":
        """Parse a formula. Messages say that it is `owner`'s."""
        parser = _Parser(text, owner)
        is_truth = parser.whole()
        return cls(text.strip(), tuple(parser.steps), is_truth)

    @property
    def references(self) -> list[Reference]:
        return list(dict.fromkeys(step for step in self.steps if isinstance(step, Reference)))

    @property
    def tests_equality(self) -> bool:
        return "=" in self.steps

    def __call__(self, surprisals: Mapping[Reference, Any]) -> Any:
        """Return the value for each item, given an array over the items for each reference."""
        return _evaluate(self.steps, surprisals)


def _evaluate(steps: Sequence[Step], surprisals: Mapping[Reference, Any]) -> Any:
    stack: list[Any] = []
    for step in steps:
        if isinstance(step, str):
            stack[-2:] = [_OPERATIONS[step](*stack[-2:])]
        else:
            stack.append(surprisals[step] if isinstance(step, Reference) else step)
    return stack[0]


class _Parser:
    """A recursive-descent parser. Each rule adds to `steps`, and returns whether it is a truth."""

    def __init__(self, text: str, owner: str) -> None:
        self.text, self.owner, self.at = text.strip(), owner, 0
        if len(text) > MAX_CHARACTERS:
            raise InputError(f"{owner} has over {MAX_CHARACTERS:,} characters. Shorten it.")
        self.tokens = list(_TOKEN.finditer(self.text))
        self.steps: list[Step] = []

    def whole(self) -> bool:
        is_truth = self._operations(0, 0)
        if self.at < len(self.tokens):
            self._fail("expected an operator, such as - or >")
        if not any(isinstance(step, Reference) for step in self.steps):
            self._fail("it names no region")
        return is_truth

    def _operations(self, level: int, depth: int) -> bool:
        if level == len(_LEVELS):
            return self._factor(depth)
        is_truth = self._operations(level + 1, depth)
        while symbol := self._take(_LEVELS[level]):
            first, place = len(self.steps), self.at - 1
            sides = {is_truth, self._operations(level + 1, depth)}
            if sides != {symbol in "&|"}:
                wanted = "comparisons" if symbol in "&|" else "numbers"
                self._fail(f"{symbol} needs {wanted} on both sides", place)
            right = self.steps[first:]
            is_number = not any(isinstance(step, Reference) for step in right)
            if symbol == "/" and not (is_number and _evaluate(right, {})):
                self._fail("/ needs a number other than 0 after it", place)
            self.steps.append(symbol)
            is_truth = symbol in "&|<>="
        return is_truth

    def _factor(self, depth: int) -> bool:
        if depth > MAX_DEPTH:
            self._fail(f"brackets and signs are nested over {MAX_DEPTH} deep")
        if opening := self._take("(["):
            is_truth = self._operations(0, depth + 1)
            if not self._take(_CLOSING[opening]):
                self._fail(f"expected {_CLOSING[opening]}, or a region such as (3;%gap%)")
            return is_truth
        if self._take("-"):
            if self._factor(depth + 1):
                self._fail("a comparison cannot be negative", self.at - 1)
            self.steps += [-1.0, "*"]
            return False
        token = self.tokens[self.at] if self.at < len(self.tokens) else None
        if token and token["region"]:
            self.steps.append(Reference(token["region"].strip(), token["condition"].strip()))
        elif token and token["number"] and math.isfinite(float(token["number"])):
            self.steps.append(float(token["number"]))
        else:
            self._fail("expected a number, or a region in a condition, such as (verb;%gap%)")
        self.at += 1
        return False

    def _take(self, symbols: str) -> str:
        """Pass the next token if it is one of these symbols, and return it."""
        symbol = self.tokens[self.at]["symbol"] if self.at < len(self.tokens) else None
        if not (symbol and symbol in symbols):
            return ""
        self.at += 1
        return str(symbol)

    def _fail(self, problem: str, at: int | None = None) -> NoReturn:
        tokens = self.tokens[self.at if at is None else at :]
        where = (
            f"at {shortened(self.text[tokens[0].start() :].strip(), 30)!r}"
            if tokens
            else "at its end"
        )
        raise InputError(f"{self.owner} is {shortened(self.text)!r}: {where}, {problem}.")
