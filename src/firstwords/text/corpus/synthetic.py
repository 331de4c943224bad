"""Generates a small English-like language, with minimal pairs that are not in its training text."""

import json
import random
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from firstwords.core.files import write_bytes

# Where a word has two forms, the singular comes first.
PEOPLE = {
    "himself": [("boy", "boys"), ("king", "kings"), ("man", "men"), ("uncle", "uncles")],
    "herself": [("girl", "girls"), ("queen", "queens"), ("woman", "women"), ("aunt", "aunts")],
    "itself": [("dog", "dogs"), ("cat", "cats"), ("mouse", "mice"), ("goose", "geese")],
}
THINGS = [("ball", "balls"), ("book", "books"), ("box", "boxes"), ("tree", "trees")]
INTRANSITIVE = [("runs", "run"), ("sleeps", "sleep"), ("laughs", "laugh"), ("falls", "fall")]
TRANSITIVE = [("likes", "like"), ("finds", "find"), ("pushes", "push"), ("carries", "carry")]
REFLEXIVE_VERBS = [("hurts", "hurt"), ("washes", "wash"), ("enjoys", "enjoy")]
DEMONSTRATIVES = [("this", "these"), ("that", "those")]
PRONOUNS = [("he", "him", 0), ("she", "her", 0), ("we", "us", 1), ("they", "them", 1)]
ADJECTIVES = ["big", "little", "old", "young", "happy", "quiet", "funny", "brave"]
PREPOSITIONS = ["near", "behind", "beside"]
ADVERBS = ["today", "again", "now", "often", "here", "outside"]
SENTENCES_PER_DOCUMENT = 20


class MinimalPair(NamedTuple):
    """A grammatical sentence, and an ungrammatical one that differs in one word."""

    good: str
    bad: str


class _Subject(NamedTuple):
    """A noun phrase, its number (0 for singular, 1 for plural) and its reflexive pronoun."""

    phrase: str
    plural: int
    reflexive: str


def _adjective(rng: random.Random) -> str:
    return rng.choice(ADJECTIVES) if rng.random() < 0.5 else ""


def _subject(rng: random.Random) -> _Subject:
    reflexive, plural = rng.choice(list(PEOPLE)), rng.randrange(2)
    determiner = rng.choice([("the", "the"), *DEMONSTRATIVES])[plural]
    phrase = f"{determiner} {_adjective(rng)} {rng.choice(PEOPLE[reflexive])[plural]}"
    return _Subject(phrase, plural, "themselves" if plural else reflexive)


def _object(rng: random.Random) -> str:
    if rng.random() < 0.2:
        return rng.choice(PRONOUNS)[1]
    return f"the {_adjective(rng)} {rng.choice(rng.choice(THINGS))}"


def _minimal_pair(before: str, good: str, bad: str, after: str) -> MinimalPair:
    return MinimalPair(*(" ".join(f"{before} {word} {after}".split()) for word in (good, bad)))


def _determiner_noun(rng: random.Random) -> MinimalPair:
    subject, plural, determiner = _subject(rng), rng.randrange(2), rng.choice(DEMONSTRATIVES)
    before = f"{subject.phrase} {rng.choice(TRANSITIVE)[subject.plural]}"
    after = f"{_adjective(rng)} {rng.choice(THINGS)[plural]} ."
    return _minimal_pair(before, determiner[plural], determiner[1 - plural], after)


def _subject_verb(rng: random.Random, between: str = "") -> MinimalPair:
    subject = _subject(rng)
    transitive = rng.random() < 0.5
    verb = rng.choice(TRANSITIVE if transitive else INTRANSITIVE)
    after = f"{_object(rng) if transitive else rng.choice(ADVERBS)} ."
    before = f"{subject.phrase} {between}"
    return _minimal_pair(before, verb[subject.plural], verb[1 - subject.plural], after)


