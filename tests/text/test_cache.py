"""A damaged or deleted cache changes no result."""

import os
import shutil
from pathlib import Path

import pytest
from sample_texts import conllu
from tiny import read_corpus, text_of

from firstwords import FirstwordsError, InputError
from firstwords.core.cache import cached
from firstwords.core.files import write_json
from firstwords.pretraining.curricula.token_classes import token_classes
from firstwords.text.batches.token_store import TokenStore, fitted_tokenizer
from firstwords.text.corpus import build, readers
from firstwords.text.tokenizer.fit import TokenizerSettings


def rewriting(change):
    """Return a damage that changes a file's bytes and keeps its times, as a failing disk does."""

    def damage(file):
        before = file.stat()
        file.write_bytes(change(file.read_bytes()))
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))

    return damage


DAMAGE = {
    "cut": rewriting(lambda old: old[: len(old) // 2]),
    "emptied": rewriting(lambda old: b""),
    "zeroed": rewriting(lambda old: bytes(len(old))),
    "one bit": rewriting(lambda old: old[:-1] + bytes([old[-1] ^ 1])),
    "longer": rewriting(lambda old: old + b"12"),
    "reversed": rewriting(lambda old: old[::-1] + b"x"),
    "deleted": Path.unlink,
    "a folder": lambda file: (file.unlink(), file.mkdir()),
    "entry emptied": lambda file: (shutil.rmtree(file.parent), file.parent.mkdir()),
    "entry a file": lambda file: (shutil.rmtree(file.parent), file.parent.touch()),
}


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FIRSTWORDS_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def text(tmp_path):
    path = tmp_path / "a.conllu"
    path.write_text(conllu(*(f"1 the DET, 2 {noun} NOUN" for noun in ("dog", "cat", "owl", "cat"))))
    return path


def contents(text, between=lambda: None):
    """Go through an entry of every kind, calling `between` after each; return their contents."""
    corpus = read_corpus(text, remove="owl", drop_duplicates="lines", held_out=0)
    between()
    tokenizer = fitted_tokenizer(corpus, TokenizerSettings(vocab_size=300))
    between()
    store = TokenStore(corpus, tokenizer, "document")
    between()
    classes = token_classes(store, None, "en").classes
    between()
    arrays = (store.ids, store.word_starts, store.bounds, classes, corpus.words, corpus.held_out)
    return text_of(corpus), corpus.word_counts(), [array.tolist() for array in arrays]


def test_every_file_of_every_entry_is_checked(cache, text):
    expected = contents(text)
    files = sorted(cache.glob("*/*/*"))
    assert {file.parts[-3] for file in files} == {"corpora", "tokenizers", "tokens", "classes"}
    for name in {file.name for file in files}:
        damaged = {file: file.read_bytes() for file in files if file.name == name}
        for file in damaged:
            DAMAGE["one bit"](file)
        assert contents(text) == expected
        assert {file: file.read_bytes() for file in damaged} == damaged


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_made_again(cache, text, damage, capsys):
    expected = contents(text)
    for name in ("sentences.txt", "tokenizer.json", "ids.bin", "classes.bin"):
        for file in list(cache.glob(f"*/*/{name}")):
            DAMAGE[damage](file)
    assert contents(text) == expected
    assert capsys.readouterr().err.count("is damaged, and is made again") == 6
    assert contents(text) == expected
    assert "is damaged" not in capsys.readouterr().err


def test_an_entry_under_anothers_name_is_made_again(cache):
    def entry(key):
        return cached("notes", key, lambda new: (new / "a").write_text(key), lambda folder: folder)

    first, second = entry("first"), entry("second")
    shutil.copytree(first, second, dirs_exist_ok=True)
    assert (entry("second") / "a").read_text() == "second"


def test_the_cache_may_be_deleted_between_any_two_steps(cache, text):
    assert contents(text, between=lambda: shutil.rmtree(cache)) == contents(text)


def test_the_cache_may_be_deleted_while_an_entry_is_written(cache, text, monkeypatch):
    expected, done = contents(text), set()
    shutil.rmtree(cache)

    def delete_once_and_write(path, value):
        if path.name not in done:
            done.add(path.name)
            shutil.rmtree(cache)
        write_json(path, value)

    monkeypatch.setattr(build, "write_json", delete_once_and_write)
    assert contents(text) == expected
    assert done == {"readings.json", "word_counts.json"}


def test_a_cache_that_cannot_be_used_names_the_variable(cache, text):
    with pytest.raises(FirstwordsError, match=r"deleted each time.*FIRSTWORDS_CACHE"):
        cached("notes", 1, lambda new: shutil.rmtree(cache), str)
    cache.touch()
    with pytest.raises(InputError, match=r"Cannot write to the cache.*FIRSTWORDS_CACHE"):
        read_corpus(text)


def test_text_that_changes_while_it_is_read_is_not_stored(cache, tmp_path, monkeypatch):
    path = tmp_path / "a.txt"
    with monkeypatch.context() as patch, pytest.raises(InputError, match="changed while"):
        patch.setattr(readers, "check_choices", lambda *_: path.write_text("Newer text."))
        read_corpus(path, "Old.")
    assert text_of(read_corpus(path, "Old.")) == "Old.\n"
