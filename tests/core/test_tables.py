"""Reading and writing tables: the header, the formats, and damaged files."""

import bz2
import csv
import gzip
import io
import json
import lzma
import zipfile

import openpyxl
import pandas
import pytest
from fuzzing import fuzz

from firstwords import InputError
from firstwords.core.files import format_csv, unguarded
from firstwords.core.tables.read import is_table, read_table
from firstwords.core.tables.stream import stream_records
from firstwords.core.tables.write import check_writable, write_table

NAMES = ("text", "article")
HEADER = ["id", "type", "story"]
ROWS = [["1", "article", "Once; text; more"], ["2", "article", 'A "café", shut'], ["3", "x", "End"]]
RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]


def delimited(rows, delimiter=","):
    out = io.StringIO()
    csv.writer(out, delimiter=delimiter, lineterminator="\n").writerows(rows)
    return out.getvalue()


def workbook(rows):
    book, out = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    book.save(out)
    return out.getvalue()


def saved(folder, name, content):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / name


def whole(path, names=NAMES):
    return [dict(record.cells) for record in read_table(path, names).records]


def streamed(path, names=NAMES, **options):
    return [dict(record.cells) for record in stream_records(path, names, "utf-8", **options)]


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize(
    "above", ["", "Tales\n", "Tales\nof 1900\n\n", "Tales{0}{0}\n", "Saved{0}today\n\n", "A, b\n\n"]
)
def test_a_row_of_data_is_never_the_header_and_a_title_is_passed_over(
    tmp_path, capsys, above, delimiter
):
    content = above.format(delimiter) + delimited([HEADER, *ROWS], delimiter)
    path = saved(tmp_path, "a.csv", content)
    assert whole(path) == streamed(path) == RECORDS
    assert capsys.readouterr().err.count("below a title") == bool(above)


@pytest.mark.parametrize(
    ("content", "columns", "rows"),
    [
        ("words\ndog\ntext\ncat\n", ["words"], 3),
        ("words\n\ndog\n\ntext\n\ncat\n", ["words"], 3),
        ("Tales\n\ntext\ndog\n", ["text"], 1),
        ("story\nWell, no.\nYes, then.\n", ["story"], 2),
        (",story\n0,article\n1,text\n", ["column_1", "story"], 2),
        ("id,type\n\n1,article\n2,x\n", ["id", "type"], 2),
        ("item;time\nthe;1,5\ndog;2,5\n", ["item", "time"], 2),
        ('id,story\n1,"a\ntext\nb"\n', ["id", "story"], 1),
        ("Text\nid,text\n1,a\n", ["id", "text"], 1),
    ],
)
def test_the_header_is_found_by_its_place(tmp_path, content, columns, rows):
    found = whole(saved(tmp_path, "a.csv", content))
    assert (list(found[0]), len(found)) == (columns, rows)


def test_a_row_with_too_many_cells_is_refused_and_not_taken_for_the_header(tmp_path):
    path = saved(tmp_path, "a.tsv", "type\tstory\n1\tarticle\tOnce\n2\tarticle\tTwice\n")
    with pytest.raises(InputError, match="line 2 has more cells than the header"):
        streamed(path)


def test_a_title_that_looks_like_a_header_is_named_as_the_cause(tmp_path):
    table = read_table(saved(tmp_path, "a.csv", "Saved,today\nid,text\n1,a\n"), NAMES)
    with pytest.raises(InputError, match=r"If the header is at .*line 2, delete the rows above"):
        table.require("text")


def test_version_1_of_the_rules_takes_the_row_with_the_most_names(tmp_path):
    path = saved(tmp_path, "a.csv", "id,type\n1,article\n2,x\n")
    assert streamed(path, reading_version=1) == [{"1": "2", "article": "x"}]


CSV = delimited([HEADER, *ROWS]).encode()
JSONL = "".join(json.dumps(record) + "\n" for record in RECORDS).encode()
FORMS = {
    "a.csv": CSV,
    "a.tsv": delimited([HEADER, *ROWS], "\t").encode(),
    "a.jsonl": JSONL,
    "a.json": json.dumps(RECORDS, indent=1).encode(),
    "a.CSV.GZ": gzip.compress(CSV, mtime=0),
    "a.csv.bz2": bz2.compress(CSV),
    "a.jsonl.xz": lzma.compress(JSONL),
    "a.json.gz": gzip.compress(json.dumps(RECORDS).encode(), mtime=0),
    "lines.json": JSONL,
    "a.ndjson": JSONL,
    "a.xlsx": workbook([["Tales"], HEADER, *ROWS]),
    "a.xlsx.gz": gzip.compress(workbook([HEADER, *ROWS])),
    "a.parquet": pandas.DataFrame(RECORDS).to_parquet(),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_format_gives_the_same_table(tmp_path, name):
    path = saved(tmp_path, name, FORMS[name])
    assert is_table(path)
    assert whole(path, ["story"]) == RECORDS


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", '{\n"text": ["a"]\n}', "is not a table"),
        ("a.json", '{"text": {"0": "a", "1": "b"}}', "text is missing or is no text"),
        ("a.json", '["a", "b"]', "is not a table"),
        ("a.json", "[]", "has no rows"),
        ("a.json", "[" * 5000 + "]" * 5000, "nested over 100 deep"),
        ("a.jsonl", '{"text": "a", "b": ' + "[" * 200 + "]" * 200 + "}", "line 1.*over 100 deep"),
        ("a.jsonl", '{"text": "a", "id": ' + "9" * 5000 + "}", "line 1.*thousands of digits"),
        ("a.jsonl", '{"text": "a"}\n{"text": "a \\ud83d"}', "line 2.*half a character or emoji"),
        ("a.jsonl", '{"text": "a", "b": [{"\\uDC80": 1}]}', "half a character"),
        ("a.json", '[{"text": "so \\ud83d"}]', "'so .ud83d' ends in half a character"),
        ("a.jsonl", '{"text": "a", "text": "b"}', "'text' is there twice"),
        ("a.jsonl", '{"text": "a", "Text": "b"}', "has text and Text. Rename"),
        ("a.csv.gz", gzip.compress(CSV, mtime=0)[:-12], "cut short"),
    ],
    ids=lambda value: repr(value[:30]),
)
def test_a_file_that_is_no_clear_table_is_refused(tmp_path, name, content, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read_table(saved(tmp_path, name, content), NAMES).texts("text")


def test_a_whole_emoji_is_read_and_a_corpus_may_have_half_of_one_in_another_column(tmp_path):
    assert whole(saved(tmp_path, "a.jsonl", '{"text": "\\ud83d\\ude00"}')) == [{"text": "😀"}]
    path = saved(tmp_path, "b.jsonl", '{"text": "a", "user": "\\ud83d"}')
    assert streamed(path)[0]["text"] == "a"


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".json", ".xlsx", ".parquet", ".csv.gz"])
def test_a_folder_or_a_link_to_itself_is_named(tmp_path, suffix):
    (tmp_path / f"folder{suffix}").mkdir()
    (tmp_path / f"link{suffix}").symlink_to(f"link{suffix}")
    for name in ("folder", "link", "absent"):
        with pytest.raises(InputError, match=f"Cannot read .*{name}{suffix}"):
            whole(tmp_path / f"{name}{suffix}")


