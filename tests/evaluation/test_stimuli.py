"""Tables of stimuli, as people save them, and the tables that come back."""

import csv
import gzip
import io
import json
from pathlib import Path

import openpyxl
import pandas
import pytest
from fuzzing import fuzz
from hypothesis import given
from hypothesis import strategies as st
from tiny import tiny_learner, write_jsonl

import firstwords
from firstwords import InputError
from firstwords.core.tables.read import read_table
from firstwords.core.tables.table import Record, table_from_records

ROWS = [
    ["item", "condition", "sentence", "z"],
    ["7", "=bad()", '"Well," the dogs run.', "-0.5"],
    ["7", "b", "the café; runs", "1"],
]


def written(rows, delimiter=",", **options):
    out = io.StringIO()
    csv.writer(out, delimiter=delimiter, **options).writerows(rows)
    return out.getvalue()


SAVED = {
    "plain.csv": written(ROWS),
    "excel.CSV": "\ufeff" + written(ROWS, ";"),
    "titled.csv": written([["Experiment 1", "", "", ""], [], *ROWS, ["", "", "", ""]]),
    "padded.csv": written([["", *row, ""] for row in ROWS]),
    "quoted.tsv": written(ROWS, "\t", quoting=csv.QUOTE_ALL),
    "bare.tsv": "\r".join(map("\t".join, ROWS)),
    "lines.jsonl": "\ufeff"
    + "\n\n".join(json.dumps(dict(zip(ROWS[0], row, strict=True))) for row in ROWS[1:]),
}


def cells_of(path):
    table = read_table(path, ["sentence"])
    return [table.columns, *(list(record.cells.values()) for record in table.records)]


@pytest.mark.parametrize("name", SAVED)
def test_each_way_of_saving_gives_the_same_table(name, tmp_path):
    (tmp_path / name).write_bytes(SAVED[name].encode())
    assert cells_of(tmp_path / name) == ROWS


cell = st.text('ab ,;"\n|é', max_size=8).map("x{}".format)


@given(
    rows=st.lists(st.lists(cell, min_size=2, max_size=2), min_size=1), by=st.sampled_from(",;\t")
)
def test_what_a_csv_writer_wrote_is_read_back(rows, by, tmp_path_factory):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_bytes(written([["id", "sentence"], *rows], by).encode())
    assert cells_of(path)[1:] == rows


def test_a_table_of_one_column_keeps_its_commas(tmp_path):
    (tmp_path / "a.csv").write_text('Sentence\nWell, no.\n"Yes, then."\n')
    assert cells_of(tmp_path / "a.csv") == [["Sentence"], ["Well, no."], ["Yes, then."]]


