"""Inputs lose no text, and plans keep to their budgets."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tiny import log_of, read_corpus, train_tiny

from firstwords.text.batches.inputs import DataSettings, cut_inputs
from firstwords.text.batches.sampler import BatchSize, Budget, EpochSampler, Phase
from firstwords.text.batches.token_store import TokenStore, fitted_tokenizer
from firstwords.text.tokenizer.fit import TokenizerSettings

sizes = st.builds(BatchSize, inputs=st.integers(20, 300)) | st.builds(
    BatchSize, tokens=st.integers(100, 3000)
)


def store_of(path, **settings):
    corpus = read_corpus(path, **settings)
    return TokenStore(corpus, fitted_tokenizer(corpus, TokenizerSettings()), "document")


@pytest.fixture(scope="module")
def store(corpus):
    return store_of(corpus, held_out=0.1)


def batches(inputs, budget, size, copies=1, seed=0):
    phase = EpochSampler(Phase(inputs, budget, size, max_length=128, copies=copies, seed=seed))
    return [phase.batch(step) for step in range(phase.steps)]


@given(
    st.sampled_from(["sentence", "line", "passage", "block", "mixed"]),
    st.integers(4, 70),
    st.floats(0, 1),
    sizes,
)
def test_an_epoch_reads_each_training_token_once(store, unit, length, cut_share, size):
    inputs = cut_inputs(store, DataSettings(unit=unit, cut_share=cut_share), length)
    epoch = batches(inputs, Budget(epochs=1), size)
    corpus, lengths = store.corpus, np.diff(store.bounds)
    read = np.sort(np.concatenate([batch.places for batch in epoch]))
    assert np.array_equal(read, np.flatnonzero(np.repeat(~corpus.held_out, lengths)))
    assert sum(batch.words for batch in epoch) == corpus.words[~corpus.held_out].sum()
    assert max(batch.lengths.max() for batch in epoch) <= length
    documents = np.repeat(corpus.documents, lengths)
    assert (documents[inputs.starts] == documents[inputs.starts + inputs.text_lengths - 1]).all()


@pytest.mark.parametrize("share", [0, 0.25, 1])
def test_mixed_inputs_are_a_share_of_whole_passages_and_the_sentences_of_the_rest(store, share):
    def spans(**settings):
        inputs = cut_inputs(store, DataSettings(**settings), 64)
        return set(zip(inputs.starts.tolist(), inputs.text_lengths.tolist(), strict=True))

    mixed, sentences, passages = (
        spans(unit="mixed", passage_share=share),
        spans(),
        spans(unit="passage"),
    )
    assert mixed <= sentences | passages
    assert len(mixed & passages - sentences) / len(passages - sentences) == pytest.approx(
        share, abs=0.06
    )


@given(st.integers(20, 60_000), sizes, st.integers(1, 10))
def test_a_budget_in_words_is_met_to_within_a_sentence(store, words, size, copies):
    inputs = cut_inputs(store, DataSettings(), 64)
    seen = sum(batch.words for batch in batches(inputs, Budget(words=words), size, copies))
    assert words - inputs.words.max() < seen <= words


def test_the_order_follows_the_seed_and_changes_between_epochs(store):
    inputs, whole = cut_inputs(store, DataSettings(), 64), BatchSize(inputs=10**6)
    first, again, other = (batches(inputs, Budget(epochs=2), whole, seed=s) for s in (0, 0, 1))
    assert np.array_equal(first[1].ids, again[1].ids)
    assert not np.array_equal(first[0].ids, first[1].ids)
    assert not np.array_equal(first[0].ids, other[0].ids)


def test_short_sentences_get_babybertas_numbers_of_copies(tmp_path):
    (tmp_path / "a.txt").write_text("\n".join("go " * n for n in range(1, 7)))
    inputs = cut_inputs(store_of(tmp_path / "a.txt", held_out=0), DataSettings(), 64)
    (batch,) = batches(inputs, Budget(epochs=10), BatchSize(inputs=100), copies=10)
    assert np.bincount(batch.text_lengths)[1:].tolist() == [1, 1, 3, 6, 10, 10]


def test_a_length_schedule_lengthens_inputs_and_keeps_the_tokens_of_a_step(corpus, tmp_path):
    changes = {
        "data": {"unit": "block", "max_length": 8, "length_schedule": [[0.5, 16]]},
        "train.log_steps": 1,
    }
    log = log_of(train_tiny(corpus, tmp_path / "run", changes=changes, steps=20).run)
    tokens = np.diff([0] + [row["tokens_seen"] for row in log])
    words = np.diff([0] + [row["words_seen"] for row in log])
    assert np.median(tokens[:10]) == pytest.approx(np.median(tokens[10:]), rel=0.1)
    # Each input has two control tokens, and each word of this language is one token.
    assert ((tokens - words) / 2).tolist() == [8] * 10 + [4] * 10


@pytest.mark.parametrize("words", [1, 113])
def test_a_corpus_of_about_one_input_trains_whole(tmp_path, words):
    (tmp_path / "a.txt").write_text("go " * words)
    assert train_tiny(tmp_path / "a.txt", tmp_path / "run", epochs=2).words_seen == 2 * words
