"""Reads CHILDES transcripts, which are in the CHAT format (MacWhinney, 2000)."""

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

from .lines import CHAT_SYMBOLS, normalize, tagged
from .settings import DAYS_PER_MONTH, ReadingSettings
from .word_classes import LETTERS, PUNCTUATION, letter_of

# A transcript is parsed in memory. Real ones are under a megabyte.
MAX_CHARACTERS = 20_000_000
ADULT_MONTHS = 18 * 12
# Speakers in these roles count as adults only if their recorded age is an adult's.
_NOT_ADULTS = frozenset(
    "target_child child boy girl brother sister sibling cousin playmate teenager student "  # noqa: SIM905
    "media environment toy text non_human group unidentified uncertain".split()
)
_LABEL = re.compile(r"(@[^:]+:|[*%][^\s:]+:)\s*")
_UNUSED_TIERS = re.compile(r"\n%(?!mor:).*(\n\t.*)*")
_MAIN_TIER = re.compile(r"^\*.*(\n\t.*)*", re.MULTILINE)
# A word's part of speech, as in `bark$v`.
_WORD_CODE = re.compile(r"(?<=\w)\$[a-z:]+")
# A terminator that is written against the last word. Postcodes and a time mark may follow it.
_ATTACHED_TERMINATOR = re.compile(
    r"""(?<=[\w)\]>])(?=(\+[/"]*+)?[.?!]++(\s*+(\[\+[^][]*\]|\x15[\d_]*\x15))*+\s*$)"""
)
_UNINTELLIGIBLE = re.compile(r"\b(xxx|yyy|www)\b")
# Lengthening, pauses, stress, pitch, overlap and the other marks of conversation analysis.
_MARKS = regex.compile(r"[^\p{L}\p{M}\p{N}\u200c\u200d'\u2019.-]|[\u02c8\u02cc\u02d0]")
_PLAIN_MARKS, _PAUSES = frozenset("?!.,"), frozenset(",;‡„")
_PARTICLES = frozenset({"to", "not", "n't", "'s"})


class Transcript(NamedTuple):
    """A transcript's selected utterances, the counts of what was dropped, and all speaker codes."""

    lines: list[str]
    changes: Counter[str]
    speakers: set[str]


def age_of(path: Path, encoding: str) -> float:
    """Return the target child's age in months from the header, or infinity if it has none."""
    header = takewhile(lambda line: not line.startswith("*"), _chat_lines(path, encoding))
    return _target_age(_participants(_parse(path, "\n".join(header))))


def read_transcript(settings: ReadingSettings, path: Path) -> Transcript:
    """Read the selected speakers' utterances, with word classes where there is a %mor tier."""
    text = "\n".join(_chat_lines(path, settings.encoding))
    if settings.reading_version >= 2:
        text = _MAIN_TIER.sub(_plain_main_tier, text)
    chat = _parse(path, _UNUSED_TIERS.sub("", text))
    participants = _participants(chat)
    utterances = [utterance for utterance in chat.utterances() if utterance.participant]
    result = Transcript([], Counter(), {utterance.participant.upper() for utterance in utterances})
    if reason := _age_exclusion(_target_age(participants), settings):
        result.changes[f"CHAT: transcripts dropped {reason}"] += 1
        return result
    wanted = {
        code for code in result.speakers if _is_selected(code, participants, settings.speakers)
    }
    for utterance in utterances:
        if utterance.participant.upper() not in wanted:
            result.changes["CHAT: other speakers' utterances dropped"] += 1
            continue
        tiers, code, tokens = utterance.tiers, utterance.participant, utterance.tokens
        if not tokens and "%mor" in tiers:
            # pylangacq returns no tokens for an utterance that does not align with its %mor tier.
            result.changes["CHAT: %mor tiers that do not fit, unused"] += 1
            tokens = _parse(path, f"*{code}:\t{tiers[code]}").tokens()
        pairs = [(token.word, token.pos) for token in tokens or ()]
        words = [word for pair in pairs for word in _words(*pair)]
        if all(word in _PLAIN_MARKS for word, _ in words):
            result.changes["CHAT: utterances without words dropped"] += 1
            continue
        line = " ".join([word for word, _ in words])
        if any(tag for _, tag in pairs):
            line = tagged(line, "".join([letters for _, letters in words])[:-1])
        result.lines.append(line)
        unclear = _UNINTELLIGIBLE.findall(tiers[code])
        result.changes["CHAT: unintelligible stretches dropped"] += len(unclear)
    return result


def _plain_main_tier(tier: re.Match[str]) -> str:
    """Remove the notation that pylangacq would take for a part of a word."""
    text = _WORD_CODE.sub("", re.sub(CHAT_SYMBOLS, "", tier[0]))
    return _ATTACHED_TERMINATOR.sub(" ", text)


def _chat_lines(path: Path, encoding: str) -> Iterator[str]:
    """Yield the file's lines, restoring CHAT's tabs where an editor has put spaces."""
    size = 0
    for number, line in read_lines(path, encoding):
        size += len(line)
        if size > MAX_CHARACTERS:
            raise InputError(
                f"{path} has over {MAX_CHARACTERS:,} characters. Use one file per transcript."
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
                f"{path}, line {number}: a line of CHAT must start with @, *SPEAKER:, %tier: or a "
                "tab. Correct the line."
            )


def _parse(path: Path, text: str) -> Any:
    with warnings.catch_warnings(action="ignore"):
        try:
            return pylangacq.CHAT.from_strs([text], parallel=False, strict=False)
        except ValueError as error:
            raise InputError(f"{path} cannot be read as CHAT: {error}") from None


def _participants(chat: Any) -> dict[str, Any]:
    """Return the participants in the header, by speaker code in upper case."""
    return {each.code.upper(): each for header in chat.headers() for each in header.participants}


def _months(participant: Any) -> float | None:
    if not (age := participant and participant.age):
        return None
    return 12 * age.years + (age.months or 0) + (age.days or 0) / DAYS_PER_MONTH


def _target_age(participants: dict[str, Any]) -> float:
    targets = [each for each in participants.values() if each.role.lower() == "target_child"]
    ages = map(_months, [participants.get("CHI"), *targets])
    return next((age for age in ages if age is not None), math.inf)


def _age_exclusion(age: float, settings: ReadingSettings) -> str | None:
    """Return why a transcript of this age is dropped, or `None` if it is kept."""
    if settings.min_age is None and settings.max_age is None:
        return None
    if age == math.inf:
        return "for want of an age"
    oldest = math.inf if settings.max_age is None else settings.max_age
    return None if (settings.min_age or 0) <= age <= oldest else "by the child's age"


def _is_selected(code: str, participants: dict[str, Any], speakers: Sequence[str]) -> bool:
    """Return whether `--speakers` includes this speaker. Adults are known by age, then by role."""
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
    """Return a token's words, each with a class letter per character and one for the next space.

    Compounds are split, and CHAT's terminators become ordinary punctuation. The tag `part` means a
    participle in the older %mor grammars and a particle in the newer ones, so the word decides.
    """
    if not any(map(str.isalnum, token)):
        mark = next((mark for mark in "?!." if mark in token), "," if token in _PAUSES else "")
        return [(mark, 2 * LETTERS[PUNCTUATION])] if mark else []
    letter = letter_of("verb" if tag == "part" and token.lower() not in _PARTICLES else tag or "")
    parts = (normalize(_MARKS.sub("", part)) for part in re.split("[+_]", token))
    return [(part, letter * (len(part) + 1)) for part in parts if part]
