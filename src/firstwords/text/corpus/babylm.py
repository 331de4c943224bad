"""LTG's rules for each source of BabyLM's corpora (Samuel et al., 2023)."""

import html
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from fnmatch import fnmatch
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import ftfy

from firstwords.core.errors import InputError, suggestion
from firstwords.core.files import unpacked_name

from .books import paragraphs
from .lines import BREAK, in_chunks
from .workers import in_parallel

# Takes the lines, the counts of changes, and the name under which to count.
Layout = Callable[[Iterable[str], Counter[str], str], Iterator[str]]

_TITLE = re.compile(r"= = = (.*) = = =\s*")
_PLACE = re.compile(r"\b(is|was) an? (\w+ )?(commune|city|village|municipality|town)\b")
_BRACKETS = {"LRB": "(", "RRB": ")", "LSB": "[", "RSB": "]", "LCB": "{", "RCB": "}"}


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


def _untitled(lines: Iterable[str], changes: Counter[str], name: str) -> Iterator[str]:
    """From 2024, a line such as `= = = file = = =` starts each transcript or book."""
    for line in lines:
        if line.startswith("= = =") and _TITLE.fullmatch(line):
            changes[f"{name}: headings dropped"] += 1
            yield from (BREAK, BREAK)
        else:
            yield line


def _book(lines: Iterable[str], changes: Counter[str], name: str) -> Iterator[str]:
    return paragraphs(_untitled(lines, changes, name), changes, name)


def _stories(lines: Iterable[str], changes: Counter[str], name: str) -> Iterator[str]:
    since_break = 0
    for line in lines:
        if line.strip():
            since_break += 1
            changes[f"{name}: indents marked"] += line.startswith("    ")
            yield f"[TAB] {line.lstrip()}" if line.startswith("    ") else line
        elif since_break >= 2:
            since_break = 0
            yield BREAK


def _articles(lines: Iterable[str], changes: Counter[str], name: str) -> Iterator[str]:
    """Once titles part the articles, blank lines do not."""
    has_titles = name == "wikipedia"
    for line in lines:
        if title := _TITLE.fullmatch(line):
            has_titles = True
            yield from (BREAK, title[1])
        elif line.strip() or not has_titles:
            yield line


def _simple_articles(lines: Iterable[str], changes: Counter[str], name: str) -> Iterator[str]:
    """Thousands of stubs say only that something is a town. Each goes, with its title."""
    held: list[str] = []
    for line in _articles(lines, changes, name):
        if len(line) < 128 and _PLACE.search(line):
            blank = [before for before in held if not before.strip()]
            changes[f"{name}: stubs about places, lines dropped"] += 1 + len(held) - len(blank)
            held = blank
        else:
            yield from held
            held = [line]
    yield from held


def _unescape(line: str, times: int) -> str:
    for _ in range(times):
        line = html.unescape(line)
    return line.replace("\n", " ")


def _quote_subtitle(line: str) -> str:
    is_bracketed = line[0] + line[-1] in ("()", "[]", "{}")
    return line if is_bracketed or line[0] == '"' or line[-1] in '":' else f'"{line}"'


_SPEAKERS = substituting("speaker tags", (r"^\*?[A-Z][A-Z0-9]{0,6}:\t", ""))
_CAPITAL = each("capitals", lambda line: line[0].upper() + line[1:])
_QUOTE = each("quotation marks", lambda line: f'"{line}"')
_UNDASH = substituting("leading hyphens", (r"^-", ""))
_SUBTITLES = (*LIGHT, _UNDASH, each("quotation marks", _quote_subtitle))
_NOTES = substituting("footnote marks", (r"\[\d+\]", ""))


class Rules(NamedTuple):
    steps: Sequence[Step]
    layout: Layout = _untitled
    drops_repeats: bool = False


