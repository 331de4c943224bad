"""Tag schemes, the layouts of tag files, and the cutting of raw text into words."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import firstwords
from firstwords import InputError
from firstwords.finetuning.readers.tag_schemes import marks_spans, scheme_of, tag_spans
from firstwords.finetuning.tasks.metrics import answer_scores
from firstwords.finetuning.tasks.tag import Tag
from firstwords.finetuning.word_cutting import WordCutter

WORDS = ["Amara", "Obi", "Eze", "Kano", "Jos", "fell"]
SPANS = [(0, 3, "PER"), (3, 4, "LOC"), (4, 5, "LOC")]
SCHEMES = {
    "BIO": "B-PER I-PER I-PER B-LOC B-LOC O",
    "IOB1": "I-PER I-PER I-PER I-LOC B-LOC O",
    "IOE": "I-PER I-PER E-PER E-LOC E-LOC O",
    "BIOES": "B-PER I-PER E-PER S-LOC S-LOC O",
    "BILOU": "B-PER I-PER L-PER U-LOC U-LOC O",
    "BMES": "B-PER M-PER E-PER S-LOC S-LOC O",
    "BMEWO": "B-PER M-PER E-PER W-LOC W-LOC O",
    "suffixes": "PER-B PER-I PER-I LOC-B LOC-B O",
    "underscores": "b_PER i_PER i_PER b_LOC b_LOC o",
}
TAGS = SCHEMES["BIO"].split()


@pytest.fixture
def read(tmp_path):
    def read(content, name="a.txt", **settings):
        (tmp_path / name).write_text(content, "utf-8")
        return Tag(**settings).read(tmp_path / name, "utf-8", True)

    return read


def lines(pattern, tags=TAGS):
    rows = enumerate(zip(WORDS, tags, strict=True), 1)
    return "".join(pattern.format(n=n, word=word, tag=tag) + "\n" for n, (word, tag) in rows) + "\n"


@pytest.mark.parametrize("scheme", SCHEMES)
def test_each_scheme_is_scored_by_its_spans(read, scheme):
    tags = SCHEMES[scheme].split()
    items = read(lines("{word} {tag}", tags)).items
    assert tag_spans(items[0].tags) == SPANS
    task = Tag().with_labels_from(items)
    scores = task.score_predictions(items, [[*tags[:4], tags[-1], tags[-1]]])
    assert scores.metric == "f1"
    assert scores.score([1.0]) == pytest.approx(80)


@given(st.lists(st.tuples(st.integers(1, 4), st.sampled_from(["", "A", "B-C"])), max_size=8))
def test_closed_schemes_give_back_any_spans(parts):
    for scheme, (first, inner, last, single) in {"BIOES": "BIES", "BILOU": "BILU"}.items():
        tags, spans = [], []
        for size, label in parts:
            spans += [(len(tags), len(tags) + size, label)] if label else []
            marks = first + inner * (size - 2) + last if size > 1 else single
            tags += [f"{mark}-{label}" if label else "O" for mark in marks]
        assert tag_spans(tags) == spans
        assert not spans or scheme_of([tags]) == scheme


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ("B M E S", True),
        ("B I O", True),
        ("B-PER I-PER 0", True),
        ("NOUN VERB S-NOM", False),
        ("B E S N V A D P", False),
        ("PER LOC O", False),
        ("S M", False),
    ],
)
def test_which_tags_mark_spans(tags, expected):
    assert marks_spans(tags.split()) == expected


@pytest.mark.parametrize("odd", ["0", "PER", "X-PER", "L-PER"])
def test_a_tag_outside_the_scheme_is_named_with_its_line(read, odd):
    content = lines("{word} {tag}") + f"rain {odd}\n"
    with pytest.raises(InputError, match=f"line 8: the tag '{odd}' is outside .* BIO"):
        read(content)
    items = read(content, spans=False).items
    scores = Tag(spans=False).with_labels_from(items).score_predictions(items[:1], [TAGS])
    assert scores.metric == "accuracy"


@pytest.mark.parametrize(
    "pattern",
    [
        "{n}\t{word}\t{tag}\t-\t-",
        "{n}\t{word}\t{tag}\t-\treader{n}",
        "{n}.0 {word} NOUN {tag}",
        "{word} {tag} _",
        "{word}\t" + "x\t" * 8 + "{tag}",
    ],
)
def test_any_number_of_columns(read, pattern):
    (item,) = read("# newdoc id = a\n# text = a b c\n" + lines(pattern)).items
    assert (list(item.words), list(item.tags)) == (WORDS, TAGS)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lines("{n} {word} {tag} O"), "do not settle the words and the tags"),
        (lines("{word} {tag}") + "rain\n", "line 8: the tag is missing"),
        (lines("{word} {tag}") + " rain\n", "line 8: the tag is missing"),
        (lines("{word} {tag}") + "O\n", "line 8: it has only 'O'"),
        ("the dog\tDET NOUN\nit runs\tPRON VERB\n", "a whole sentence on each line"),
    ],
)
def test_what_cannot_be_read_is_refused(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


@pytest.mark.parametrize(("separator", "word"), [(" ", ""), ("\t", ""), (",", ""), (" ", "\u3000")])
def test_a_line_without_a_word_is_counted(read, separator, word):
    data = read(lines(f"{{word}}{separator}{{tag}}")[:-1] + f"{word}{separator}O\n")
    assert list(data.items[0].words) == WORDS
    assert data.counts["lines_without_a_word"] == 1


def test_the_hubs_layout(read):
    names = ["O", "B-PER", "I-PER", "B-LOC"]
    named, numbered = (
        json.dumps({"id": "0", "tokens": WORDS, "ner_tags": tags})
        for tags in (TAGS, list(map(names.index, TAGS)))
    )
    for data in (read(named, "a.jsonl"), read(numbered, "a.jsonl", tag_names=names)):
        assert (list(data.items[0].words), list(data.items[0].tags)) == (WORDS, TAGS)
    with pytest.raises(InputError, match=r"line 1: the tag 1 is a number.*task\.tag_names"):
        read(numbered, "a.jsonl")
    with pytest.raises(InputError, match="has 2 tokens and 1 tags"):
        read('{"tokens": ["a", "b"], "tags": ["O"]}', "a.jsonl")
    with pytest.raises(InputError, match="ner_tags and pos_tags"):
        read('{"tokens": ["a"], "ner_tags": ["O"], "pos_tags": ["X"]}', "a.jsonl")


def test_parquet_names_its_own_numbers(tmp_path):
    pyarrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    feature = {"feature": {"names": ["O", "B-X"], "_type": "ClassLabel"}, "_type": "List"}
    metadata = {"huggingface": json.dumps({"info": {"features": {"ner_tags": feature}}})}
    table = pyarrow.table({"tokens": [["a", "b"]], "ner_tags": [[1, 0]]}, metadata=metadata)
    parquet.write_table(table, tmp_path / "a.parquet")
    assert Tag().read(tmp_path / "a.parquet", "utf-8", True).items[0].tags == ("B-X", "O")


@pytest.mark.parametrize(
    ("training", "text", "expected"),
    [
        ("Ali İzmir'e gitti . eve geldi .", "Ayşe Ankara'ya gitti.", "Ayşe Ankara'ya gitti ."),
        ("l' eau est là . il dort , oui", "d'abord, l'ami", "d' abord , l' ami"),
        ("do n't go . Al 's dog is n't well - fed", "Didn't Bo's x-ray", "Did n't Bo 's x - ray"),
        ("Mr. Li no. " * 2 + "no . " * 9, "Mr. Ng: no.", "Mr. Ng : no ."),
        ("it fell. so, it cost 3.5 more.", "so, 12.50 fell.", "so, 12.50 fell."),
        ("他 在 北 京 用 USB 。", "她用PC了。", "她 用 PC 了 。"),
        ("他 在 北京 读书 。", "她在上海。", "她在上海 。"),
    ],
)
def test_words_are_cut_as_in_training(training, text, expected):
    assert WordCutter.learned(training.split()).cut(text) == expected.split()


@given(st.lists(st.text(min_size=1, max_size=4), min_size=1), st.text(max_size=30))
def test_cutting_loses_no_character(words, text):
    assert "".join(WordCutter.learned(words).cut(text)) == "".join(text.split())


def test_predict_cuts_as_the_training_file_and_gives_offsets(run, tmp_path, capsys):
    sentences = (f"Ali B-PER\nİzmir'e B-LOC\ngitti{n} O\n. O\n\n" for n in "abcdefghijkl")
    (tmp_path / "a.txt").write_text("".join(sentences), "utf-8")
    tuned = firstwords.finetune(run, "tag", tmp_path / "run", train=tmp_path / "a.txt", epochs=1)
    rows = firstwords.predict(tuned.run, text := " Ayşe  Ankara'ya gitti.")
    assert [row["word"] for row in rows] == ["Ayşe", "Ankara'ya", "gitti", "."]
    assert all(text[row["start"] : row["end"]] == row["word"] for row in rows)
    assert "without spaces" not in capsys.readouterr().err
    firstwords.predict(tuned.run, "แมวกินปลาที่บ้าน")
    assert "Item 1 is in a script without spaces" in capsys.readouterr().err


def test_answers_in_any_script():
    assert answer_scores("他在北京大学读书。", ["在北京大学"]) == (pytest.approx(10 / 13), False)
    assert answer_scores("«Париж»", ["Париж"]) == answer_scores("घर।", ["घर"]) == (1, True)
    assert answer_scores("用USB 3", ["usb 3"])[0] == pytest.approx(0.8)
