"""Reads extractive question-answering data: tables, SQuAD, QAMR and QA-SRL.

QAMR and QA-SRL come tokenized, so their context is the sentence's tokens joined by spaces.
"""

import difflib
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, Field, ValidationError

from firstwords.core.errors import InputError
from firstwords.core.files import format_suffix, read_lines
from firstwords.core.tables.read import read_table
from firstwords.core.tables.table import Table, is_blank, normalize_column

from .columns import usual_column
from .items import Data, Question

CONTEXT = (("context",), ("passage", "paragraph", "sentence", "text"))
QUESTION_COLUMNS = ("question", *CONTEXT[0], *CONTEXT[1], "answer", "answers")
QAMR_LINE = re.compile(r"[^\t]+\t[\d ]+\t\d+\t\d+\t\d+\t[^\t]+\t\d[\d ]*(\t|$)")
QAMR_SENTENCES = "wiki-sentences.tsv"
_INDICES = re.compile(r"\d{1,9}( +\d{1,9})* *")

Text = Annotated[str, Field(pattern=r"\S")]
Layout = TypeVar("Layout", bound=BaseModel)


class _SquadAnswer(BaseModel):
    text: Text
    answer_start: int | None = None


class _SquadQuestion(BaseModel):
    question: Text
    answers: list[_SquadAnswer]
    id: str | int | None = None


class _SquadParagraph(BaseModel):
    context: str
    qas: list[_SquadQuestion]


class _SquadArticle(BaseModel):
    paragraphs: list[_SquadParagraph]


class _Squad(BaseModel):
    data: list[_SquadArticle]


class _Judgment(BaseModel):
    is_valid: bool = Field(alias="isValid")
    spans: list[tuple[int, int]] | None = None


class _BankQuestion(BaseModel):
    judgments: list[_Judgment] = Field(alias="answerJudgments")


class _BankVerb(BaseModel):
    questions: dict[Text, _BankQuestion] = Field(alias="questionLabels")


class _BankSentence(BaseModel):
    words: list[str] = Field(alias="sentenceTokens")
    verbs: dict[str, _BankVerb] = Field(alias="verbEntries")


def read_questions(
    path: Path, encoding: str, context_column: str | None, takes_first: bool
) -> Data[Question]:
    """Read a file of questions, whose format is recognized by its suffix and its first line.

    `context_column` and `takes_first` are for a table, as in `unanswered`.
    """
    suffix = format_suffix(path)
    lines = () if suffix in (".xlsx", ".xls", ".ods", ".parquet") else read_lines(path, encoding)
    texts = (line for _, line in lines)
    start = "\n".join(texts) if suffix == ".json" else next(filter(str.strip, texts), "")
    is_list_of_rows = '"paragraphs"' not in start and '"question"' in start.lower()
    if suffix == ".json" and not is_list_of_rows:
        return _squad(path, start)
    if reader := benchmark_reader(suffix, start):
        return reader(path, encoding)
    table = read_table(path, [*QUESTION_COLUMNS, context_column or "context"], encoding)
    return _from_table(table, context_column, takes_first)


def benchmark_reader(suffix: str, first_line: str) -> Callable[[Path, str], Data[Question]] | None:
    """Return the reader for a file of QA-SRL or QAMR, whose contexts are in no plain column."""
    if suffix == ".qa":
        return read_qasrl_2015
    if '"sentenceTokens"' in first_line:
        return read_qasrl_bank
    return read_qamr if QAMR_LINE.match(first_line) else None


def unanswered(
    table: Table, context_column: str | None, takes_first: bool = False, used: Sequence[str] = ()
) -> Data[Question]:
    """Return a question for each row. All columns but the texts and those in `used` are kept.

    Several columns that could be the context are an error, unless `takes_first` is set.
    """
    tiers = [[context_column]] if context_column else CONTEXT
    question = table.require("question")
    context = usual_column(table, tiers, "task.context_column", takes_first)
    others = [name for name in table.columns if name not in (question, context, *used)]
    pairs, items = zip(table.labels(question), table.texts(context), strict=True), []
    for texts, (place, cells) in zip(pairs, table.records, strict=True):
        columns = {name: cells.get(name) for name in others}
        items.append(Question(texts=texts, group=texts[1], place=place, columns=columns))
    return Data(items, layout=f"a table of questions: columns {question}, {context} (context)")


