"""Choosing text, controlled rearing, and the folder that `prepare` writes."""

import json
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sample_texts import BABYLM, BOOK, TALK
from tiny import assert_same_weights, contents_of, read_corpus, text_of, tiny_flags, train_tiny

import firstwords
from firstwords import InputError
from firstwords.text.corpus.selection import fill


def documents(name, count):
    """Each is distinct, and has 10 to 38 words."""
    return [
        f"{name} {n} one two three\n" * (2 + n % 5) + "end " * (n % 9) + "." for n in range(count)
    ]


@pytest.fixture
def two(tmp_path):
    for name, count in (("speech", 300), ("books", 200)):
        (tmp_path / f"{name}.txt").write_text("\n\n".join(documents(name, count)))
    return [tmp_path / "speech.txt", tmp_path / "books.txt"]


def documents_in(folder):
    return [
        d for file in sorted(folder.glob("*.txt")) for d in file.read_text().strip().split("\n\n")
    ]


def test_the_summary_counts_what_was_written(cli, tmp_path):
    (tmp_path / "a.txt").write_text("a b\r\n\r\n   \nc\u2028d\n\n\na  b\n我们来了。你好吗？")
    outcome = cli("prepare", tmp_path / "a.txt", "--out", tmp_path / "out", "--json")
    summary, text = json.loads(outcome.out), (tmp_path / "out/1-a.txt").read_text()
    assert text == "a b\n\nc d\n\na b\n我们来了。你好吗？\n"
    assert [summary[key] for key in ("documents", "lines", "words")] == [3, 4, len(text.split())]
    assert (summary["sources"], summary["duplicates"]) == ({"a": 7}, {"lines": 1, "words": 2})
    assert summary.items() <= json.loads((tmp_path / "out/corpus.json").read_text()).items()


