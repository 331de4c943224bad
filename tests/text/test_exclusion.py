"""Taking test sentences out of a corpus, and the warning when that was not done."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tiny import read_corpus, train_tiny

import firstwords
from firstwords import InputError
from firstwords.text.corpus.exclusion import ANCHOR, find_sentences, text_keys

KEPT = ["The weather stayed dry for the whole of that month.", "Yes, it did."]
TEST = "Mr Obi 's well - known café ( in Kano ) did n't open ."
WRITTEN = "Mr Obi\u2019s well-known cafe\u0301 (in Kano) didn't open."
FILES = {
    "a.txt": f"{TEST}\n",
    "tags.txt": "".join(f"{word} O\n" for word in TEST.split()) + "\nNo O\nmore O\nrain O\n",
    "a.jsonl": json.dumps({"tokens": TEST.split(), "ner_tags": ["O"] * 13}),
    "a.tsv": f"label\ttext\nYes, it did\t{TEST}\n",
    "a.json": json.dumps({"data": [{"paragraphs": [{"context": f"Long ago it rained. {TEST}"}]}]}),
    "a.gold_conll": "".join(f"d 0 {n} {w} X * - - - - * -\n" for n, w in enumerate(TEST.split())),
    "roles.txt": f"0 {TEST} ||| B-V{' O' * (len(TEST.split()) - 1)}\n",
    "pairs.csv": f"sentence_good,sentence_bad\n{TEST},open not\n",
}


def kept_text(tmp_path, lines, **options):
    (tmp_path / "corpus.txt").write_text("\n".join(lines), "utf-8")
    summary = firstwords.prepare(tmp_path / "corpus.txt", tmp_path / "out", **options)
    return summary, next((tmp_path / "out").glob("*.txt")).read_text("utf-8").splitlines()


@pytest.mark.parametrize("name", FILES)
def test_a_sentence_is_removed_however_it_was_tokenised(tmp_path, name):
    (tmp_path / name).write_text(FILES[name], "utf-8")
    summary, lines = kept_text(tmp_path, [f"{KEPT[0]} {WRITTEN}", KEPT[1]], exclude=tmp_path / name)
    assert lines == KEPT
    assert summary.changes[f"excluding {name}: sentences removed"] == 1


def test_the_sentences_of_qamr_come_from_its_second_file(tmp_path):
    (tmp_path / "wiki-sentences.tsv").write_text(f"s1\t{TEST}\ns2\t{KEPT[0]}\n", "utf-8")
    (tmp_path / "test.tsv").write_text("s1\t0 1\t7\t0\t0\tWhose was it?\t0 1\t8:1\n", "utf-8")
    assert kept_text(tmp_path, [WRITTEN, *KEPT], exclude=tmp_path / "test.tsv")[1] == KEPT


@pytest.mark.parametrize("name", ["a.gold_conll", "roles.txt"])
def test_a_damaged_file_of_roles_is_refused_and_not_read_as_plain_text(tmp_path, name):
    (tmp_path / name).write_text(FILES[name] + "1 broken\n", "utf-8")
    with pytest.raises(InputError, match=f"{name}, line"):
        kept_text(tmp_path, [WRITTEN, *KEPT], exclude=tmp_path / name)


def test_sentences_that_were_split_otherwise_or_corrected(tmp_path):
    long = "the minister of water said on monday that the new dam would not be finished " * 2
    tests = ["He came home late. She had gone to bed", "Go away", long]
    lines = ["He came home late.", "She had gone to bed.", "Go away!", "Do not go away."]
    lines += [
        "They say that he came home late, she had gone to bed.",
        long.replace("dam", "dame", 1),
    ]
    corpus = read_corpus(tmp_path / "a.txt", "\n".join([*lines, *KEPT]))
    marked, found = find_sentences(corpus, [*tests, "This one is nowhere in the corpus at all"])
    assert (marked.tolist(), found) == ([1, 1, 1, 0, 1, 1, 0, 0], 3)


@settings(max_examples=20)
@given(st.lists(st.text("abéก", min_size=1, max_size=30), min_size=1, max_size=12), st.data())
def test_the_fast_search_equals_a_plain_one(tmp_path_factory, lines, data):
    corpus = read_corpus(tmp_path_factory.mktemp("text") / "a.txt", "\n".join([*lines, "c" * 40]))
    keys = text_keys(list(corpus.sentences()))
    whole, owners = "".join(keys), [n for n, key in enumerate(keys) for _ in key]
    start = data.draw(st.integers(0, len(whole) - 30))
    test = whole[start : start + data.draw(st.integers(ANCHOR, 30))]
    starts = (n for n in range(len(whole)) if whole.startswith(test, n))
    expected = {owner for n in starts for owner in owners[n : n + len(test)]}
    assert set(find_sentences(corpus, [test])[0].nonzero()[0].tolist()) == expected


def test_bad_names_and_tests_that_are_not_found(tmp_path, capsys):
    with pytest.raises(InputError, match="nothing-here"):
        kept_text(tmp_path, KEPT, exclude="nothing-here")
    with pytest.raises(InputError, match="Every sentence"):
        kept_text(tmp_path, KEPT, exclude=tmp_path / "corpus.txt")
    (tmp_path / "a.txt").write_text(TEST, "utf-8")
    assert kept_text(tmp_path, KEPT, exclude=[tmp_path / "a.txt"])[1] == KEPT
    assert "None of the 1 texts" in capsys.readouterr().err


def test_finetune_warns_of_test_sentences_that_were_pre_trained_on(corpus, tmp_path):
    (tmp_path / "more.txt").write_text(f"{WRITTEN}\n" + corpus.read_text("utf-8"), "utf-8")
    (test := tmp_path / "test.txt").write_text(FILES["tags.txt"], "utf-8")
    (tmp_path / "train.txt").write_text("".join(f"a{n} B-X\nb O\n\n" for n in range(12)))
    whole = {"corpus.held_out": 0}
    seen = train_tiny(tmp_path / "more.txt", tmp_path / "seen", changes=whole, steps=1).run
    clean = train_tiny(tmp_path / "more.txt", tmp_path / "clean", steps=1, exclude=test).run
    later = firstwords.train(corpus, tmp_path / "later", init=seen, steps=1).run
    for run, is_warned in ((seen, True), (later, True), (clean, False)):
        files = {"train": tmp_path / "train.txt", "test": test}
        (result,) = firstwords.finetune(run, "tag", f"{run}-tags", epochs=1, **files).results
        assert any("1 of the 2 texts begin" in each for each in result.warnings) == is_warned
    assert str(tmp_path) not in (clean / "model/README.md").read_text("utf-8")
    test.write_text("other O\nwords O\nhere O\n\nand O\nthere O\ntoo O\n")
    with pytest.raises(InputError, match="holds another run"):
        train_tiny(tmp_path / "more.txt", clean, steps=1, exclude=test)
