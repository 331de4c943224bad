"""The labelled readers say how they read a file, refuse what is ambiguous, and survive damage."""

import gzip
import json
import unicodedata
from collections import Counter

import openpyxl
import pytest
from fuzzing import fuzz

from firstwords import InputError
from firstwords.finetuning.data import hold_out, read_items, read_task_data
from firstwords.finetuning.readers.items import Classed
from firstwords.finetuning.tasks.classify import Classify
from firstwords.finetuning.tasks.named import TaskSetup
from firstwords.finetuning.tasks.qa import Qa
from firstwords.finetuning.tasks.srl import Srl
from firstwords.finetuning.tasks.tag import Tag


@pytest.fixture
def write(tmp_path):
    def write(name, content, encoding="utf-8"):
        (tmp_path / name).write_text(content, encoding)
        return tmp_path / name

    return write


def learned(task, file, encoding="utf-8"):
    """Return the task's labels and its items, as training would get them from the file."""
    data = read_items(task, file, encoding, for_training=True)
    task = task.with_labels_from(data.items)
    return task.labels, list(map(repr, task.check_labels(data).items))


def roles(*cells, release=False):
    middle, end = ("X * - -", "") if release else ("X * - - - - *", " -")
    return "".join(f"doc 0 {n} w{n} {middle} {cell}{end}\n" for n, cell in enumerate(cells)) + "\n"


WORDS = ["Zoë", "saw", "the", "dog"]
CONTEXT = " ".join(WORDS)
ASKED = [{"id": "a", "question": "who?", "answers": [{"text": "the dog", "answer_start": 8}]}]
JUDGED = {"answerJudgments": [{"isValid": True, "spans": [[2, 4]]}, {"isValid": False}]}
SQUAD = {"data": [{"paragraphs": [{"context": CONTEXT, "qas": ASKED}]}]}
BANK = {"sentenceTokens": WORDS, "verbEntries": {"1": {"questionLabels": {"who?": JUDGED}}}}
ROW = {"question": "who?", "context": CONTEXT, "answers": {"text": ["dog"], "answer_start": [12]}}
ANSWERS = [{"text": "A", "label": 1}, {"text": "B", "label": 0}]
MULTIRC = {"passage": {"text": "P", "questions": [{"question": "Q", "answers": ANSWERS}]}}
MSGS = {"sentence": "a b", "condition": "test", "surface_feature_label": 1, "paradigmID": 1}
CONLLU = "# newdoc\n1\tZoë\t_\tPROPN{0}\n2\tsaw\t_\tVERB{0}\n".format("\t_" * 6)
FILES = {
    "classes.csv": (Classify(), 'item,text,label\n1,"a, b",yes\n1,c,no\n2,d e,yes\n'),
    "pairs.tsv": (Classify(), "premise\thypothesis\tgold_label\na\tb\t0\na\tc\t1\n"),
    "cola.tsv": (Classify(), "gj04\t1\t\tA b.\ngj04\t0\t*\tB a.\n"),
    "multirc.jsonl": (Classify(), json.dumps(MULTIRC)),
    "msgs.jsonl": (
        Classify(),
        "\n".join(json.dumps({**MSGS, "linguistic_feature_label": n}) for n in (0, 1)),
    ),
    "tags.txt": (Tag(), "-DOCSTART- -X- O\n\nZoë NNP B-PER\nsaw VBD O\n\nit PRP O\n"),
    "tags.csv": (Tag(), 'word,tag\nZoë,B-PER\n",",O\n,\nit,O\n'),
    "tags.conllu": (Tag(), CONLLU),
    "2012.conll": (Srl(), roles("(ARG0* *", "*) (V*)", "(V*) (ARG1*)") * 2),
    "release.conll": (Srl(), roles("(ARG0*)", "(V*)", "(ARG1*)", release=True) * 2),
    "baby.txt": (Srl(), f"1 {CONTEXT} ||| B-ARG0 B-V B-ARG1 I-ARG1\n0 go up ||| B-V B-ARGM-DIR\n"),
    "qamr.tsv": (Qa(), "s:1\t1 2\t7\t0\t1\twho?\t2 3\t8:3\t9:Invalid\n" * 2),
    "bank.jsonl": (Qa(), json.dumps(BANK)),
    "wiki.qa": (
        Qa(),
        f"S1\t1\n{CONTEXT}\n1\tsaw\t1\nwho\t_\t_\tsaw\t_\t_\t_\t?\tthe dog ### dog\n",
    ),
    "squad.json": (Qa(), json.dumps(SQUAD, ensure_ascii=False)),
    "questions.jsonl": (Qa(), json.dumps(ROW)),
    "questions.csv": (Qa(), f"question,context,answer,answer_start\nwho?,{CONTEXT},dog,12\n"),
}