@given(st.text('ab A.?!"。我\n\t\ufeff\u0301', min_size=1, max_size=100))
def test_lines_come_back_whole_from_their_sentences(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "lines.txt"
    first = read_corpus(path, "x " + text)
    assert (
        text_of(first).split()
        == ("x " + text)
        .replace("\ufeff", "")
        .replace("a\u0301", "á")
        .replace("A\u0301", "Á")
        .split()
    )
    assert read_corpus(path, text_of(first)).fingerprint == first.fingerprint


@pytest.mark.parametrize(
    "options", [{}, {"remove": "dog", "max_words": 5000, "drop_duplicates": "lines"}]
)
def test_training_on_the_result_equals_training_on_the_raw_files(corpus, tmp_path, options):
    files = {
        "z.txt": corpus.read_text(),
        "cbt.train": BABYLM["cbt.train"][0],
        "b.txt": BOOK,
        "a.cha": TALK,
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    paths = [tmp_path / name for name in files]
    firstwords.prepare(paths, tmp_path / "out", **options)
    assert read_corpus(tmp_path / "out").fingerprint == read_corpus(paths, **options).fingerprint
    raw = train_tiny(paths, tmp_path / "raw", steps=3, **options)
    assert_same_weights(raw.run, train_tiny(tmp_path / "out", tmp_path / "clean", steps=3).run)


def test_a_prepared_corpus_brings_its_language(corpus, tmp_path):
    firstwords.prepare(corpus, tmp_path / "out", language="de", shards=2)
    run = train_tiny(tmp_path / "out/shard-1", tmp_path / "run", steps=0).run
    assert "language: de" in (run / "recipe.yaml").read_text()


def test_a_ratio_and_a_budget_are_met_by_whole_documents(cli, two, tmp_path):
    cli("prepare", *two, "--out", tmp_path / "out", "--mix", "3:1", "--max-words", "4k")
    chosen = documents_in(tmp_path / "out")
    assert set(chosen) <= {*documents("speech", 300), *documents("books", 200)}
    for name, quota in (("speech", 3000), ("books", 1000)):
        assert quota - 11 < sum(len(d.split()) for d in chosen if d.startswith(name)) <= quota


def test_a_ratio_alone_takes_all_of_the_scarcer_source(cli, two, tmp_path):
    words = firstwords.prepare(two, tmp_path / "out", mix="1:2").sources
    assert words["books"] == len(two[1].read_text().split())
    assert words["speech"] == pytest.approx(words["books"] / 2, abs=11)
    flags = tiny_flags({"corpus.mix": "1:2"})
    assert (
        "words of books allow"
        in cli("train", *two, *flags, "--max-words=1M", "--out", tmp_path / "r").err
    )


def test_a_file_without_documents_is_cut_between_lines(tmp_path):
    corpus = read_corpus(tmp_path / "a.txt", "one two three\n" * 2000, max_words=1000)
    assert 900 < corpus.summary["words"] <= 1000
    assert corpus.changes["documents too long to take whole, divided"] == 1


@given(st.lists(st.integers(0, 50), max_size=40), st.integers(0, 500))
def test_a_fill_keeps_to_its_quota_and_leaves_nothing_that_fits(sizes, quota):
    sizes = np.array(sizes, int)
    taken = fill(sizes, quota, np.random.default_rng(0))
    assert sizes[taken].sum() <= quota
    assert (sizes[~taken] > quota - sizes[taken].sum()).all()


def test_shards_are_disjoint_whole_and_alike(two, tmp_path):
    summary = firstwords.prepare(two, tmp_path / "out", shards=3)
    shards = [documents_in(tmp_path / "out" / name) for name in summary.shards]
    everything = documents("speech", 300) + documents("books", 200)
    assert sorted(d for shard in shards for d in shard) == sorted(everything)
    assert np.ptp(list(summary.shards.values())) < 40
    second = read_corpus(two, shards=3, shard=2)
    assert second.source_names == ["speech", "books"]
    assert second.fingerprint == read_corpus(tmp_path / "out/shard-2").fingerprint


@pytest.mark.parametrize(
    ("unit", "expected"), [("lines", "a\nb\n\nc\n"), ("documents", "a\nb\n\nb\na\n\nc\nc\n")]
)
def test_duplicates_are_dropped(tmp_path, unit, expected):
    text = "a\nb\n\na\nb \n\nb\na\n\nc\nc"
    assert text_of(read_corpus(tmp_path / "a.txt", text, drop_duplicates=unit)) == expected


def test_removing_takes_out_sentences_and_leaves_the_rest_of_their_lines(tmp_path):
    corpus = read_corpus(
        tmp_path / "a.txt", "A cat ran. A dog ran. It sat.\nA dog!\nOk", remove="dog"
    )
    assert text_of(corpus) == "A cat ran. It sat.\nOk\n"


def test_the_control_loses_as_many_words_and_keeps_what_matches(corpus, tmp_path):
    whole = corpus.read_text()
    removed = firstwords.prepare(corpus, tmp_path / "removed", remove_if=lambda s: "self" in s)
    control = firstwords.prepare(corpus, tmp_path / "control", remove="self", control=True)
    matching = re.findall(".*self.*", whole)
    assert removed.words == len(whole.split()) - len(" ".join(matching).split())
    assert control.words == removed.words
    assert "self" not in text_of(read_corpus(removed.folder))
    assert re.findall(".*self.*", text_of(read_corpus(control.folder))) == matching

    texts = {"whole": corpus, "removed": removed.folder, "control": control.folder}
    runs = [train_tiny(text, tmp_path / f"run-{name}", steps=0).run for name, text in texts.items()]
    assert len({(run / "model/tokenizer.json").read_bytes() for run in runs}) == 1


def test_adding_and_its_control_add_as_many_words(two, tmp_path):
    options = {"add": r"books 1\d ", "add_from": str(two[1])}
    added, control = (text_of(read_corpus(two[0], **options, control=c)) for c in (False, True))
    assert len(re.findall(options["add"], added)) == added.count("books") == 40
    assert not re.search(options["add"], control)
    assert len(control.split()) == len(added.split())


def test_a_changed_function_is_noticed(corpus, tmp_path, monkeypatch):
    monkeypatch.setattr("tiny.is_unwanted", lambda text: "dog" in text, raising=False)
    train_tiny(corpus, tmp_path, steps=2, remove_if="tiny:is_unwanted")
    monkeypatch.setattr("tiny.is_unwanted", lambda text: "cat" in text)
    with pytest.raises(InputError, match="cleaned text's fingerprint"):
        train_tiny(corpus, tmp_path, steps=2, remove_if="tiny:is_unwanted")


def test_test_items_in_the_corpus_are_found_whatever_their_case_and_spacing(
    cli, corpus, suite, tmp_path
):
    assert firstwords.prepare(corpus, tmp_path / "a", against=suite).overlap[0].found == 0
    item = json.loads((suite / "reflexive.jsonl").read_text().splitlines()[0])["sentence_good"]
    (tmp_path / "leak.txt").write_text(
        f"Look at this. {item.capitalize().replace(' .', '!')} Well."
    )
    leaky = [corpus, tmp_path / "leak.txt"]
    (overlap,) = firstwords.prepare(leaky, tmp_path / "b", against=suite).overlap
    assert (overlap.found, overlap.items, overlap.examples) == (1, 42, [item])
    said = cli(
        "train", *leaky, *tiny_flags(), "--steps=1", "--eval", suite, "--out", tmp_path / "c"
    ).err
    assert "Warning: overlap with synthetic-pairs: 1 of its 42" in said
    assert "pieces per word" in said


def test_pictures_and_hidden_files_are_skipped_with_a_note(cli, tmp_path):
    files = {"a.txt": b"words", "scan": b"%PDF-1.4 more", "b.PNG": b"x", ".notes": b"secret"}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    for _ in range(2):
        outcome = cli("prepare", tmp_path, "--out", tmp_path / "clean", "--json")
        assert json.loads(outcome.out)["words"] == 1
        assert ".notes, b.PNG, scan" in outcome.err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--out .", "holds the input"),
        ("--out edited", "other or edited files"),
        ("--out new --mix 1:2:3", "3 shares, and the corpus has 2"),
        ("--out new --mix 3:0", "share above 0"),
        ("--out new --remove (", "no regular expression"),
        ("--out new --remove zebra", "No sentence matches"),
        ("--out new --remove one --control", "there can be no control"),
        ("--out new --remove-if math:sqrt", "failed on 'speech 0"),
        ("--out new --control", "control needs"),
        ("--out new --max-age 24", "no .cha file"),
        ("--out new --shard 2", "Give more with --shards"),
    ],
)
def test_a_wrong_option_changes_nothing(cli, two, tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    firstwords.prepare(two, "edited")
    (tmp_path / "edited/1-speech.txt").write_text("my own work")
    before = contents_of(tmp_path)
    outcome = cli("prepare", *two, *flags.split())
    assert (outcome.code, contents_of(tmp_path)) == (2, before)
    assert message in outcome.err
