"""Cleans text by LTG's rules for each source of the BabyLM corpora (Samuel et al., 2023).

The steps of the `LIGHT` and `FULL` cleaning come first. `RULES` then combines them with each
source's own steps, and with a layout function that finds the source's document boundaries.
"""

import html
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from fnmatch import fnmatch
from functools import cache, partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import ftfy

from firstwords.core.errors import InputError, suggestion
from firstwords.core.files import uncompressed_name

from .books import is_wrapped, paragraphs
from .lines import BREAK, CHAT_SYMBOLS, in_chunks
from .settings import ReadingSettings
from .workers import in_parallel

# Finds a file's documents, given its lines, the counter of changes and the source's name.
Layout = Callable[[Iterable[str], Counter[str], str], Iterator[str]]

LAYOUT_SAMPLE_LINES = 2000
_TITLE = re.compile(r"= = = (.*) = = =\s*")
_PLACE_STUB = re.compile(r"\b(is|was) an? (\w+ )?(commune|city|village|municipality|town)\b")
_BRACKETS = {"-LRB-": "(", "-RRB-": ")", "-LSB-": "[", "-RSB-": "]", "-LCB-": "{", "-RCB-": "}"}


class CleaningStep(NamedTuple):
    """A named edit. `apply` returns the new text of each line, or `None` to drop the line."""

    name: str
    apply: Callable[[list[str]], list[Any]]


def per_line(name: str, change: Callable[[str], str | None]) -> CleaningStep:
    """Make a step that applies `change` to each line that is not blank."""
    return CleaningStep(name, lambda lines: [line and change(line) for line in lines])


def dropping(name: str, pattern: str) -> CleaningStep:
    """Make a step that drops the lines in which `pattern` is found."""
    search = re.compile(pattern).search
    return per_line(name, lambda line: None if search(line) else line)


def substituting(name: str, *pairs: tuple[str, str]) -> CleaningStep:
    """Make a step that applies (pattern, replacement) pairs in order.

    No pattern may match a newline, because the lines are processed as one string for speed.
    """

    def substitute(text: str) -> str:
        for pattern, replacement in pairs:
            text = re.sub(pattern, replacement, text, flags=re.MULTILINE)
        return text

    return CleaningStep(name, partial(_as_one_text, substitute))


def _as_one_text(change: Callable[[str], str], lines: list[str]) -> list[str]:
    """Apply `change` to the joined lines, with a guard line at each end to protect blank ones."""
    return [line.strip() for line in change("\n".join(["#", *lines, "#"])).split("\n")[1:-1]]


def repair(line: str) -> str:
    """Fix broken Unicode with ftfy, which can skip printable ASCII without HTML entities."""
    if line.isascii() and line.isprintable() and "&" not in line:
        return line.strip()
    return ftfy.fix_text(line).replace("\n", " ").strip()


def space_quotes(line: str) -> str:
    """Move the spaces inside double quotation marks to the outside.

    A line that needs many edits is left alone: its first mark probably closes a quotation from the
    line before.
    """
    count = line.count('"')
    if not count or count % 2 or '""' in line or '" "' in line:
        return line
    parts, edits = line.split('"'), 0
    for number in range(1, len(parts), 2):
        before, inside, after = parts[number - 1 : number + 2]
        needs_before, needs_after = before[-1:] not in ("", " "), after[:1].isalnum()
        edits += needs_before + needs_after + inside.startswith(" ") + inside.endswith(" ")
        parts[number - 1] = f"{before} " if needs_before else before
        parts[number] = inside.strip(" ")
        parts[number + 1] = f" {after}" if needs_after else after
    return line if edits > max(2, count * 2 / 3) else '"'.join(parts)


@cache
def _moses() -> Any:
    from sacremoses import MosesPunctNormalizer

    return MosesPunctNormalizer()


_LETTER, _LETTER_OR_DIGIT = r"[^\W\d_]", r"[^\W_]"
LIGHT = (per_line("Unicode repair", repair),)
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
    per_line("spaces around quotations", space_quotes),
    CleaningStep("Moses punctuation", partial(_as_one_text, lambda text: _moses().normalize(text))),
    *LIGHT,
)


