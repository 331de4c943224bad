"""QAMR and QA-SRL, whose sentences come as tokens. A context is those, joined by spaces."""

import difflib
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from firstwords.core.errors import InputError
from firstwords.core.files import read_lines
from firstwords.core.tables.read import json_records

from .items import Data, Question

QAMR_LINE = re.compile(r"[^\t]+\t[\d ]+\t\d+\t\d+\t\d+\t[^\t]+\t\d[\d ]*(\t|$)")
QAMR_SENTENCES = "wiki-sentences.tsv"


def read_qamr(path: Path, encoding: str) -> Data[Question]:
    """The writer's answer and the validators', each widened to be contiguous."""
    places = [folder / QAMR_SENTENCES for folder in path.absolute().parents[:2]]
    source = next((place for place in places if place.is_file()), None)
    if source is None:
        raise InputError(f"{path} is QAMR, and needs {QAMR_SENTENCES} beside or above it.")
    lines = (line.partition("\t") for _, line in read_lines(source))
    sentences = {name: text.split() for name, _, text in lines}
    data: Data[Question] = Data([])
    for number, line in read_lines(path, encoding):
        if not line.strip():
            continue
        place, cells = f"{path}, line {number}", line.split("\t")
        if not QAMR_LINE.match(line) or cells[0] not in sentences:
            raise InputError(f"{place} is no row of QAMR on a sentence of {source}. Correct it.")
        answers = (cell.rpartition(":")[2] for cell in cells[6:])
        indices = [list(map(int, a.split())) for a in answers if re.fullmatch(r"\d[\d ]*", a)]
        spans = [(min(each), max(each) + 1) for each in indices]
        data.items.append(_question(cells[5], sentences[cells[0]], spans, place))
    return data


def read_qasrl_bank(path: Path, encoding: str) -> Data[Question]:
    data: Data[Question] = Data([])
    for place, entry in json_records(path, encoding):
        try:
            for verb in entry["verbEntries"].values():
                for text, label in verb["questionLabels"].items():
                    valid = (j for j in label["answerJudgments"] if j["isValid"])
                    if spans := [span for judgment in valid for span in judgment["spans"]]:
                        data.items.append(_question(text, entry["sentenceTokens"], spans, place))
                    else:
                        data.counts["left_out_without_an_answer"] += 1
        except (KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{place} is not in the QA-SRL Bank's layout ({error!r}).") from None
    return data


def read_qasrl_2015(path: Path, encoding: str) -> Data[Question]:
    """Answers have no offsets there, so the match that is nearest to the verb is taken."""
    data: Data[Question] = Data([])
    words: list[str] = []
    verb = 0
    for number, line in read_lines(path, encoding):
        place, cells = f"{path}, line {number}", line.strip().split("\t")
        if len(cells) == 1:
            words = line.split() or words
        elif len(cells) == 3 and cells[0].isdecimal():
            verb = int(cells[0])
        elif len(cells) == 9:
            question = " ".join(slot for slot in cells[:7] if slot != "_") + "?"
            answers = tuple(answer.strip() for answer in cells[8].split("###"))
            span, is_exact = _nearest(answers[0], words, verb, place)
            data.counts["answers_matched_approximately"] += not is_exact
            data.items.append(replace(_question(question, words, [span], place), answers=answers))
        elif len(cells) != 2:
            raise InputError(f"{place}: a question needs seven slots, a ? and its answers.")
    return data


def _nearest(
    answer: str, words: Sequence[str], verb: int, place: str
) -> tuple[tuple[int, int], bool]:
    """The span, and whether it is exact: some published answers have slips of the pen."""
    wanted, folded = answer.casefold().split(), [word.casefold() for word in words]
    if starts := [n for n in range(len(words)) if folded[n : n + len(wanted)] == wanted]:
        start = min(starts, key=lambda n: abs(n - verb))
        return (start, start + len(wanted)), True
    spans = {
        "".join(folded[start:end]): (start, end)
        for start in range(len(words))
        for end in range(start + max(len(wanted) - 3, 1), start + len(wanted) + 5)
        if end <= len(words)
    }
    if not (close := difflib.get_close_matches("".join(wanted), spans, n=1, cutoff=0.7)):
        raise InputError(f"{place}: the answer {answer!r} is not in its sentence. Correct it.")
    return spans[close[0]], False


def _question(
    question: str, words: Sequence[str], spans: Sequence[Sequence[int]], place: str
) -> Question:
    if not all(0 <= start < end <= len(words) for start, end in spans):
        raise InputError(f"{place}: an answer lies outside its sentence of {len(words)} words.")
    context, answers = " ".join(words), [" ".join(words[start:end]) for start, end in spans]
    first = sum(len(word) + 1 for word in words[: spans[0][0]])
    return Question(
        texts=(question, context),
        answers=tuple(dict.fromkeys(answers)),
        span=(first, first + len(answers[0])),
        group=context,
        place=place,
    )
