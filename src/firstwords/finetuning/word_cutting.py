"""Cuts raw text into words as a task's training file was cut.

A text is a sequence of units: runs of letters, runs of digits and other characters. A word's shape
has one sign for each unit, as `a'a` is that of "Ankara'ya". The cut is the one whose shapes were
the most probable in training.
"""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import regex

from firstwords.core.settings import PositiveCount
from firstwords.text.conllu import split_words
from firstwords.text.scripts import UNSPACED, is_unspaced

MAX_UNITS, MAX_STORED = 15, 300
NEGATION = "n't"
_LETTER = r"[\p{L}\p{M}\u200c\u200d]"
_UNITS = rf"(?P<a>{_LETTER}+)|(?P<n>\p{{N}}+)|\X"
_NEGATION_UNITS = rf"(?P<a>{_LETTER}+?(?=n['\u2019]t\b))|"
_CHARACTER_UNITS = rf"(?={UNSPACED})\X|(?P<a>(?:(?!{UNSPACED}){_LETTER})+)|"


@dataclass(frozen=True)
class WordCutter:
    """What a training file shows about words. Without `shapes`, it cuts as English treebanks do.

    Attributes:
        shapes: How many words had each shape.
        whole_words: Words with punctuation that stay whole whatever their shape, such as `mr.`.
        by_character: Whether each character of a script without spaces was a word.
    """

    shapes: dict[str, PositiveCount] | None = None
    whole_words: tuple[str, ...] = ()
    by_character: bool = False

    @classmethod
    def learned(cls, words: Iterable[str]) -> "WordCutter":
        counts, shapes, whole = Counter(map(_folded, words)), Counter[str](), []
        for word, count in counts.most_common():
            units = list(regex.finditer(_UNITS, word))
            shapes["a" if word == NEGATION else "".join(map(_sign, units))] += count
            # `no.` must not capture every sentence that ends in "no".
            is_mixed = len(units) > 1 and units[0].lastgroup == "a"
            whole += [word] if is_mixed and count > max(counts[units[0][0]], 1) else []
        unspaced = {word: count for word, count in counts.items() if is_unspaced(word)}
        single = sum(n for word, n in unspaced.items() if regex.fullmatch(r"\X", word))
        by_character = single > 0.95 * sum(unspaced.values())
        return cls(dict(shapes.most_common(MAX_STORED)), tuple(whole[:MAX_STORED]), by_character)

    def cut(self, text: str) -> list[str]:
        if self.shapes is None:
            return split_words(text)
        return [word for run in text.split() for word in self._cut_run(run)]

    def _cut_run(self, run: str) -> list[str]:
        """Cut text that has no spaces, by Viterbi's algorithm."""
        units = list(self._units.finditer(run))
        signs, best = list(map(_sign, units)), [(0.0, 0)]
        for end in range(1, len(units) + 1):
            options = []
            for start in range(max(end - MAX_UNITS, 0), end):
                word = _folded(run[units[start].start() : units[end - 1].end()])
                shape = "a" if word in self._whole_words else "".join(signs[start:end])
                if shape in self._logprobs or start == end - 1:
                    logprob = self._logprobs.get(shape, self._logprobs[""])
                    options.append((best[start][0] + logprob, start))
            best.append(max(options))
        words, end = [], len(units)
        while end:
            start = best[end][1]
            words.append(run[units[start].start() : units[end - 1].end()])
            end = start
        return words[::-1]

    @cached_property
    def _units(self) -> regex.Pattern[str]:
        negation = _NEGATION_UNITS * (NEGATION in self._whole_words)
        return regex.compile(negation + _CHARACTER_UNITS * self.by_character + _UNITS, regex.I)

    @cached_property
    def _whole_words(self) -> set[str]:
        return set(self.whole_words)

    @cached_property
    def _logprobs(self) -> dict[str, float]:
        """The empty shape stands for a unit that was never a word by itself."""
        counts = {**(self.shapes or {}), "": 0.5}
        total = sum(counts.values())
        return {shape: math.log(count / total) for shape, count in counts.items()}


def _sign(unit: regex.Match[str]) -> str:
    return unit.lastgroup or _folded(unit[0])


def _folded(word: str) -> str:
    return word.lower().replace("\u2019", "'")