def _from_table(table: Table, context_column: str | None, takes_first: bool) -> Data[Question]:
    columns = [
        n for n in table.columns if re.fullmatch(r"answers?(_?\d+|_text)?", normalize_column(n))
    ]
    if not columns:
        table.require("answer")
    has_starts = table.find("answer_start")
    starts = table.numbers("answer_start") if has_starts else [None] * len(table.records)
    asked = unanswered(table, context_column, takes_first, [*columns, has_starts or ""])
    layout = f"{asked.layout}, {' and '.join(columns)} (answers)"
    data: Data[Question] = Data([], layout=f"{layout}, {has_starts}" if has_starts else layout)
    for item, start, (place, cells) in zip(asked.items, starts, table.records, strict=True):
        answers: list[Any] = []
        for name in columns:
            cell: Any = cells.get(name)
            if isinstance(cell, dict):  # as Hugging Face's data sets have SQuAD
                start, cell = next(iter(_as_list(cell.get("answer_start"))), None), cell.get("text")
            answers += _as_list(cell)
        texts = [str(answer) for answer in answers if not is_blank(answer)]
        if start is None:
            texts = [text.strip() for text in texts]
        if not texts:
            raise InputError(f"{place}: the answer is missing. Add it.")
        _add_answered(data, item, texts, None if is_blank(start) else start)
    return data


def _as_list(cell: Any) -> list[Any]:
    return cell if isinstance(cell, list) else [cell]


def _parsed(layout: type[Layout], text: str, place: object, whose: str) -> Layout:
    """Parse JSON that must have a data set's layout, and name the first entry that does not."""
    try:
        return layout.model_validate_json(text)
    except ValidationError as error:
        first = error.errors()[0]
        problem = ": ".join(filter(None, [".".join(map(str, first["loc"])), first["msg"]]))
        raise InputError(f"{place} is not in {whose} layout ({problem}). Correct it.") from None


def _squad(path: Path, text: str) -> Data[Question]:
    data: Data[Question] = Data([], layout="SQuAD's JSON")
    articles = _parsed(_Squad, text, path, "SQuAD's").data
    for paragraph in (paragraph for article in articles for paragraph in article.paragraphs):
        for number, asked in enumerate(paragraph.qas, 1):
            if not asked.answers:
                data.counts["left_out_without_an_answer"] += 1
                continue
            context = paragraph.context
            item = Question(
                texts=(asked.question.strip(), context),
                group=context,
                place=f"{path}, question {asked.id or f'{number} on {context[:30]!r}'}",
                columns={"id": asked.id},
            )
            answers = [answer.text for answer in asked.answers]
            _add_answered(data, item, answers, asked.answers[0].answer_start)
    return data


def _add_answered(data: Data[Question], item: Question, answers: Sequence[str], start: Any) -> None:
    """Locate the first answer in the context, at `start` if given, and add the item to `data`."""
    context = item.texts[1]
    for answer in answers:
        if not find_answer(answer, context):
            raise InputError(
                f"{item.place}: the answer {answer!r} is not in its context. Copy it from there."
            )
    if start is None:
        found = find_answer(answers[0], context)
        data.counts["answers_taken_at_their_first_match"] += len(found) > 1
        span = found[0]
    elif start in range(len(context)) and context.startswith(answers[0], int(start)):
        span = int(start), int(start) + len(answers[0])
    else:
        raise InputError(
            f"{item.place}: the answer {answers[0]!r} is not at character {start} of its context. "
            "Correct answer_start, which counts from 0, or leave it out."
        )

    data.items.append(replace(item, answers=tuple(answers), span=span))


def find_answer(answer: str, context: str) -> list[tuple[int, int]]:
    """Find the answer's character ranges, ignoring case and spacing, and preferring whole words."""
    pattern = r"\s+".join(map(re.escape, answer.split()))
    found = [match.span() for match in re.finditer(pattern, context, re.IGNORECASE)]
    whole = [
        (start, end)
        for start, end in found
        if not (context[max(start - 1, 0) : start].isalnum() or context[end : end + 1].isalnum())
    ]
    return whole or found