def _split_at_headings(lines: Iterable[str], changes: Counter[str], name: str) -> Iterator[str]:
    """Start a document at each `= = = file = = =` heading, as BabyLM has had since 2024."""
    for line in lines:
        if line.startswith("= = =") and _TITLE.fullmatch(line):
            changes[f"{name}: headings dropped"] += 1
            yield from (BREAK, BREAK)
        else:
            yield line


def _wrapped_layout(lines: Iterable[str], changes: Counter[str], name: str) -> Iterator[str]:
    return paragraphs(_split_at_headings(lines, changes, name), changes, name)


def _book_layout(lines: Iterable[str], changes: Counter[str], name: str) -> Iterator[str]:
    """Unwrap the books of 2023. Those of later years have headings, and a paragraph a line."""
    rest = iter(lines)
    first = list(islice(rest, LAYOUT_SAMPLE_LINES))
    needs_unwrapping = is_wrapped(first) and not any(map(_TITLE.fullmatch, first))
    layout = _wrapped_layout if needs_unwrapping else _split_at_headings
    return layout(chain(first, rest), changes, name)


def _story_layout(lines: Iterable[str], changes: Counter[str], name: str) -> Iterator[str]:
    """Mark indents with `[TAB]`, and end a story at a blank line unless it follows the title."""
    story_lines = 0
    for line in lines:
        if line.strip():
            story_lines += 1
            changes[f"{name}: indents marked"] += line.startswith("    ")
            yield f"[TAB] {line.lstrip()}" if line.startswith("    ") else line
        elif story_lines >= 2:
            story_lines = 0
            yield BREAK


def _article_layout(lines: Iterable[str], changes: Counter[str], name: str) -> Iterator[str]:
    """Start a document at each title. Blank lines end documents only in files without titles."""
    has_titles = name == "wikipedia"
    for line in lines:
        if title := _TITLE.fullmatch(line):
            has_titles = True
            yield from (BREAK, title[1])
        elif line.strip() or not has_titles:
            yield line


def _simple_article_layout(lines: Iterable[str], changes: Counter[str], name: str) -> Iterator[str]:
    """Also drop the thousands of stubs that only say that a place is a town, and their titles."""
    pending: list[str] = []
    for line in _article_layout(lines, changes, name):
        if len(line) < 128 and _PLACE_STUB.search(line):
            blank = [before for before in pending if not before.strip()]
            changes[f"{name}: stubs about places, lines dropped"] += 1 + len(pending) - len(blank)
            pending = blank
        else:
            yield from pending
            pending = [line]
    yield from pending


def _unescape(line: str, times: int) -> str:
    for _ in range(times):
        line = html.unescape(line)
    return line.replace("\n", " ")


def _quote_subtitle(line: str) -> str:
    is_bracketed = line[0] + line[-1] in ("()", "[]", "{}")
    return line if is_bracketed or line[0] == '"' or line[-1] in '":' else f'"{line}"'