RULES = {
    "childes": Rules((_SPEAKERS, *FULL, _CAPITAL, _QUOTE), drops_repeats=True),
    "bnc_spoken": Rules(
        (dropping("bare punctuation", r"^\s*[.!?]\s*$"), *FULL, _CAPITAL, _QUOTE),
        drops_repeats=True,
    ),
    "switchboard": Rules((_SPEAKERS, *LIGHT, _UNDASH, _QUOTE), drops_repeats=True),
    "open_subtitles": Rules(_SUBTITLES, drops_repeats=True),
    "qed": Rules(
        (
            dropping("markup", r"&(amp;){0,2}lt;/?[a-zA-Z]|-(>|&(amp;){0,2}gt;)"),
            each("HTML entities", partial(_unescape, times=3)),
            dropping("time stamps", r"^[\W\d_]*:$"),
            *_SUBTITLES,
        ),
        drops_repeats=True,
    ),
    "cbt": Rules(
        (
            substituting(
                "treebank symbols",
                *((f"-{name}-", bracket) for name, bracket in _BRACKETS.items()),
                ("``|''", '"'),
            ),
            *FULL,
        )
    ),
    "children_stories": Rules(LIGHT, _stories),
    "gutenberg": Rules(LIGHT, _book),
    "wikipedia": Rules(
        (
            dropping("categories and files", r"^(\[\[)?(Category|File):"),
            _NOTES,
            substituting("links", (r"\[\[([^][|\n]*)(\|[^][\n]*)?\]\]", r"\1")),
            *LIGHT,
        ),
        _articles,
    ),
    "simple_wikipedia": Rules(
        (_NOTES, each("HTML entities", partial(_unescape, times=1)), *LIGHT), _simple_articles
    ),
    "light": Rules(LIGHT),
    "full": Rules(FULL),
}
_OTHER_NAMES = {"aochildes": "childes", "simple_wiki": "simple_wikipedia"}
_CHOICES = ("auto", "none", *RULES)


def source_named(name: str) -> str:
    """BabyLM's source, under the one name that it has here."""
    stem = name.lower().partition(".")[0]
    return _OTHER_NAMES.get(stem, stem)


def check_choices(clean: Sequence[str], files: Sequence[Path]) -> None:
    for entry in clean:
        pattern, _, name = entry.rpartition("=")
        if source_named(name) not in _CHOICES:
            raise InputError(
                f"--clean {entry}: there are no such rules. {suggestion(name, _CHOICES)}"
            )
        if pattern and not any(_is_named(file, pattern) for file in files):
            raise InputError(f"--clean {entry}: no file of the corpus is named {pattern}.")


def rules_for(path: Path, clean: Sequence[str]) -> str:
    """A name in `RULES`, or `none`, or else `auto` for a file that is not BabyLM's."""
    pairs = [entry.rpartition("=")[::2] for entry in clean]
    chosen = [name for pattern, name in pairs if not pattern]
    chosen += [name for pattern, name in pairs if pattern and _is_named(path, pattern)]
    if (name := source_named(chosen[-1]) if chosen else "auto") != "auto":
        return name
    # The ending counts too: someone's own wikipedia.txt is ordinary text.
    is_babylm = re.fullmatch(r"\w+\.(train|dev|test)(\.txt)?", unpacked_name(path).lower())
    source = source_named(path.name)
    return source if is_babylm and source in RULES.keys() - {"light", "full"} else "auto"


def _is_named(path: Path, pattern: str) -> bool:
    name = path.name.lower()
    return fnmatch(name, pattern.lower()) or fnmatch(name, f"{pattern.lower()}.*")


def clean_lines(lines: Iterable[str], name: str, changes: Counter[str]) -> Iterator[str]:
    rules, last = RULES[name], None
    chunks = in_chunks(rules.layout(lines, changes, name))
    for cleaned, counts in in_parallel(partial(clean_chunk, name), chunks):
        changes.update(counts)
        for line in cleaned:
            if rules.drops_repeats and line and line == last:
                changes[f"{name}: repeats, lines dropped"] += 1
            else:
                yield (last := line)


def clean_chunk(name: str, lines: list[str]) -> tuple[list[str], Counter[str]]:
    lines, counts = [line.strip() for line in lines], Counter[str]()
    for step in RULES[name].steps:
        # A line that a step has emptied goes too: left in, it would end a document.
        kept = [
            (old, new) for old, new in zip(lines, step.apply(lines), strict=True) if new or not old
        ]
        counts[f"{name}: {step.name}, lines changed"] += sum(old != new for old, new in kept)
        counts[f"{name}: {step.name}, lines dropped"] += len(lines) - len(kept)
        lines = [new for _, new in kept]
    return lines, counts