def read_qamr(path: Path, encoding: str) -> Data[Question]:
    """Read QAMR, with the writer's and the validators' answers, each widened to be contiguous."""
    candidates = [folder / QAMR_SENTENCES for folder in path.absolute().parents[:2]]
    source = next((place for place in candidates if place.is_file()), None)
    if source is None:
        raise InputError(f"{path} is QAMR, and needs {QAMR_SENTENCES} beside or above it.")
    lines = (line.partition("\t") for _, line in read_lines(source))
    sentences = {name: text.split() for name, _, text in lines}
    data: Data[Question] = Data([], layout=f"QAMR, with the sentences of {source}")
    for number, line in read_lines(path, encoding):
        if not line.strip():
            continue
        place, cells = f"{path}, line {number}", line.split("\t")
        answers = [cell.rpartition(":")[2].strip() for cell in cells[6:]]
        # A validator may give a verdict, such as Invalid, in place of an answer.
        answers = [answer for answer in answers if answer[:1].isdigit()]
        is_valid = QAMR_LINE.match(line) and all(map(_INDICES.fullmatch, answers))
        if not is_valid or cells[0] not in sentences:
            raise InputError(f"{place} is not a QAMR row for a sentence in {source}. Correct it.")
        indices = [list(map(int, answer.split())) for answer in answers]
        spans = [(min(each), max(each) + 1) for each in indices]
        data.items.append(_question_on_words(cells[5], sentences[cells[0]], spans, place))
    return data


def read_qasrl_bank(path: Path, encoding: str) -> Data[Question]:
    """Read the QA-SRL Bank, keeping the answers that were judged valid."""
    data: Data[Question] = Data([], layout="the QA-SRL Bank")
    for number, line in read_lines(path, encoding):
        if not line.strip():
            continue
        place = f"{path}, line {number}"
        sentence = _parsed(_BankSentence, line, place, "the QA-SRL Bank's")
        for verb in sentence.verbs.values():
            for text, question in verb.questions.items():
                valid = (judgment for judgment in question.judgments if judgment.is_valid)
                if spans := [span for judgment in valid for span in judgment.spans or ()]:
                    data.items.append(_question_on_words(text, sentence.words, spans, place))
                else:
                    data.counts["left_out_without_an_answer"] += 1
    return data


def read_qasrl_2015(path: Path, encoding: str) -> Data[Question]:
    """Read QA-SRL 2015. Its answers have no offsets, so the match nearest the verb is taken."""
    data: Data[Question] = Data([], layout="QA-SRL 2015")
    words: list[str] = []
    verb = 0
    for number, line in read_lines(path, encoding):
        place, cells = f"{path}, line {number}", line.strip().split("\t")
        if len(cells) == 1:
            words = line.split() or words
        elif len(cells) == 2 and cells[1].isdecimal():
            words = []  # so that no question is put to the sentence before
        elif len(cells) == 3 and re.fullmatch(r"\d{1,9}", cells[0]):
            verb = int(cells[0])
        elif len(cells) == 9:
            question = " ".join(slot for slot in cells[:7] if slot != "_") + "?"
            answers = tuple(answer.strip() for answer in cells[8].split("###"))
            span, is_exact = _nearest_span(answers[0], words, verb, place)
            data.counts["answers_matched_approximately"] += not is_exact
            item = _question_on_words(question, words, [span], place)
            data.items.append(replace(item, answers=answers))
        else:
            raise InputError(f"{place}: a question needs seven slots, a ? and its answers.")
    return data


def _nearest_span(
    answer: str, words: Sequence[str], verb: int, place: str
) -> tuple[tuple[int, int], bool]:
    """Return the answer's word range, and whether it is exact. Some published ones have typos."""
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


def _question_on_words(
    question: str, words: Sequence[str], spans: Sequence[Sequence[int]], place: str
) -> Question:
    """Make a question on a tokenized sentence, whose answers are given as word ranges."""
    if not all(0 <= start < end <= len(words) for start, end in spans):
        raise InputError(f"{place}: an answer lies outside its sentence of {len(words)} words.")
    context, answers = " ".join(words), [" ".join(words[start:end]) for start, end in spans]
    first = sum(len(word) + 1 for word in words[: spans[0][0]])
    span, distinct = (first, first + len(answers[0])), tuple(dict.fromkeys(answers))
    texts = (question, context)
    return Question(texts=texts, answers=distinct, span=span, group=context, place=place)
