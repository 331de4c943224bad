"""A mutated corpus file gives text, or an error of our own."""

import pytest
from fuzzing import fuzz
from sample_texts import BABYLM, BOOK, SUBTITLES, TALK, conllu
from tiny import read_corpus, text_of

import firstwords
from firstwords.api.corpus_options import prepared_options
from firstwords.text.tokenizer.fit import TokenizerSettings, fit_to_words

TREEBANK = conllu("1 I PRON, 2-3 can't, 2 ca AUX, 3 n't PART, 3.1 x X, 4 . PUNCT", "1 Go VERB")
FILES = {
    "a.conllu": TREEBANK,
    "a.cha": TALK,
    **SUBTITLES,
    "a.csv": 'id,story\n1,"The dog ran home, at last."\n2,The cat sat on the mat.\n',
    "a.tsv": "text\tid\nThe dog ran.\t1\nThe cat sat.\t2\n",
    "a.jsonl": '{"id": 1, "text": "The dog ran."}\n{"id": 2, "text": "The cat sat."}\n',
    "book.txt": BOOK,
    "childes.train": BABYLM["childes.train"][0],
}


@pytest.mark.parametrize("name", FILES)
def test_fuzz_a_corpus_file(tmp_path, name):
    (path := tmp_path / name).write_text(FILES[name], "utf-8")
    ages = {"by_age": True} if name == "a.cha" else {}
    fuzz(path, lambda: text_of(read_corpus(path, **ages)), cases=25)


@pytest.mark.parametrize("name", ["corpus.json", "word_counts.json", "1-a.txt", "1-a.classes"])
def test_fuzz_a_prepared_folder(tmp_path, name):
    (tmp_path / "a.conllu").write_text(TREEBANK, "utf-8")
    folder = tmp_path / "clean"
    firstwords.prepare(tmp_path / "a.conllu", folder, remove="Go", language="de")

    def read():
        corpus = read_corpus(folder, **prepared_options([folder]))
        if name == "word_counts.json":
            fit_to_words(corpus.word_counts(), TokenizerSettings(vocab_size=300))
        return text_of(corpus), list(corpus.classes()), corpus.word_counts()

    fuzz(folder / name, read, cases=20)