@pytest.mark.parametrize("name", FILES)
def test_fuzz_labelled_files(name, write):
    write("wiki-sentences.tsv", f"s:1\t{CONTEXT}\n")
    task, content = FILES[name]
    file = write(name, content)
    fuzz(file, lambda: learned(task, file))


@pytest.mark.parametrize(
    ("name", "reading"),
    [
        (
            "classes.csv",
            "a table of classes: columns text (text), label (label), grouped by item; 3",
        ),
        ("tags.txt", "a word on each line: columns 1 (word), 3 (tag), of 3; 2"),
        ("tags.csv", "a word on each line: columns word (word), tag (tag), of 2; 2"),
        ("2012.conll", "CoNLL-2012's columns: 4 predicates; 2"),
        ("release.conll", "propbank-release's columns: 2 predicates; 2"),
    ],
)
def test_one_line_says_how_a_file_was_read(name, reading, write, capsys):
    task, content = FILES[name]
    learned(task, file := write(name, content))
    assert capsys.readouterr().err == f"Read {file} as {reading} items.\n"


@pytest.mark.parametrize("name", ["cola.tsv", "tags.conllu", "wiki.qa", "squad.json"])
def test_compression_and_encoding_change_nothing(name, write, tmp_path):
    task, content = FILES[name]
    (packed := tmp_path / f"{name}.gz").write_bytes(gzip.compress(content.encode()))
    expected = learned(task, write(name, content))
    assert learned(task, packed) == expected
    assert learned(task, write(name, content, "cp1252"), "cp1252") == expected


def test_questions_may_be_in_a_workbook_or_a_json_list(write, tmp_path):
    row, book = {"question": "who?", "context": CONTEXT, "answer": "dog"}, openpyxl.Workbook()
    book.active.append([*row]), book.active.append([*row.values()])
    book.save(tmp_path / "a.xlsx")
    expected = learned(Qa(), write("a.csv", FILES["questions.csv"][1]))
    assert learned(Qa(), tmp_path / "a.xlsx") == expected
    assert learned(Qa(), write("a.json", json.dumps([row]))) == expected


@pytest.mark.parametrize(
    ("task", "name", "content", "settings", "labels"),
    [
        (Classify, "a.csv", "text,label,gold\na,x,p\nb,y,q", {"label_column": "gold"}, "pq"),
        (Classify, "a.csv", "text,class,target\na,x,p\nb,y,q", {"label_column": "target"}, "pq"),
        (
            Classify,
            "a.csv",
            "text,sentence,label\n1,a,p\n1,b,q",
            {"text_columns": ["sentence"]},
            "pq",
        ),
        (Classify, "a.csv", "text,label\na,p\nb,NA", {"labels": ("p", "NA")}, ("p", "NA")),
        (Qa, "a.csv", "question,text,passage,answer\nq,1,a,a", {"context_column": "passage"}, ""),
        (Tag, "a.txt", "word ner pos\na x p\nb y q", {"tag_column": "pos"}, "pq"),
        (Tag, "a.txt", "1 a p x\n2 b q y", {"word_column": "2", "tag_column": "3"}, "pq"),
    ],
)
def test_what_is_ambiguous_is_refused_with_the_setting_that_settles_it(
    task, name, content, settings, labels, write
):
    with pytest.raises(InputError, match=rf"task\.{next(iter(settings))}"):
        learned(task(), write(name, content))
    assert learned(task(**settings), write(name, content))[0] == tuple(labels)


