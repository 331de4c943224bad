"""Gives each token of a corpus a word class, from the corpus's own tags or from a tagger."""

from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from firstwords.core.cache import cached
from firstwords.core.console import progress, say
from firstwords.core.downloads.fetch import find_or_fetch
from firstwords.core.errors import InputError
from firstwords.core.files import read_json, write_json
from firstwords.core.fingerprints import fingerprint
from firstwords.core.locations import locate
from firstwords.text.batches.token_store import TokenStore
from firstwords.text.conllu import read_conllu, split_words
from firstwords.text.corpus.word_classes import LETTERS, OTHER

from .tagger import Tagger

ENGLISH_TREEBANK = "ud_english_ewt"
# With this much of the text tagged already, the rest is not worth a tagger, and counts as X.
ENOUGH_TAGGED = 0.95
_CLASS_IDS = bytes.maketrans(LETTERS.encode(), bytes(range(len(LETTERS))))
_split_words = lru_cache(2**17)(split_words)


class TokenClasses(NamedTuple):
    """Each corpus token's class id, and the number of words that the tagger was trained on."""

    classes: NDArray[np.uint8]
    treebank_words: int


def token_classes(store: TokenStore, treebank: str | None, language: str) -> TokenClasses:
    """Return the classes of the store's tokens, through the cache."""
    tagged = store.corpus.tagged_fraction
    file = None
    if tagged < (1 if treebank else ENOUGH_TAGGED):
        file = _training_file(treebank, language)
    key = (store.folder.name, file and fingerprint([file]))
    found = cached("classes", key, lambda new: _write(store, file, new), _load)
    words = found.treebank_words
    rest = f"a tagger trained on the {words:,} words of {file.name}" if file else "the class X"
    untagged = f"; for the rest, {rest}" if tagged < 1 else ""
    say(f"Word classes: {tagged:.0%} of the text is tagged{untagged}.")
    return found


def _load(folder: Path) -> TokenClasses:
    classes = np.asarray(np.memmap(folder / "classes.bin", np.uint8, mode="r"))
    return TokenClasses(classes, read_json(folder / "treebank.json")["words"])


def _training_file(treebank: str | None, language: str) -> Path:
    """Find the CoNLL-U file to train the tagger on. English text has a default."""
    if not treebank and not language.lower().startswith("en"):
        raise InputError(
            f"This curriculum needs word classes, and the text is in {language}. Give a CoNLL-U "
            "file for the tagger, with --set curriculum.treebank=FILE."
        )
    if treebank and not locate(treebank, "eval") and treebank.lower() != ENGLISH_TREEBANK:
        raise InputError(f"curriculum.treebank is {treebank}, which does not exist. Give its path.")
    path = find_or_fetch(treebank or ENGLISH_TREEBANK)
    # A test file is left for testing.
    files = [*sorted(path.glob("*train*.conllu")), *sorted(path.glob("*dev*.conllu"))]
    if path.is_dir() and not files:
        raise InputError(f"{path} has no train or dev .conllu file. Name the file to learn from.")
    return files[0] if files else path


def _write(store: TokenStore, treebank: Path | None, folder: Path) -> None:
    """Tag the corpus, and write the tokens' classes into a new cache folder."""
    sentences = [s.tagged_words("upos") for s in read_conllu(treebank)] if treebank else []
    if treebank and not sentences:
        raise InputError(f"{treebank} has no sentences. Give a treebank in CoNLL-U.")
    tagger, own, done = Tagger(sentences) if sentences else None, store.corpus.classes(), 0
    with (
        (folder / "classes.bin").open("wb") as out,
        progress("Finding word classes", len(store.bounds) - 1) as advance,
    ):
        for texts in store.texts():
            by_character = _character_classes(texts, list(islice(own, len(texts))), tagger)
            encodings = store.tokenizer.encode(texts)
            lengths = np.array([len(text) for text in texts])
            ends = np.fromiter((end for each in encodings for _, end in each.offsets), np.int64)
            text_starts = np.repeat(np.cumsum(lengths) - lengths, [len(each) for each in encodings])
            # A token may begin with the space before its word, so its last character decides.
            out.write(by_character[text_starts + np.maximum(ends - 1, 0)].tobytes())
            done += len(texts)
            advance(done, "")
    write_json(folder / "treebank.json", {"words": sum(map(len, sentences))})


def _character_classes(
    texts: list[str], own: list[str], tagger: Tagger | None
) -> NDArray[np.uint8]:
    """Return a class for each character of the joined texts. A space gets the next word's.

    `own` has each text's tags from the corpus, a letter per character, or "" if it has none.
    """
    joined = "".join(texts)
    is_letter = np.frombuffer(joined.encode("utf-32-le"), np.uint32) != ord(" ")
    has_own = np.repeat(list(map(bool, own)), [len(text) for text in texts])
    classes = np.full(len(joined), OTHER, np.uint8)
    # The store may have put a space before a sentence.
    letters = "".join(c.rjust(len(text), "X") for text, c in zip(texts, own, strict=True) if c)
    classes[has_own] = np.frombuffer(letters.encode().translate(_CLASS_IDS), np.uint8)
    untagged = [text for text, letters in zip(texts, own, strict=True) if not letters]
    if tagger and untagged:
        words = [list(chain.from_iterable(map(_split_words, text.split()))) for text in untagged]
        sizes = np.fromiter(map(len, chain.from_iterable(words)), np.int64)
        classes[is_letter & ~has_own] = np.repeat(tagger.tag(words), sizes)
    spaces = np.flatnonzero(~is_letter)
    classes[spaces] = classes[spaces + 1]
    return classes
