"""Rewrites sentences, for impossible languages and counterfactual corpora."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from firstwords.core.errors import InputError, shortened
from firstwords.core.fingerprints import code_fingerprint
from firstwords.core.settings import Count, validate
from firstwords.core.user_code import import_named

from .corpus.lines import normalize

BUILT_IN = ("reverse", "shuffle")
Rewrite = str | Callable[[str], str]


@dataclass(frozen=True)
class Rewriter:
    """Applies `reverse`, `shuffle`, a function, or one that is named as `module:function`.

    Words are what lies between spaces. A shuffle depends only on `seed` and on the sentence.
    """

    how: Rewrite
    seed: int = 0

    def __post_init__(self) -> None:
        if not (self.is_built_in or callable(self._function)):
            raise InputError(
                f"--rewrite is {self.how}. Give reverse, shuffle, or a function's name, as in "
                "my_module:swap_words."
            )

    @classmethod
    def of(cls, how: Rewrite | None, seed: int) -> "Rewriter | None":
        """Return the rewriter of a verb whose `--seed` serves nothing but a shuffle."""
        rewrite = cls(how, validate(Count, seed, "--seed")) if how else None
        if seed and not (rewrite and rewrite.is_built_in and rewrite.name == "shuffle"):
            raise InputError("--seed is for --rewrite shuffle. Add that, or leave it out.")
        return rewrite

    @property
    def is_built_in(self) -> bool:
        return isinstance(self.how, str) and self.how.lower() in BUILT_IN

    @property
    def name(self) -> str:
        if not isinstance(self.how, str):
            return str(getattr(self.how, "__name__", "function")).strip("<>")
        return self.how.lower() if self.is_built_in else self.how.partition(":")[2]

    @property
    def variant(self) -> str:
        """What tells a result with this rewriting from others."""
        is_seeded = self.is_built_in and self.name == "shuffle" and self.seed
        return f"rewrite-{self.name}" + (f"-{self.seed}" if is_seeded else "")

    def fingerprint(self) -> str:
        is_code = isinstance(self.how, str) and not self.is_built_in
        return code_fingerprint(str(self.how), "--rewrite") if is_code else self.variant

    @cached_property
    def _function(self) -> object:
        if isinstance(self.how, str):
            return import_named(self.how, "--rewrite") if ":" in self.how else None
        return self.how

    def __call__(self, sentence: str, shuffled_as: str | None = None) -> str:
        """Rewrite a sentence. It is shuffled as `shuffled_as` is, if both have as many words."""
        if not self.is_built_in:
            return self._by_function(sentence)
        words = sentence.split()
        if self.name == "reverse":
            words.reverse()
        else:
            random.Random(f"{self.seed} {shuffled_as or sentence}").shuffle(words)
        return " ".join(words)

    def _by_function(self, sentence: str) -> str:
        assert callable(self._function)
        try:
            text = self._function(sentence)
            rewritten = normalize(text) if isinstance(text, str) else ""
            rewritten.encode()
        except Exception as error:
            raise InputError(f"--rewrite failed on {shortened(sentence)!r}: {error!r}.") from error
        if not rewritten:
            raise InputError(
                f"--rewrite gave {shortened(repr(text), 80)} for {shortened(sentence)!r}, which is "
                "no text. Return a string with words in it. To drop sentences, use --remove-if."
            )
        return rewritten