@pytest.mark.parametrize(
    ("task", "name", "template", "label"),
    [
        (Classify(), "a.csv", "text,label\na,{1}\nb,{0}\nc,{0}\nd,other", "très bon"),
        (Tag(), "a.txt", "a\tB-{1}\nb\tO\n\nc\tB-{0}\nd\tB-{0}", "cité"),
        (
            Srl(),
            "a.txt",
            "0 a b c ||| B-V B-{0} I-{1}\n0 d e f ||| B-V B-{0} O\n0 g h ||| B-V B-{1}",
            "côté",
        ),
    ],
)
def test_labels_that_differ_only_in_spelling_are_one(task, name, template, label, write, capsys):
    expected = learned(task, write(name, template.format(label, label)))
    for odd in (label.upper(), unicodedata.normalize("NFD", label), label.replace(" ", "\xa0 ")):
        assert learned(task, write(name, template.format(label, odd))) == expected
    assert "are read as one" in capsys.readouterr().err


def test_labels_that_are_listed_stay_apart(write):
    labels, (item,) = learned(Tag(labels=("Np", "NP")), write("a.txt", "a\tNp\nb\tNP"))
    assert "tags=('Np', 'NP')" in item and labels == ("Np", "NP")


@pytest.mark.parametrize(
    ("task", "name", "content", "message"),
    [
        (Classify(), "a.csv", "text,label\na,p\nb, ", "line 3: label is missing"),
        (Classify(text_columns=("label",)), "a.csv", "label\np\nq", "both a text and the label"),
        (Classify(labels=("p", "p")), "a.csv", "text,label\na,p", "has p twice"),
        (Classify(pairs=True), "a.csv", "text,label\na,p\nb,q", "has 1 text"),
        (Tag(column="xpos"), "a.txt", "a\tp\nb\tq", "task.column is for CoNLL-U"),
        (Tag(tag_column="4"), "a.conllu", CONLLU, "whose tags task.column chooses"),
        (Tag(), "a.txt", "a p x\nb q x", "has 1 distinct labels"),
        (Srl(), "a.txt", "0 a b ||| B-V ARG1", "line 1: ARG1 is not a tag"),
        (Srl(), "a.txt", roles("(V*) *", "(ARG1*) (V*)").replace(" -\n", "\n"), "last column"),
        (Srl(), "a.txt", roles("(V*)", "(ARG1*)")[:-1] * 2, "line 3 starts a sentence"),
        (Qa(), "a.json", json.dumps(SQUAD).replace('"the dog"', '""'), r"answers\.0\.text"),
        (Qa(), "a.qa", "S1\t1\na b\nwho\tsaw", "line 3: a question needs seven slots"),
        (Qa(labels=("a",)), "a.csv", FILES["questions.csv"][1], "task.labels"),
    ],
)
def test_what_would_be_misread_or_ignored_is_refused(task, name, content, message, write):
    with pytest.raises(InputError, match=message):
        learned(task, write(name, content))


@pytest.mark.parametrize(
    ("task", "name", "header", "line", "limit"),
    [
        (Classify(), "a.csv", "text,label\n", "a,c{}\n", 10_000),
        (Tag(), "a.txt", "", "a\tt{}\n", 10_000),
        (Srl(), "a.txt", "", "0 a b ||| B-V B-R{}\n", 500),
    ],
)
def test_the_number_of_labels_has_a_limit(task, name, header, line, limit, write):
    file = write(name, header + "".join(map(line.format, range(limit + 1))))
    with pytest.raises(InputError, match=f"has {limit + 1:,} distinct labels.* to {limit:,}"):
        learned(task, file)


def test_numbered_classes_need_an_order_that_the_user_gave(write):
    train = write("a.csv", "text,label\na,pos\nb,neg\nc,pos")
    setup = TaskSetup("classify", {}, train, None, {"b": write("b.csv", "text,label\nd,0\ne,1")})
    with pytest.raises(InputError, match=r"b\.csv, line 2.*task\.labels"):
        read_task_data(setup, Classify(), 0.1, "utf-8")
    data = read_task_data(setup, Classify(labels=("pos", "neg")), 0.1, "utf-8")
    assert [item.label for item in data.tests["b"].items] == ["pos", "neg"]


def test_the_rows_of_an_item_are_held_out_together():
    items = [Classed(texts=(str(n),), group=str(n), columns={"item": n % 20}) for n in range(80)]
    _, held = hold_out(items, 0.1)
    assert list(Counter(item.columns["item"] for item in held).values()) == [4, 4]