def _across_a_phrase(rng: random.Random) -> MinimalPair:
    return _subject_verb(rng, f"{rng.choice(PREPOSITIONS)} {_object(rng)}")


def _question(rng: random.Random) -> MinimalPair:
    subject, auxiliary = _subject(rng), ("does", "do")
    after = f"{subject.phrase} {rng.choice(TRANSITIVE)[1]} {_object(rng)} ?"
    return _minimal_pair("", auxiliary[subject.plural], auxiliary[1 - subject.plural], after)


def _reflexive(rng: random.Random) -> MinimalPair:
    subject = _subject(rng)
    wrong = rng.choice([form for form in [*PEOPLE, "themselves"] if form != subject.reflexive])
    before = f"{subject.phrase} {rng.choice(REFLEXIVE_VERBS)[subject.plural]}"
    return _minimal_pair(before, subject.reflexive, wrong, f"{rng.choice(ADVERBS)} .")


def _pronoun_case(rng: random.Random) -> MinimalPair:
    nominative, accusative, plural = rng.choice(PRONOUNS)
    after = f"{rng.choice(TRANSITIVE)[plural]} {_object(rng)} {rng.choice(ADVERBS)} ."
    return _minimal_pair("", nominative, accusative, after)


def _transitivity(rng: random.Random) -> MinimalPair:
    subject = _subject(rng)
    verbs = [rng.choice(kind)[subject.plural] for kind in (TRANSITIVE, INTRANSITIVE)]
    if rng.random() < 0.5:
        return _minimal_pair(subject.phrase, verbs[0], verbs[1], f"{_object(rng)} .")
    return _minimal_pair(subject.phrase, verbs[1], verbs[0], f"{rng.choice(ADVERBS)} .")


PARADIGMS: dict[str, Callable[[random.Random], MinimalPair]] = {
    "determiner_noun": _determiner_noun,
    "subject_verb": _subject_verb,
    "subject_verb_across_a_phrase": _across_a_phrase,
    "subject_verb_in_a_question": _question,
    "reflexive": _reflexive,
    "pronoun_case": _pronoun_case,
    "transitivity": _transitivity,
}


def generate(
    *, sentences: int, pairs_per_paradigm: int, seed: int
) -> tuple[list[str], dict[str, list[MinimalPair]]]:
    """Return training sentences, and distinct test pairs for each paradigm."""
    rng = random.Random(seed)
    suite = {}
    for name, paradigm in PARADIGMS.items():
        pairs: dict[MinimalPair, None] = {}
        while len(pairs) < pairs_per_paradigm:
            pairs[paradigm(rng)] = None
        suite[name] = list(pairs)
    tested = {sentence for listed in suite.values() for pair in listed for sentence in pair}
    text: list[str] = []
    while len(text) < sentences:
        sentence = rng.choice(list(PARADIGMS.values()))(rng).good
        if sentence not in tested:
            text.append(sentence)
    return text, suite


def write_language(
    folder: Path, *, sentences: int = 40_000, pairs_per_paradigm: int = 100, seed: int = 0
) -> tuple[Path, Path]:
    """Write the corpus and the suite, in BLiMP's format, and return their paths."""
    text, suite = generate(sentences=sentences, pairs_per_paradigm=pairs_per_paradigm, seed=seed)
    corpus_path, suite_path = folder / "corpus.txt", folder / "synthetic-pairs"
    starts = range(0, len(text), SENTENCES_PER_DOCUMENT)
    documents = ("\n".join(text[i : i + SENTENCES_PER_DOCUMENT]) + "\n" for i in starts)
    write_bytes(corpus_path, "\n".join(documents).encode())
    for name, pairs in suite.items():
        rows = (json.dumps({"sentence_good": good, "sentence_bad": bad}) for good, bad in pairs)
        write_bytes(suite_path / f"{name}.jsonl", ("\n".join(rows) + "\n").encode())
    return corpus_path, suite_path
