"""CHILDES transcripts, in the CHAT format (MacWhinney, 2000)."""

import math
import re
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

import pylangacq
import regex

from firstwords.core.errors import InputError
from firstwords.core.files import read_lines

from .lines import normalize, tagged
from .settings import DAYS_A_MONTH, ReadingSettings
from .word_classes import LETTERS, PUNCTUATION, letter_of

# A transcript is parsed whole, and real ones are under a megabyte.
MAX_CHARACTERS = 20_000_000
ADULT_MONTHS = 18 * 12
# These roles count as adults only if an age says so.
_NOT_ADULTS = frozenset(
    "target_child child boy girl brother sister sibling cousin playmate teenager student "  # noqa: SIM905
    "media environment toy text non_human group unidentified uncertain".split()
)
_LABEL = re.compile(r"(@[^:]+:|[*%][^\s:]+:)\s*")
_UNUSED_TIERS = re.compile(r"\n%(?!mor:).*(\n\t.*)*")
_UNINTELLIGIBLE = re.compile(r"\b(xxx|yyy|www)\b")
# Lengthening, pauses, stress, pitch, overlap and the other marks of conversation analysis.
_MARKS = regex.compile(r"[^\p{L}\p{M}\p{N}\u200c\u200d'\u2019.-]|[\u02c8\u02cc\u02d0]")
_PLAIN_MARKS, _PAUSES = frozenset("?!.,"), frozenset(",;‡„")
_PARTICLES = frozenset({"to", "not", "n't", "'s"})


class Transcript(NamedTuple):
    lines: list[str]
    changes: Counter[str]
    speakers: set[str]


def age_of(path: Path, encoding: str) -> float:
    """The target child's, in months. An unknown one is later than any."""
    header = takewhile(lambda line: not line.startswith("*"), _lines(path, encoding))
    return _target_age(_participants(_parse(path, "\n".join(header))))


def read_transcript(settings: ReadingSettings, path: Path) -> Transcript:
    text = "\n".join(_lines(path, settings.encoding))
    chat = _parse(path, _UNUSED_TIERS.sub("", text))
    participants, utterances = _participants(chat), _spoken(chat)
    found = Transcript([], Counter(), {utterance.participant.upper() for utterance in utterances})
    if reason := _outside_ages(_target_age(participants), settings):
        found.changes[f"CHAT: transcripts dropped {reason}"] += 1
        return found
    wanted = {code for code in found.speakers if _is_wanted(code, participants, settings.speakers)}
    for utterance in utterances:
        if utterance.participant.upper() not in wanted:
            found.changes["CHAT: other speakers' utterances dropped"] += 1
            continue
        tiers, code = utterance.tiers, utterance.participant
        tokens = utterance.tokens
        if not tokens and "%mor" in tiers:
            # An utterance that does not line up with its %mor tier comes back empty.
            found.changes["CHAT: %mor tiers that do not fit, unused"] += 1
            tokens = _parse(path, f"*{code}:\t{tiers[code]}").tokens()
        pairs = [(token.word, token.pos) for token in tokens or ()]
        words = [word for pair in pairs for word in _words(*pair)]
        if all(word in _PLAIN_MARKS for word, _ in words):
            found.changes["CHAT: utterances without words dropped"] += 1
            continue
        line = " ".join([word for word, _ in words])
        if any(tag for _, tag in pairs):
            line = tagged(line, "".join([letters for _, letters in words])[:-1])
        found.lines.append(line)
        unclear = _UNINTELLIGIBLE.findall(tiers[code])
        found.changes["CHAT: unintelligible stretches dropped"] += len(unclear)
    return found


def _lines(path: Path, encoding: str) -> Iterator[str]:
    """With the tabs that CHAT asks for, where an editor has put spaces."""
    size = 0
    for number, line in read_lines(path, encoding):
        size += len(line)
        if size > MAX_CHARACTERS:
            raise InputError(
                f"{path} has over {MAX_CHARACTERS:,} characters. Give each transcript a file."
            )
        if not line.strip():
            continue
        if line[0].isspace():
            yield "\t" + line.strip()
        elif label := _LABEL.match(line):
            yield f"{label[1]}\t{line[label.end() :].rstrip()}"
        elif line[0] == "@":
            yield line.rstrip()
        else:
            raise InputError(
                f"{path}, line {number}: a line of CHAT starts with @, *SPEAKER:, %tier: or a tab. "
                "Correct it."
            )


def _parse(path: Path, text: str) -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return pylangacq.CHAT.from_strs([text], parallel=False, strict=False)
        except ValueError as error:
            raise InputError(f"{path} cannot be read as CHAT: {error}") from None


def _spoken(chat: Any) -> list[Any]:
    return [utterance for utterance in chat.utterances() if utterance.participant]


def _participants(chat: Any) -> dict[str, Any]:
    return {each.code.upper(): each for header in chat.headers() for each in header.participants}


def _months(participant: Any) -> float | None:
    if not (age := participant and participant.age):
        return None
    return 12 * age.years + (age.months or 0) + (age.days or 0) / DAYS_A_MONTH


def _target_age(participants: dict[str, Any]) -> float:
    targets = [each for each in participants.values() if each.role.lower() == "target_child"]
    ages = map(_months, [participants.get("CHI"), *targets])
    return next((age for age in ages if age is not None), math.inf)


def _outside_ages(age: float, settings: ReadingSettings) -> str | None:
    if settings.min_age is None and settings.max_age is None:
        return None
    if age == math.inf:
        return "for want of an age"
    oldest = math.inf if settings.max_age is None else settings.max_age
    return None if (settings.min_age or 0) <= age <= oldest else "by the child's age"


def _is_wanted(code: str, participants: dict[str, Any], speakers: Sequence[str]) -> bool:
    asked = {name.upper() for name in speakers}
    if "ALL" in asked or code in asked:
        return True
    if "ADULTS" not in asked:
        return False
    if (age := _months(participants.get(code))) is not None:
        return age >= ADULT_MONTHS
    role = participants[code].role.lower() if code in participants else ""
    return code != "CHI" and role not in _NOT_ADULTS


@lru_cache(2**16)
def _words(token: str, tag: str | None) -> list[tuple[str, str]]:
    """Each word with its classes, and its space's. Compounds fall apart, and endings turn plain."""
    if not any(map(str.isalnum, token)):
        mark = next((mark for mark in "?!." if mark in token), "," * (token in _PAUSES))
        return [(mark, 2 * LETTERS[PUNCTUATION])] if mark else []
    # `part` is a participle in the older grammars, and a particle in the newer.
    letter = letter_of("verb" if tag == "part" and token.lower() not in _PARTICLES else tag or "")
    parts = (normalize(_MARKS.sub("", part)) for part in re.split("[+_]", token))
    return [(part, letter * (len(part) + 1)) for part in parts if part]
