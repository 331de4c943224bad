import os
import subprocess
import sys
import unicodedata
from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tiny import fit, sentences
from tokenizers import pre_tokenizers, trainers

from firstwords.text.batches.token_store import WordCache, bulk_encoder, encode_texts
from firstwords.text.corpus.lines import normalize
from firstwords.text.tokenizer.fit import STYLES, TokenizerSettings

MORE = ["मेरे बच्चे", "Café McDonald isn't 2024!", "我们去学校。"] * 5
every_style = pytest.mark.parametrize("style", STYLES)
texts = st.text(min_size=1).map(normalize).filter(bool)


@cache
def fitted(style="babyberta", lowercase=False):
    settings = TokenizerSettings(style=style, vocab_size=600, lowercase=lowercase)
    return fit([sentences(), MORE], settings)


@every_style
@given(text=texts)
def test_any_text_can_be_spelled(style, text):
    tokenizer = fitted(style)
    form = "NFKC" if STYLES[style].nfkc else "NFC"
    decoded = tokenizer.backend.decode(tokenizer.encode([text])[0].ids)
    assert unicodedata.normalize(form, decoded).split() == unicodedata.normalize(form, text).split()


@every_style
@given(batch=st.lists(texts | st.sampled_from([*MORE, *sentences()[:9]]), min_size=1, max_size=5))
def test_encoding_each_word_once_equals_encoding_the_sentences(style, batch):
    tokenizer = fitted(style, lowercase=True)
    encoder = bulk_encoder(tokenizer)
    assert isinstance(encoder, WordCache)
    np.testing.assert_equal(tuple(encoder(batch)), tuple(encode_texts(tokenizer, batch)))


@every_style
def test_fitting_on_counts_equals_the_librarys_fit(style):
    plain = STYLES[style].backend(lowercase=False)
    trainer = trainers.BpeTrainer(
        vocab_size=600,
        min_frequency=2,
        special_tokens=list(STYLES[style].special_tokens),
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
    )
    plain.train_from_iterator([*sentences(), *MORE], trainer)
    assert fitted(style).backend.get_vocab() == plain.get_vocab()


@every_style
def test_literal_control_tokens_are_plain_text(style):
    tokenizer = fitted(style)
    text = "was <s>ten</s> now five, type <mask> or <pad> or [MASK]"
    ids = tokenizer.encode([text])[0].ids
    assert not set(ids) & set(tokenizer.special_ids)
    assert tokenizer.backend.decode(ids).strip() == text


@pytest.mark.parametrize(
    ("style", "names"),
    [
        ("babyberta", "<mask> <pad> <unk> <s> </s>"),
        ("ltg-bert", "[UNK] [CLS] [SEP] [PAD] [MASK] [PAR] [TAB]"),
        ("gpt-bert", "<unk> <s> </s> <pad> <mask>"),
        ("baby-llama", "<pad> <s> </s>"),
    ],
)
def test_control_tokens_have_their_published_ids(style, names):
    assert all(fitted(style).backend.id_to_token(i) == n for i, n in enumerate(names.split()))


def test_vowel_signs_stay_in_their_word_and_accents_have_one_form():
    tokenizer = fitted(lowercase=True)
    hindi, composed, decomposed = tokenizer.encode(["मेरे बच्चे", "CAFÉ", "cafe\u0301"])
    assert [tokenizer.backend.decode([id_]) for id_ in hindi.ids] == [" मेरे", " बच्चे"]
    assert composed.ids == decomposed.ids


def test_fresh_processes_fit_the_same_tokenizer_despite_ties():
    script = (
        "from itertools import permutations\n"
        "from firstwords.text.tokenizer.fit import TokenizerSettings, fit_to_words\n"
        "words = dict.fromkeys(map(''.join, permutations('abcdef', 3)), 2)\n"
        "print(fit_to_words(words, TokenizerSettings(vocab_size=300)).fingerprint)"
    )
    environments = [{**os.environ, "PYTHONHASHSEED": str(seed)} for seed in range(5)]
    prints = {subprocess.check_output([sys.executable, "-c", script], env=e) for e in environments}
    assert len(prints) == 1


@cache
def with_case_variants(size, style="babyberta"):
    words = ["кошки спят", "ärger über straße", "NASA and McDonald", '"The end"'] * 9
    settings = TokenizerSettings(style=style, vocab_size=size, lowercase=False, case_variants=True)
    return fit([sentences(), words], settings)


@pytest.mark.parametrize("size", [400, 2000])
def test_with_case_variants_a_capital_changes_the_ids_and_not_the_split(size):
    tokenizer = with_case_variants(size)
    assert min(size, 500) - 8 < tokenizer.size <= size
    words = {word for text in sentences() for word in text.split() if word.isalpha()}
    words |= {"кошки", "ärger", "über"} if size == 2000 else set()
    pairs = [(word, word.capitalize()) for word in sorted(words)]
    pairs += [("nasa", "NASA"), ("mcdonald", "McDonald"), ('"the', '"The')]
    for pair in pairs:
        lower, upper = tokenizer.encode(pair)
        assert lower.offsets == upper.offsets, pair
        assert lower.ids != upper.ids
        assert len(lower) <= 2 or size == 400


@every_style
@given(text=texts)
def test_with_case_variants_any_text_keeps_its_case(style, text):
    tokenizer, form = with_case_variants(600, style), "NFKC" if STYLES[style].nfkc else "NFC"
    decoded = tokenizer.backend.decode(tokenizer.encode([text])[0].ids)
    assert unicodedata.normalize(form, decoded).split() == unicodedata.normalize(form, text).split()


def test_gpt_berts_style_lets_one_punctuation_mark_begin_a_word():
    backend = STYLES["gpt-bert-v2"].backend(lowercase=False)
    text = backend.normalizer.normalize_str("I don't (really) know 12 McDonalds.\nNo")
    pieces = [backend.decoder.decode([p]) for p, _ in backend.pre_tokenizer.pre_tokenize_str(text)]
    assert "|".join(pieces) == " I| don|'t| (|really|)| know| 1|2| Mc|Donalds|.\n| No"
