"""LTG's light and full cleaning (Samuel et al., 2023), as steps over many lines at once."""

import re
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import ftfy


class Step(NamedTuple):
    """`apply` gives each line anew, or `None` to drop it."""

    name: str
    apply: Callable[[list[str]], list[Any]]


def each(name: str, change: Callable[[str], str | None]) -> Step:
    """A blank line stays as it is."""
    return Step(name, lambda lines: [line and change(line) for line in lines])


def dropping(name: str, pattern: str) -> Step:
    search = re.compile(pattern).search
    return each(name, lambda line: None if search(line) else line)


def substituting(name: str, *pairs: tuple[str, str]) -> Step:
    """No pattern may match a line end: the lines go through as one text, which is far quicker."""
    return Step(name, partial(_as_one_text, partial(_substitute, pairs)))


def _substitute(pairs: tuple[tuple[str, str], ...], text: str) -> str:
    for pattern, replacement in pairs:
        text = re.sub(pattern, replacement, text, flags=re.MULTILINE)
    return text


def _as_one_text(change: Callable[[str], str], lines: list[str]) -> list[str]:
    # The marks keep blank lines at either end from being stripped.
    return [line.strip() for line in change("\n".join(["#", *lines, "#"])).split("\n")[1:-1]]


def repair(line: str) -> str:
    """Printable ASCII without an entity has nothing for ftfy to find."""
    if line.isascii() and line.isprintable() and "&" not in line:
        return line.strip()
    return ftfy.fix_text(line).replace("\n", " ").strip()


def space_quotes(line: str) -> str:
    """Move the spaces inside double quotation marks to the outside."""
    count = line.count('"')
    if not count or count % 2 or '""' in line or '" "' in line:
        return line
    parts, edits = line.split('"'), 0
    for number in range(1, len(parts), 2):
        before, inside, after = parts[number - 1 : number + 2]
        needs_before, needs_after = before[-1:] not in ("", " "), after[:1].isalnum()
        edits += needs_before + needs_after + inside.startswith(" ") + inside.endswith(" ")
        parts[number - 1 : number + 2] = (
            before + " " * needs_before,
            inside.strip(" "),
            " " * needs_after + after,
        )
    # So many edits suggest that the first mark closes a quotation from the line before.
    return line if edits > max(2, count * 2 / 3) else '"'.join(parts)


@cache
def _moses() -> Any:
    from sacremoses import MosesPunctNormalizer

    return MosesPunctNormalizer()


_LETTER, _LETTER_OR_DIGIT = r"[^\W\d_]", r"[^\W_]"
LIGHT = (each("Unicode repair", repair),)
FULL = (
    substituting(
        "spaces removed",
        (r"[^\S\n]{2,}|[^\S\n ]", " "),
        (r" ([.,;:!?)\]}])", r"\1"),
        (r"([(\[{]) ", r"\1"),
        (r"([$£€¥]) (?=\d)", r"\1"),
        (r"(?<=\d) %", "%"),
    ),
    substituting(
        "spaces added",
        (r"\.(?=[A-ZÀ-ÖØ-Þ])", ". "),
        (rf",(?={_LETTER})", ", "),
        (rf"(\.\.\.|…|[?!;%)\]}}])(?={_LETTER_OR_DIGIT})", r"\1 "),
        (rf":(?={_LETTER})|:(?<!\d:)(?=\d)", ": "),
    ),
    substituting("clitics reattached", (r" (n't|'ll|'re|'ve|'m|'s|'d)(?=[ ,.])", r"\1")),
    each("spaces around quotations", space_quotes),
    Step("Moses punctuation", partial(_as_one_text, lambda text: _moses().normalize(text))),
    *LIGHT,
)