_SPEAKERS = substituting("speaker tags", (r"^\*?[A-Z][A-Z0-9]{0,6}:\t", ""))
# The organisers put the transcribers' remarks in square brackets, and kept some dependent tiers.
_TRANSCRIPT_MARKUP = (
    substituting("speaker tags", (r"^[A-Z][A-Z0-9]{0,6}:\t|(?<!\S)\*\w+:(?!\S)", "")),
    substituting("dependent tiers", (r"(?<!\S)%[a-z]{3,}:.*", "")),
    # A remark may hold another, or have lost one end where the file was cut.
    substituting("stage directions", *[(r"\[[^][\n]*\]", "")] * 2, (r"^[^[\n]*\]|\[.*", "")),
    substituting("CHAT's symbols", (CHAT_SYMBOLS, ""), (r"(?<=[^\W\d])\+(?=[^\W\d])", " ")),
    # The organisers put an apostrophe for sounds that were left out, so `tha(t)'s` has two.
    substituting("shortened words", ("''", "'"), (r"\(([a-z]*'[a-z]*)\)", r"\1")),
    substituting("own quotation marks", (r'^"([^"\n]*)"?$', r"\1")),
    dropping("bare punctuation", r"^\W*$"),
)
_REMARKS = substituting("transcribers' remarks", (r"\*.*", ""))
_CAPITAL = per_line("capitals", lambda line: line[0].upper() + line[1:])
_QUOTE = per_line("quotation marks", lambda line: f'"{line}"')
_QUOTE_SUBTITLE = per_line("quotation marks", _quote_subtitle)
_UNDASH = substituting("leading hyphens", (r"^-", ""))
_SUBTITLES = (*LIGHT, _UNDASH, _QUOTE_SUBTITLE)
_SUBTITLE_STYLES = substituting("style tags", (r"\{\\[^{}\n]*\}", ""))
_WIKI_TAGS = substituting(
    "tags", (r" ?</?(br|section|(only|no)include|includeonly|ref|nowiki|mapframe)\b[^<>\n]*>", " ")
)
_FOOTNOTES = substituting("footnote marks", (r"\[\d+\]", ""))
_ENTITIES = per_line("HTML entities", partial(_unescape, times=1))
_BARE_PUNCTUATION = dropping("bare punctuation", r"^\s*[.!?]\s*$")
_QED_MARKUP = (
    dropping("markup", r"&(amp;){0,2}lt;/?[a-zA-Z]|-(>|&(amp;){0,2}gt;)"),
    per_line("HTML entities", partial(_unescape, times=3)),
    dropping("time stamps", r"^[\W\d_]*:$"),
)
_WIKI_MARKUP = (
    dropping("categories and files", r"^(\[\[)?(Category|File):"),
    _FOOTNOTES,
    substituting("links", (r"\[\[([^][|\n]*)(\|[^][\n]*)?\]\]", r"\1")),
)
_TREEBANK_SYMBOLS = substituting("treebank symbols", *_BRACKETS.items(), ("``|''", '"'))


class CleaningRules(NamedTuple):
    """How one source is cleaned. `drops_repeats` drops a line that equals the one before it."""

    steps: Sequence[CleaningStep]
    layout: Layout = _split_at_headings
    drops_repeats: bool = False


RULES = {
    "childes": CleaningRules((*_TRANSCRIPT_MARKUP, *FULL, _CAPITAL, _QUOTE), drops_repeats=True),
    "bnc_spoken": CleaningRules((_BARE_PUNCTUATION, *FULL, _CAPITAL, _QUOTE), drops_repeats=True),
    "switchboard": CleaningRules(
        (_SPEAKERS, _REMARKS, *LIGHT, _UNDASH, _QUOTE), drops_repeats=True
    ),
    "open_subtitles": CleaningRules((_SUBTITLE_STYLES, *_SUBTITLES), drops_repeats=True),
    "qed": CleaningRules((*_QED_MARKUP, *_SUBTITLES), drops_repeats=True),
    "cbt": CleaningRules((_TREEBANK_SYMBOLS, *FULL)),
    "children_stories": CleaningRules(LIGHT, _story_layout),
    "gutenberg": CleaningRules(LIGHT, _book_layout),
    "wikipedia": CleaningRules((*_WIKI_MARKUP, *LIGHT), _article_layout),
    "simple_wikipedia": CleaningRules(
        (_FOOTNOTES, _ENTITIES, _WIKI_TAGS, *LIGHT), _simple_article_layout
    ),
    "light": CleaningRules(LIGHT),
    "full": CleaningRules(FULL),
}
# Where version 1 of the reading rules differs.
_FIRST_RULES = RULES | {
    "childes": RULES["childes"]._replace(steps=(_SPEAKERS, *FULL, _CAPITAL, _QUOTE)),
    "switchboard": RULES["switchboard"]._replace(steps=(_SPEAKERS, *LIGHT, _UNDASH, _QUOTE)),
    "open_subtitles": RULES["open_subtitles"]._replace(steps=_SUBTITLES),
    "gutenberg": RULES["gutenberg"]._replace(layout=_wrapped_layout),
    "simple_wikipedia": RULES["simple_wikipedia"]._replace(steps=(_FOOTNOTES, _ENTITIES, *LIGHT)),
}
_ALIASES = {"aochildes": "childes", "simple_wiki": "simple_wikipedia"}
_CHOICES = ("auto", "none", *RULES)


