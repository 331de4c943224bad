"""The schemes by which tags mark spans: BIO and IOB1, IOE, BIOES, BILOU, BMES and BMEWO."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import NamedTuple

from firstwords.core.errors import InputError, shortened

from .items import Span

# Each scheme's marks. In the closed schemes, a span's last word has a mark of its own.
OPEN_SCHEMES = {"BIO": "BI", "IOE": "IE"}
CLOSED_SCHEMES = {"BIOES": "BIES", "BILOU": "BILU", "BMES": "BMES", "BMEWO": "BMEW"}
CONTINUING, CLOSING = "IMEL", "ELSUW"
_FORMS = (
    re.compile(r"(?P<mark>[BIMELSUW])(?:[-_](?P<label>.+))?", re.IGNORECASE),
    re.compile(r"(?P<label>.+)[-_](?P<mark>[BIMELSUW])", re.IGNORECASE),
)


class SpanTag(NamedTuple):
    """A tag's place in its span, and the span's label. Both are empty outside any span."""

    mark: str
    label: str


@lru_cache(2**14)
def parse_tag(tag: str) -> SpanTag | None:
    """Read a tag such as `O`, `B-PER`, `PER-B` or a bare `B`. Any other gives None."""
    if tag.upper() == "O":
        return SpanTag("", "")
    match = next(filter(None, (form.fullmatch(tag) for form in _FORMS)), None)
    # seqeval too gives bare marks the label `_`.
    return SpanTag(match["mark"].upper(), match["label"] or "_") if match else None


def marks_spans(tags: Collection[str]) -> bool:
    """Say whether these distinct tags are those of a span scheme, even if some are mistyped."""
    parsed = [parse_tag(tag) for tag in tags]
    marked = [each for each in parsed if each and each.mark]
    if None not in parsed:
        marks = {each.mark for each in marked}
        return any(each.label != "_" for each in marked) or ("B" in marks and len(parsed) > 1)
    # Parts of speech may be named B, E or S, so among other tags a bare mark is no evidence.
    labelled = [each for each in marked if each.label != "_"]
    return len(labelled) >= parsed.count(None) and any(each.mark in "BI" for each in labelled)


def tag_spans(tags: Sequence[str]) -> list[Span]:
    """Decode any scheme. As in CoNLL's scorer, a tag that continues nothing opens a span."""
    spans: list[Span] = []
    is_open = False
    for number, tag in enumerate(tags):
        mark, label = parse_tag(tag) or ("", "")
        if mark and is_open and mark in CONTINUING and label == spans[-1].label:
            spans[-1] = spans[-1]._replace(end=number + 1)
        elif mark:
            spans.append(Span(number, number + 1, label))
        is_open = bool(mark) and mark not in CLOSING
    return spans


def neighbouring_tags(tags: Sequence[str]) -> tuple[list[int], list[int]]:
    """Return the numbers of the tags that leave each tag's span as it is, after it and before it.

    After `B-X` that is `I-X`, and before it `O`. Where the scheme has no such tag, it is the same.
    """
    parsed = [parse_tag(tag) or SpanTag("", "") for tag in tags]
    numbers = {tag: number for number, tag in enumerate(parsed)}
    later, earlier = [], []
    for number, (mark, label) in enumerate(parsed):
        inside = numbers.get(SpanTag("I", label), numbers.get(SpanTag("M", label), number))
        later.append(inside if mark == "B" else number)
        earlier.append(
            inside if mark and mark in CONTINUING else numbers.get(SpanTag("", ""), number)
        )
    return later, earlier


def scheme_of(sentences: Sequence[Sequence[str]]) -> str:
    """Return the name of the scheme that fits most of these tags."""
    marks = Counter(tag.mark for tags in sentences for tag in map(parse_tag, tags) if tag)
    spans = sum(len(tag_spans(tags)) for tags in sentences)
    is_closed = 2 * sum(marks[mark] for mark in CLOSING) > spans
    schemes = CLOSED_SCHEMES | OPEN_SCHEMES if is_closed else OPEN_SCHEMES
    return max(schemes, key=lambda name: sum(marks[mark] for mark in schemes[name]))


def require_one_scheme(sentences: Sequence[Sequence[str]], places: Sequence[Sequence[str]]) -> None:
    """Refuse the first tag that is outside the scheme of the others. Each tag has a place."""
    scheme = scheme_of(sentences)
    marks = (CLOSED_SCHEMES | OPEN_SCHEMES)[scheme]
    for tags, own_places in zip(sentences, places, strict=True):
        for tag, place in zip(tags, own_places, strict=True):
            if not ((parsed := parse_tag(tag)) and parsed.mark in marks):
                raise InputError(
                    f"{place}: the tag {shortened(tag)!r} is outside the file's scheme, {scheme}, "
                    f"whose tags are the letter O and {', '.join(f'{m}-X' for m in marks)}. "
                    "Correct it. If the tags do not mark spans, give --set task.spans=false."
                )
