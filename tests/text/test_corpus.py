import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tiny import read_corpus

from firstwords import InputError
from firstwords.core import files
from firstwords.text.batches.token_store import TokenStore, fitted_tokenizer
from firstwords.text.corpus.prepared import choose_held_out
from firstwords.text.corpus.sources import files_of, find_sources
from firstwords.text.corpus.synthetic import generate
from firstwords.text.tokenizer.fit import TokenizerSettings

TEXT = "The café is shut. Dr. Lee waits.\nno\n\nA second document\n"


def sentences_of(corpus):
    return [sentence for batch in corpus.batches() for sentence in batch]


def test_lines_hold_sentences_and_blank_lines_end_documents(tmp_path):
    corpus = read_corpus(tmp_path / "a.txt", TEXT)
    assert sentences_of(corpus) == [
        "The café is shut.",
        "Dr. Lee waits.",
        "no",
        "A second document",
    ]
    assert corpus.documents.tolist() == [0, 0, 0, 1]


def test_odd_white_space_makes_no_empty_example(tmp_path):
    corpus = read_corpus(tmp_path / "a.txt", "a b\r\n\r\n   \nc\u2028d\n\n\ne f")
    assert (corpus.summary["lines"], corpus.summary["words"]) == (3, 6)
    assert sentences_of(corpus) == ["a b", "c d", "e f"]


def test_a_file_of_blank_lines_is_a_plain_error(tmp_path):
    with pytest.raises(InputError, match=r"empty.*blank"):
        read_corpus(tmp_path / "blank.txt", "\n  \n\r\n")


@pytest.mark.parametrize(
    ("content", "encoding"),
    [
        (TEXT.encode("utf-8-sig"), "utf-8"),
        (TEXT.replace("\n", "\r\n").encode(), "utf-8"),
        (TEXT.replace("\n", "\r").encode(), "utf-8"),
        (TEXT.replace("é", "e\u0301").encode(), "utf-8"),
        (TEXT.encode("cp1252"), "cp1252"),
        (TEXT.encode("utf-16"), "utf-16"),
    ],
)
def test_other_ways_of_saving_give_the_same_corpus(tmp_path, content, encoding):
    clean, saved = (
        read_corpus(tmp_path / "a", TEXT),
        read_corpus(tmp_path / "b", content, encoding=encoding),
    )
    assert (sentences_of(saved), saved.summary) == (sentences_of(clean), clean.summary)


@pytest.mark.parametrize(
    ("content", "line"),
    [
        (b"fine\n" * 999 + b"caf\xe9\n", 1000),
        (TEXT.encode("utf-16"), 1),
        ("plain words".encode("utf-16-le"), 1),
    ],
    ids=["latin-1", "utf-16", "utf-16 without a mark"],
)
def test_a_wrong_encoding_is_named_with_its_file_and_line(tmp_path, content, line):
    with pytest.raises(InputError, match=rf"odd\.txt, line {line}: .*--encoding"):
        read_corpus(tmp_path / "odd.txt", content)


def test_a_line_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_LINE_CHARACTERS", 100)
    with pytest.raises(InputError, match="line 2: over 100 characters"):
        read_corpus(tmp_path / "a.txt", "short\n" + "long " * 30)


@pytest.mark.parametrize(
    ("piece", "repeats"),
    [
        ("The dog ran home today. ", 40_000),
        ("no stop here ", 80_000),
        ("我们今天去学校看书", 40_000),
    ],
)
def test_text_without_line_breaks_is_kept_whole_in_little_memory(tmp_path, piece, repeats):
    text = piece * repeats
    tracemalloc.start()
    corpus = read_corpus(tmp_path / "a.txt", text, held_out=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6 * len(text.encode())
    # The slow stages get bounded pieces, and so take linear time.
    assert max(map(len, sentences_of(corpus))) <= 10_000
    tokenizer = fitted_tokenizer(corpus, TokenizerSettings(vocab_size=300, lowercase=False))
    decoded = tokenizer.backend.decode(TokenStore(corpus, tokenizer, "none").ids.tolist())
    assert decoded.replace(" ", "") == text.replace(" ", "")


@given(st.text("ab A.?!\"')(…1\n\t", min_size=1, max_size=200))
def test_splitting_sentences_keeps_every_word(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "property.txt"
    sentences = read_corpus(path, f"x {text}").sentences()
    assert [word for sentence in sentences for word in sentence.split()] == ["x", *text.split()]


def test_whole_documents_are_held_out():
    documents = np.repeat(np.arange(500, dtype=np.int32), 7)
    held = choose_held_out(documents, np.ones_like(documents), 0.05)
    assert not set(documents[held]) & set(documents[~held])
    assert held.mean() == pytest.approx(0.05, abs=0.003)


def test_of_one_long_document_the_end_is_held_out():
    ones = np.ones(100, dtype=np.int32)
    assert np.flatnonzero(choose_held_out(ones - 1, ones, 0.03)).tolist() == [97, 98, 99]


def test_the_tokenizer_never_sees_held_out_text(tmp_path):
    corpus = read_corpus(tmp_path / "a.txt", "dog cat\n" * 90 + "zebra\n" * 10, held_out=0.1)
    assert len(fitted_tokenizer(corpus, TokenizerSettings()).encode(["zebra"])[0]) >= 5


def test_folders_and_globs_give_each_text_file_once(tmp_path):
    for name in ("a.txt", "deep/b.train", ".hidden", "c.pdf", "run/run.json", "run/d.txt"):
        files.write_bytes(tmp_path / name, b"words")
    found = files_of(find_sources([tmp_path, f"{tmp_path}/*.txt"]))
    assert [path.name for path in found] == ["a.txt", "b.train"]


def test_the_demos_test_sentences_are_not_in_its_text():
    text, suite = generate(sentences=40_000, pairs_per_paradigm=100, seed=0)
    tested = {sentence for pairs in suite.values() for pair in pairs for sentence in pair}
    assert len(tested) > 1300
    assert not tested & set(text)