def canonical_source_name(name: str) -> str:
    """Return the canonical name of a BabyLM source, given its file name or an alias."""
    stem = name.lower().partition(".")[0]
    return _ALIASES.get(stem, stem)


def check_choices(clean: Sequence[str], files: Sequence[Path]) -> None:
    """Check that each `--clean` entry names known rules and, if it has a pattern, some file."""
    for entry in clean:
        pattern, _, name = entry.rpartition("=")
        if canonical_source_name(name) not in _CHOICES:
            raise InputError(f"--clean {entry}: unknown rules. {suggestion(name, _CHOICES)}")
        if pattern and not any(_is_named(file, pattern) for file in files):
            raise InputError(f"--clean {entry}: no file of the corpus is named {pattern}.")


def rules_for(path: Path, clean: Sequence[str]) -> str:
    """Choose a file's rules: a key of `RULES`, `none`, or `auto` if it is not a BabyLM file.

    The last `--clean` entry for this file wins, then the last general one. Otherwise the file's
    whole name decides, extension included, because a user's own wikipedia.txt is ordinary text.
    """
    entries = [entry.rpartition("=") for entry in clean]
    general = [name for pattern, _, name in entries if not pattern]
    specific = [name for pattern, _, name in entries if pattern and _is_named(path, pattern)]
    if (name := canonical_source_name(["auto", *general, *specific][-1])) != "auto":
        return name
    is_babylm = re.fullmatch(r"\w+\.(train|dev|test)(\.txt)?", uncompressed_name(path).lower())
    source = canonical_source_name(path.name)
    return source if is_babylm and source in RULES.keys() - {"light", "full"} else "auto"


def _is_named(path: Path, pattern: str) -> bool:
    name = path.name.lower()
    return fnmatch(name, pattern.lower()) or fnmatch(name, f"{pattern.lower()}.*")


def _rules(name: str, settings: ReadingSettings) -> CleaningRules:
    rules = (_FIRST_RULES if settings.reading_version == 1 else RULES)[name]
    left_out = (_QUOTE, _QUOTE_SUBTITLE) if settings.bare_speech else ()
    return rules._replace(steps=[step for step in rules.steps if step not in left_out])


def clean_lines(
    lines: Iterable[str], name: str, changes: Counter[str], settings: ReadingSettings
) -> Iterator[str]:
    """Yield the lines as cleaned by the rules called `name`, and count the edits in `changes`."""
    rules, last = _rules(name, settings), None
    chunks = in_chunks(rules.layout(lines, changes, name))
    for cleaned, counts in in_parallel(partial(clean_chunk, name, settings=settings), chunks):
        changes.update(counts)
        for line in cleaned:
            if rules.drops_repeats and line and line == last:
                changes[f"{name}: repeats, lines dropped"] += 1
            else:
                last = line
                yield line


def clean_chunk(
    name: str, lines: list[str], settings: ReadingSettings | None = None
) -> tuple[list[str], Counter[str]]:
    """Apply the steps of the rules called `name`, and return the lines and the counts of edits.

    A line that a step empties is dropped, because a blank line would end the document.
    """
    lines, counts = [line.strip() for line in lines], Counter[str]()
    for step in _rules(name, settings or ReadingSettings()).steps:
        pairs = zip(lines, step.apply(lines), strict=True)
        kept = [(old, new) for old, new in pairs if new or not old]
        counts[f"{name}: {step.name}, lines changed"] += sum(old != new for old, new in kept)
        counts[f"{name}: {step.name}, lines dropped"] += len(lines) - len(kept)
        lines = [new for _, new in kept]
    return lines, counts
