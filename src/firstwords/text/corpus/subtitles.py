"""Reads the words of subtitles in the SubRip, WebVTT and SubStation Alpha formats."""

import html
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from itertools import dropwhile, groupby
from pathlib import Path

import pysubs2

from firstwords.core.errors import InputError
from firstwords.core.files import format_suffix, read_lines

SUBTITLE_SUFFIXES = (".srt", ".vtt", ".ass", ".ssa")
# Subtitles are parsed in memory. Those of a long film are under a megabyte.
MAX_CHARACTERS = 20_000_000
_TIMING = re.compile(r"\d ?--> ?\d")
# The time at which each word appears, in captions that roll up.
_WORD_TIME = re.compile(r"<[\d:]+\.\d+>")
_RUBY_TEXT = re.compile(r"<rt>[^<]*")
_SPEAKER_DASH = re.compile(r"(?:^|\n)\s*[-\u2013\u2014](?!\d)")


def read_subtitles(path: Path, encoding: str, changes: Counter[str]) -> Iterator[str]:
    """Yield a line for each cue in the order of time, or for each speaker that a dash marks."""
    lines = _lines(path, encoding)
    rolls_up, shown, last_line = any(map(_WORD_TIME.search, lines)), set(), ""
    for start, end, text in sorted(_cues(path, lines), key=lambda cue: cue[0]):
        # Styled subtitles draw one text in several layers.
        if (start, end, text) in shown:
            changes["subtitles: repeats, lines dropped"] += 1
            continue
        shown.add((start, end, text))
        parts = [part.strip() for part in html.unescape(text).split("\n") if part.strip()]
        if rolls_up and parts[:1] == [last_line]:
            changes["subtitles: repeats, lines dropped"] += 1
            parts = parts[1:]
        last_line = parts[-1] if parts else last_line
        turns = _SPEAKER_DASH.split("\n".join(parts))
        yield from (turn.replace("\n", " ") for turn in turns if turn.strip())


def _lines(path: Path, encoding: str) -> list[str]:
    lines, size = [], 0
    for _, line in read_lines(path, encoding):
        lines.append(line)
        size += len(line) + 1
        if size > MAX_CHARACTERS:
            raise InputError(f"{path} has over {MAX_CHARACTERS:,} characters. Use a file per film.")
    return lines


def _cues(path: Path, lines: list[str]) -> list[tuple[int, int, str]]:
    """Return each cue's start, end and text without markup."""
    kind = format_suffix(path)[1:]
    advice = "Correct it or, if it is plain text, give it the ending .txt."
    # pysubs2 takes a last line of digits for the next cue's number, so a number follows each cue.
    if kind == "vtt":
        text = "".join(_webvtt_cues(lines))
    else:
        text = re.sub(r"\n\s*\n", "\n\n", "\n".join([*lines, "", "0"]))
    with warnings.catch_warnings(action="ignore"):
        try:
            subtitles = pysubs2.SSAFile.from_string(text, kind)
            cues = [(cue.start, cue.end, cue.plaintext) for cue in subtitles if cue.is_text]
        except (ValueError, LookupError, pysubs2.Pysubs2Error) as error:
            raise InputError(f"{path} cannot be read as subtitles: {error}. {advice}") from None
    for _, _, text in cues:
        for line in filter(_TIMING.search, text.split("\n")):
            raise InputError(f"{path}: {line[:80]!r} is not a cue's start and end. {advice}")
    first = next(filter(str.strip, lines), "")
    if first and not subtitles and not first.startswith(("WEBVTT", "[Script Info]")):
        raise InputError(f"{path} is named as subtitles, but has no timed cues. {advice}")
    return cues


def _webvtt_cues(lines: list[str]) -> Iterator[str]:
    """Yield the cues without the notes, styles and identifiers, which pysubs2 takes for text."""
    for _, block in groupby(lines, bool):
        if cue := "\n".join(dropwhile(lambda line: "-->" not in line, block)):
            yield _RUBY_TEXT.sub("", _WORD_TIME.sub("", cue)) + "\n\n0\n"