@pytest.mark.parametrize(
    ("content", "is_noted"),
    [
        ('id,text\n1,"Well\n2,no\n3,she said"\n4,x\n', True),
        ('text\n"Well\nno\nshe said"\n', True),
        ('id,text\n1,"Two lines\nof one cell"\n', False),
    ],
)
def test_rows_that_a_quotation_mark_joins_get_one_note(tmp_path, capsys, content, is_noted):
    path = saved(tmp_path, "a.csv", content)
    assert whole(path) == streamed(path)
    assert capsys.readouterr().err.count("lines 2 to 4 are read as one row") == is_noted


def test_a_second_sheet_with_the_same_columns_gets_a_note(tmp_path, capsys):
    book = openpyxl.Workbook()
    for title in ("list 1", "list 2"):
        sheet = book.create_sheet(title)
        sheet.append(["text"])
        sheet.append([title])
    book.save(tmp_path / "a.xlsx")
    assert whole(tmp_path / "a.xlsx") == [{"text": "list 1"}]
    assert "only the sheet list 1 is read, and not list 2" in capsys.readouterr().err


def test_a_sign_before_a_word_is_no_formula():
    kept = ["+gap", "-gap", "-wh_that-1", "+", "-0.5", "+1e-3", "-e\u0301", "-में", "'s bone"]
    guarded = ["=1", "@x", "+SUM(A1)", "-1+2", "+a|b!c", "-a b", "\t=1", "\r=1", "+gap\n=1"]
    (row,) = csv.reader(io.StringIO(format_csv([kept + guarded]), newline=""))
    assert row == kept + [f"'{cell}" for cell in guarded]
    assert list(map(unguarded, row)) == kept + guarded


def test_xlsx_says_what_it_could_not_keep(tmp_path, capsys):
    texts = ["a" * 32_767, "a" * 32_768, "😀" * 20_000, "a\x07\uffff\ud83d"]
    write_table(tmp_path / "a.xlsx", [{"text": text, "id": 10**18 + 1} for text in texts])
    assert "a.xlsx: 3, first in row 3" in capsys.readouterr().err
    frame = pandas.read_excel(tmp_path / "a.xlsx", dtype=str)
    assert list(frame.text) == ["a" * 32_767, "a" * 32_767, "😀" * 16_383, "a" + "\ufffd" * 3]
    assert set(frame.id) == {"1000000000000000001"}


def test_an_output_below_a_file_is_refused_before_any_work(tmp_path):
    check_writable(tmp_path / "new" / "a.csv", None)
    with pytest.raises(InputError, match="file is not a folder"):
        check_writable(saved(tmp_path, "file", "") / "new" / "a.csv", None)


def read_and_write(path):
    """Go all the way from a file to the cells' text and to an output, as `score` does."""
    table = read_table(path, ["story"])
    format_csv(record.cells.values() for record in table.records).encode()
    return table.texts("story"), table.numbers("id")


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.jsonl", "a.json"])
def test_fuzz_text_tables(tmp_path, name):
    path = saved(tmp_path, name, FORMS[name])
    fuzz(path, lambda: (read_and_write(path), streamed(path), streamed(path, reading_version=1)))


@pytest.mark.parametrize("name", ["a.CSV.GZ", "a.csv.bz2", "a.jsonl.xz", "a.xlsx", "a.parquet"])
def test_fuzz_packed_tables(tmp_path, name):
    path = saved(tmp_path, name, FORMS[name])
    fuzz(path, lambda: read_and_write(path), cases=30, harmless=())


@pytest.mark.parametrize("part", ["xl/worksheets/sheet1.xml", "xl/workbook.xml"])
def test_fuzz_the_inside_of_a_workbook(tmp_path, part):
    original = zipfile.ZipFile(io.BytesIO(FORMS["a.xlsx"]))
    inside = saved(tmp_path, "part.xml", original.read(part))

    def read():
        with zipfile.ZipFile(tmp_path / "a.xlsx", "w") as book:
            for name in original.namelist():
                book.writestr(name, inside.read_bytes() if name == part else original.read(name))
        return read_and_write(tmp_path / "a.xlsx")

    fuzz(inside, read, cases=20, harmless=())