def test_a_spreadsheet_goes_to_words_with_its_columns_and_no_formula(run, cli, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes come first"])
    sheet = book.create_sheet("stimuli")
    for row in [["A title"], [], *ROWS]:
        sheet.append(row)
    sheet["B4"].data_type = "s"
    book.save(tmp_path / "in.xlsx")
    for name in ("out.xlsx", "out.csv"):
        assert not cli(
            "score", run, tmp_path / "in.xlsx", "--by=word", "--out", tmp_path / name
        ).code

    header, first, *_ = openpyxl.load_workbook(tmp_path / "out.xlsx").active.rows
    assert [c.value for c in header] == ["item", "position", "word", "surprisal", "condition", "z"]
    assert (first[4].value, first[4].data_type) == ("=bad()", "s")
    frame = pandas.read_csv(tmp_path / "out.csv")
    assert frame.iloc[0][["item", "condition", "z"]].tolist() == [7, "'=bad()", -0.5]
    expected = firstwords.score(run, [row[2] for row in ROWS[1:]], by="word")
    assert frame.surprisal.tolist() == pytest.approx([row.surprisal for row in expected])


def test_a_data_frame_is_a_table_and_no_column_is_lost(run):
    frame = pandas.DataFrame({"context": ["the dog", None], "word": ["runs", "dogs"], "logprob": 3})
    first, second = firstwords.score(run, frame, column="word", prefix_column="context")
    expected = firstwords.score(run, "runs", prefix="the dog") + firstwords.score(run, "dogs")
    assert [first.logprob, second.logprob] == pytest.approx([r.logprob for r in expected], abs=1e-4)
    assert first.to_dict()["input_logprob"] == 3


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "id,phrase\n1,a\n", "Its columns are: id, phrase. Name the one to score"),
        ("a.csv", "id,text\n1,a\n2,\n", "line 3: text is missing"),
        ("a.csv", "id,text\n1,well, no\n", "line 2 has more cells than the header"),
        ("a.csv", 'id,text\n1,"well\n2,no\n', "line 2: a cell's quotation marks do not match"),
        ("a.csv", "text,Text\na,b\n", "2 columns named text"),
        ("a.csv", "text,sentence\na,b\n", "Choose one with --column"),
        ("a.csv", "text\n", "has no rows"),
        ("a.txt", "id\ttext\n1\ta\n", "ends in .tsv"),
        ("a.txt", "id,text\n1,a\n", "starts with a header"),
        ("a.dat", '{"text": "a"}\n', "is JSON"),
        ("a.xlsx", "id,text\n", "cannot be opened as .xlsx"),
        ("a.xls", "", "Save it as .xlsx or .csv"),
    ],
)
def test_a_bad_table_is_named_before_the_model_is_opened(cli, tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    outcome = cli("score", tmp_path / "no model", tmp_path / name)
    assert outcome.code == 2
    assert message in outcome.err


def test_the_input_is_never_overwritten(run, cli, tmp_path):
    file = tmp_path / "a.csv"
    file.write_text("text\ndogs\n")
    assert cli("score", run, file, "--out", file).code == 2
    assert file.read_text() == "text\ndogs\n"


def test_decimal_commas_are_read_only_where_they_are_certain():
    def numbers(*written):
        return table_from_records("t", (Record("here", {"rt": text}) for text in written)).numbers(
            "rt"
        )

    assert numbers("1,234", "310,5", "NA") == pytest.approx(
        [1.234, 310.5, float("nan")], nan_ok=True
    )
    with pytest.raises(InputError, match="here: rt is '1,234'"):
        numbers("1,234", "310")


@pytest.fixture(scope="module")
def causal():
    return tiny_learner("gpt2").model


@pytest.mark.parametrize(
    ("prefix", "text", "whole"),
    [
        ("the dog runs", ", the cat sleeps", "the dog runs, the cat sleeps"),
        ("the dog", "'s tree", "the dog's tree"),
        ("the dog", "\u2019s tree", "the dog\u2019s tree"),
        ("the dog runs", ".", "the dog runs."),
        ("the dog runs", " .", "the dog runs ."),
        ("the dog runs ", ".", "the dog runs ."),
        ("we run (", "today)", "we run (today)"),
        ('we said "', 'run"', 'we said "run"'),
        ('we said "run"', "today", 'we said "run" today'),
        ("we said", "'run' today", "we said 'run' today"),
        ("the dogs'", "tree", "the dogs' tree"),
        ("near l'", "arbre", "near l'arbre"),
        ("the dog", "-like cat", "the dog-like cat"),
        ("we run", ".5 miles", "we run .5 miles"),
    ],
)
def test_a_text_is_scored_as_within_its_whole_sentence(causal, tmp_path, prefix, text, whole):
    before, total = (row.logprob for row in firstwords.score(causal, [prefix, whole]))
    row = {"prefix": prefix, "text": text}
    pairs = write_jsonl(tmp_path / "a.jsonl", [{"prefix": prefix, "good": text, "bad": "a"}])
    (pair,) = firstwords.evaluate(causal, pairs).results[0].rows
    scores = firstwords.score(causal, [row]) + firstwords.score(causal, text, prefix=prefix)
    assert pair["good"] == whole
    found = [pair["good_logprob"], *(score.logprob for score in scores)]
    assert found == pytest.approx([total - before] * 3, abs=1e-4)


def test_a_string_that_names_a_file_gets_a_warning(causal, tmp_path, capsys):
    (file := tmp_path / "my stimuli").write_text("dogs run\n")
    for texts in (str(file), [str(file)], "missing.csv"):
        firstwords.score(causal, texts)
        assert "it is the name of a file" in capsys.readouterr().err
    firstwords.score(causal, ["we saved it as a.csv", ".", "~", "a" * 5000])
    assert "Warning" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("texts", "options", "message"),
    [
        ([Path("a.txt")], {}, "not a text. Give one file at a time"),
        ([{"text": Path("a.txt")}], {}, "text is a Path"),
        ("runs", {"prefix": Path("a.txt")}, "The prefix is .* not a text"),
        ({"text": ["dogs run"]}, {}, "The texts are one dict"),
        ("runs", {"encoding": "cp1252"}, "--encoding is for text files"),
        ([{"text": "a"}], {"prefix_column": "text"}, "cannot be its own prefix"),
    ],
)
def test_what_would_be_misread_or_ignored_is_refused(causal, texts, options, message):
    with pytest.raises(InputError, match=message):
        firstwords.score(causal, texts, **options)


def test_one_line_says_how_the_stimuli_were_read(run, cli, tmp_path):
    (file := tmp_path / "a.csv").write_text("item,prefix,Sentence\n1,the dog,runs\n2,,we run\n")
    assert cli("score", run, file).err == (
        f"Read {file} as stimuli: columns Sentence (scored), prefix (prefix), item (copied); "
        "2 items.\n"
    )
    assert cli("score", run, stdin="a\n").err == "Read standard input as one text a line; 1 item.\n"


@pytest.mark.parametrize("name", ["plain.csv", "bare.tsv", "lines.jsonl", "lines.txt"])
def test_fuzz_stimuli(causal, tmp_path, name):
    (file := tmp_path / name).write_bytes(
        SAVED.get(name, "we run\ndogs run .\n").lstrip("\ufeff").replace("\n\n", "\n").encode()
    )
    fuzz(file, lambda: [row.to_dict() for row in firstwords.score(causal, file, by="word")], 25)


def test_compressed_and_json_tables_are_tables(causal, tmp_path):
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(SAVED["plain.csv"].encode()))
    rows = [dict(zip(ROWS[0], row, strict=True)) for row in ROWS[1:]]
    (tmp_path / "a.json").write_text(json.dumps(rows, indent=1))
    for name in ("a.csv.gz", "a.json"):
        assert firstwords.score(causal, tmp_path / name) == firstwords.score(causal, rows)


def test_rows_that_a_stray_quotation_mark_joins_get_a_note(run, cli, tmp_path):
    (file := tmp_path / "a.csv").write_text('item,text\n1,"we run\n2,dogs run\n3,he said no"\n')
    assert "lines 2 to 4 are read as one row" in cli("score", run, file).err
