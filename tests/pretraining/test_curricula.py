"""What a model really receives at the start, the middle and the end of each curriculum."""

import math
import random
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from sample_texts import conllu
from tiny import VARIANTS, assert_same_run, plain_train_step, signal_at, tiny_recipe, train_tiny

import firstwords
from firstwords import InputError
from firstwords.core.errors import Stopped
from firstwords.pretraining.curricula.curriculum import TOKENS
from firstwords.pretraining.curricula.easiest_first import unigram_perplexity
from firstwords.pretraining.curricula.pacing import Paced
from firstwords.pretraining.curricula.tagger import Tagger
from firstwords.pretraining.data import prepare_training_data
from firstwords.pretraining.learner import new_learner, with_curriculum
from firstwords.text.conllu import read_conllu
from firstwords.text.corpus.sources import find_sources
from firstwords.text.corpus.word_classes import NAMES

LEXICON = {
    "DET": ["the", "a"],
    "ADJ": ["big", "quiet", "funny"],
    "NOUN": ["dog", "king", "goose", "uncle", "queen"],
    "VERB": ["runs", "sleeps", "laughs"],
    "INTJ": ["wow"],
    "PUNCT": ["."],
}
SOURCES = ("childes", "cbt", "wikipedia")


def tagged_sentences(count):
    rng = random.Random(0)
    for _ in range(count):
        tags = [
            "DET",
            *["ADJ"] * rng.randrange(3),
            "NOUN",
            "VERB",
            *["INTJ"] * rng.randrange(2),
            "PUNCT",
        ]
        yield [(rng.choice(LEXICON[tag]), tag) for tag in tags]


@pytest.fixture(scope="module")
def treebank(tmp_path_factory):
    path = tmp_path_factory.mktemp("treebank") / "bank.conllu"
    rows = (
        ", ".join(f"{n} {w} {t}" for n, (w, t) in enumerate(s, 1)) for s in tagged_sentences(300)
    )
    path.write_text(conllu(*rows))
    return path


@pytest.fixture(scope="module")
def texts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("texts")
    lines = [" ".join(word for word, _ in sentence) for sentence in tagged_sentences(600)]
    for number, name in enumerate(SOURCES):
        (folder / f"{name}.txt").write_text("\n".join(lines[number::3]))
    return [folder / f"{name}.txt" for name in SOURCES]


def set_up(paths, variant="roberta", **changes):
    changes = {key.replace("__", "."): value for key, value in changes.items()}
    recipe = tiny_recipe(variant, {"corpus.held_out": 0, "train.steps": 100, **changes})
    return recipe, prepare_training_data(find_sources(paths), recipe)


def sampler_of(paths, order, **changes):
    return set_up(paths, curriculum__order=order, **changes)[1].sampler


def learner_of(paths, variant="roberta", **changes):
    recipe, data = set_up(paths, variant, **changes)
    learner = with_curriculum(new_learner(recipe, data.tokenizer), recipe, data)
    return learner, data.sampler, recipe


def batches(sampler):
    return [sampler.batch(step) for step in range(sampler.steps)]


def places(sampler):
    return np.concatenate([batch.places for batch in batches(sampler)])


def sources_at(sampler, places):
    store = sampler.inputs.store
    return store.corpus.sources[np.searchsorted(store.bounds, places, "right") - 1]


def numbers_in(sampler, batch):
    firsts = batch.places[np.cumsum(batch.text_lengths) - batch.text_lengths]
    return np.searchsorted(sampler.inputs.starts, firsts)


@pytest.mark.parametrize(
    ("name", "half"),
    [
        ("linear", 0.55),
        ("log", 0.938),
        ("quad", 0.325),
        ("root", 0.736),
        ("exp", 0.106),
        ("step", 0.1),
    ],
)
def test_pacing_has_the_published_values(name, half):
    shares = [Paced(pacing=name).share(at) for at in (0, 0.0625, 0.46875, 0.875, 1)]
    assert shares[:3] == pytest.approx([0.1, 0.1, half], abs=5e-4)
    assert shares[3:] == [1, 1]


def test_the_corpus_is_read_in_its_order_or_backwards(texts):
    forwards, backwards = (
        sampler_of(texts, o, train__epochs=1, train__steps=None) for o in ("as-given", "reversed")
    )
    assert places(forwards).tolist() == list(range(len(forwards.inputs.store.ids)))
    numbers = np.concatenate([numbers_in(backwards, batch) for batch in batches(backwards)])
    assert numbers.tolist() == list(range(599, -1, -1))


def test_sources_come_one_after_another_each_shuffled(texts):
    changes = {"train.steps": 75, "curriculum.order.sources": "wikipedia,childes,cbt"}
    sampler = sampler_of(texts, "source-by-source", **changes)
    numbers = np.concatenate([numbers_in(sampler, batch) for batch in batches(sampler)])
    assert (numbers // 200).tolist() == [2] * 200 + [0] * 200 + [1] * 200
    assert sorted(numbers) == list(range(600))
    assert (np.diff(numbers[:200]) < 0).sum() > 50


def epochs_of(sampler):
    """Return each epoch's inputs, as their tokens' indices in the corpus."""
    epochs, left = [], 0
    for batch in batches(sampler):
        if not left:
            epochs.append([])
            left = len(sampler.inputs.store.ids)
        epochs[-1] += map(tuple, np.split(batch.places, np.cumsum(batch.text_lengths)[:-1]))
        left -= len(batch.places)
        assert batch.lengths.max() <= 112
    return epochs


@pytest.mark.parametrize("repack", [True, False])
def test_contextualizer_epochs_hold_each_token_once(texts, repack):
    order = {"kind": "contextualizer", "repack": repack, "clean_before": True, "clean_after": True}
    sampler = sampler_of(texts, order, train__epochs=4, train__steps=None)
    first, one, two, last = epochs = epochs_of(sampler)
    everything = list(range(len(sampler.inputs.store.ids)))
    assert all(sorted(p for row in each for p in row) == everything for each in epochs)
    assert first == last
    assert [p for row in first for p in row] == everything
    assert all(len(set(sources_at(sampler, row))) == 1 for row in first)
    assert np.mean([len(set(sources_at(sampler, row))) for row in one]) > 2.8
    assert np.mean(list(map(len, one))) > 100
    assert one != two
    assert set(one).isdisjoint(two) if repack else set(one) == set(two)


ORDERS = ["as-given", "contextualizer", "source-difficulty", "unigram-perplexity", "own-perplexity"]


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize(
    "size", [{"train.batch_size": 8}, {"train.batch_tokens": 200, "train.batch_size": None}]
)
def test_every_order_keeps_to_its_budget(texts, order, size):
    sampler = sampler_of(texts, order, train__words=9000, train__steps=None, **size)
    assert 8880 < sum(batch.words for batch in batches(sampler)) == sampler.words() <= 9000
    sampler = sampler_of(texts, order, train__steps=23, **size)
    assert len(batches(sampler)) == 23
    assert sum(batch.words for batch in batches(sampler)) <= sampler.words()


@pytest.mark.parametrize(
    ("ranking", "order"), [("speech-first", [0, 1, 2]), ("written-first", [1, 2, 0])]
)
def test_sources_are_admitted_whole_easiest_first(texts, ranking, order):
    sampler = sampler_of(
        texts, {"kind": "source-difficulty", "sources": ranking}, train__batch_size=64
    )
    seen = [set(sources_at(sampler, sampler.batch(step).places)) for step in (0, 47, 99)]
    assert seen == [set(order[:count]) for count in (1, 2, 3)]


def test_batches_come_from_the_inputs_of_lowest_unigram_perplexity(texts):
    sampler = sampler_of(texts, "unigram-perplexity", train__steps=160, train__batch_size=50)
    store = sampler.inputs.store
    counts = Counter(store.ids.tolist())
    expected = np.array(
        [
            math.prod(len(store.ids) / counts[id_] for id_ in ids.tolist()) ** (1 / len(ids))
            for ids in np.split(store.ids, store.bounds[1:-1])
        ]
    )
    assert unigram_perplexity(sampler.inputs) == pytest.approx(expected)
    for step, share in ((0, 0.1), (75, 0.55), (159, 1)):
        numbers = numbers_in(sampler, sampler.batch(step))
        assert len(set(numbers)) == 50
        low, high = np.quantile(expected, [share * 0.8, share], method="inverted_cdf")
        assert low <= expected[numbers].max() <= high + 1e-9


@pytest.mark.parametrize(
    ("variant", "exact"), [("roberta", True), ("gpt-bert", True), ("t5", True), ("gpt2", False)]
)
def test_the_models_own_perplexity_is_the_scorers_and_decides_the_batches(texts, variant, exact):
    order = {"kind": "own-perplexity", "initial": "constant", "exact": exact}
    plain = {} if exact else {"objective.predict_end": False}
    learner, sampler, _ = learner_of(texts[:1], variant, curriculum__order=order, **plain)
    scores = firstwords.score(learner.model, texts[0].read_text().splitlines())
    expected = np.array([-score.logprob / score.tokens for score in scores])
    limit = np.quantile(expected, 0.11) + 1e-4
    assert expected[numbers_in(sampler, sampler.batch(0))].max() > limit
    learner.reranker.refresh()
    assert learner.reranker.get_extra_state().numpy() == pytest.approx(expected, abs=1e-4)
    assert expected[numbers_in(sampler, sampler.batch(0))].max() <= limit


def received(learner, sampler, progress):
    batch = sampler.inputs.batch(np.arange(200))
    return batch, learner.examples(batch, np.random.default_rng(0), progress).tasks


def test_tokens_with_high_ids_are_unknown_at_first(texts):
    learner, sampler, _ = learner_of(
        texts, curriculum__vocabulary={"kind": "token-id", "first_share": 0.8}
    )
    tokenizer, hidden = learner.model.tokenizer, []
    for progress, share in ((0, 0.8), (0.46875, 0.9), (1, 1)):
        batch, tasks = received(learner, sampler, progress)
        closed = batch.ids > share * tokenizer.size
        expected = np.where(closed, tokenizer.id_of("unk_token"), batch.ids)
        assert tasks[TOKENS].targets.tolist() == expected.tolist()
        assert tasks[TOKENS].inputs.max() <= share * tokenizer.size
        hidden.append(closed.sum())
    assert hidden[0] > hidden[1] > hidden[2] == 0


@pytest.mark.parametrize("kind", ["word-class", "both"])
@pytest.mark.parametrize("has_tags", [True, False])
def test_word_classes_open_in_their_order(texts, treebank, kind, has_tags):
    tagger = {} if has_tags else {"curriculum.treebank": str(treebank)}
    learner, sampler, _ = learner_of(
        [treebank] if has_tags else texts, curriculum__vocabulary=kind, **tagger
    )

    def open_classes(progress):
        ids = received(learner, sampler, progress)[1][TOKENS].targets.tolist()
        words = set(learner.model.tokenizer.backend.decode(ids).split())
        return [tag for tag in LEXICON if words & set(LEXICON[tag])]

    assert open_classes(0) == ["NOUN"] + ["VERB"] * (kind == "word-class")
    assert open_classes(0.46875) == ["DET", "ADJ", "NOUN", "VERB"]
    assert open_classes(1) == list(LEXICON)


def test_pieces_take_the_class_of_their_word(treebank):
    _, data = set_up([treebank], curriculum__vocabulary="both", tokenizer__vocab_size=285)
    store = data.sampler.inputs.store
    words = np.split(data.classes.classes, np.flatnonzero(store.word_starts)[1:])
    tags = [tag.replace("INTJ", "X") for sentence in tagged_sentences(300) for _, tag in sentence]
    assert len(store.ids) > 2 * len(tags)
    assert [{NAMES[number] for number in word} for word in words] == [{tag} for tag in tags]


@pytest.mark.parametrize(
    ("kind", "tasks"),
    [
        ("sequential", [["all"], ["all"], [TOKENS]]),
        ("multitask", [[TOKENS, "all"]] * 3),
        ("staged", [[TOKENS, "noun-verb"], [TOKENS, "all"], [TOKENS, "all"]]),
    ],
)
def test_tasks_are_active_in_their_intervals(treebank, kind, tasks):
    learner, sampler, _ = learner_of([treebank], curriculum__objective=kind)
    assert [list(received(learner, sampler, at)[1]) for at in (0, 0.1, 0.99)] == tasks


def test_a_class_task_prefers_its_classes_and_learns_them_at_its_own_rate(treebank):
    objective = {"kind": "sequential", "classes": "noun-verb", "tokens_from": 0.99, "lr": 1e-2}
    learner, sampler, recipe = learner_of([treebank], curriculum__objective=objective)
    batch, tasks = received(learner, sampler, 0)
    labels, is_target = (
        values[batch.is_text]
        for values in (tasks["noun-verb"].targets, tasks["noun-verb"].weights > 0)
    )
    tags = [tag for sentence in tagged_sentences(200) for _, tag in sentence]
    assert labels.tolist() == [{"NOUN": 0, "VERB": 1}.get(tag, 2) for tag in tags]
    assert [is_target[labels < 2].mean(), is_target[labels == 2].mean()] == pytest.approx(
        [0.4, 0.15], abs=0.05
    )

    train_step = plain_train_step(learner, recipe.train)
    losses = [
        train_step.step(sampler.batch(step), step, 100).loss_and_norm[0] for step in range(99)
    ]
    assert losses[0] == pytest.approx(math.log(3), abs=0.2)
    assert np.mean(losses[-20:]) < 0.7
    assert train_step.optimizer.optimizers[-1].param_groups[0]["lr"] == pytest.approx(
        1e-2 / 99 / 0.9
    )


ALL_THREE = {"curriculum.order": "own-perplexity", "curriculum.vocabulary": "both"}
RESUMED = [
    *(
        (v, ALL_THREE)
        for v in VARIANTS
        if not v.startswith(("elc-z", "elc-n", "elc-w", "opt-", "llama-"))
    ),
    ("roberta", {"curriculum.order": "contextualizer", "curriculum.order.clean_before": True}),
    ("gpt2", {"curriculum.order": "reversed"}),
    (
        "ltg-bert",
        {
            "curriculum.order": "source-difficulty",
            "data.max_length": 8,
            "data.length_schedule": [[0.5, 16]],
        },
    ),
]


@pytest.mark.parametrize(("variant", "changes"), RESUMED)
def test_curricula_resume_exactly_with_every_architecture(
    texts, treebank, tmp_path, monkeypatch, variant, changes
):
    changes = {**changes, "curriculum.treebank": str(treebank), "model.dropout": 0.1}
    if "curriculum.vocabulary" in changes:
        changes["curriculum.order.refresh_share"] = 0.25
        if "masked" in tiny_recipe(variant).objective.feeds:
            changes |= {"curriculum.objective": "staged", "curriculum.objective.tokens_from": 0.2}
    whole = train_tiny(texts, tmp_path / "whole", variant, changes, steps=16)
    with monkeypatch.context() as patch, pytest.raises(Stopped):
        signal_at(patch, 6)
        train_tiny(texts, tmp_path / "resumed", variant, changes, steps=16)
    resumed = train_tiny(texts, tmp_path / "resumed", variant, changes, steps=16)
    assert_same_run(whole.run, resumed.run)


def test_an_outside_difficulty_plugs_in(texts, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    sampler = sampler_of(texts, "own_difficulty:ShortestFirst")
    assert set(sampler.batch(0).text_lengths) == {4}
    assert sampler.batch(99).text_lengths.max() > 5


def test_a_run_does_not_hand_its_curriculum_or_its_choice_of_text_on(texts, tmp_path):
    first = train_tiny(
        texts,
        tmp_path / "a",
        changes={"curriculum.order": "source-difficulty"},
        steps=2,
        mix="1:1:1",
    )
    second = firstwords.train(texts[0], tmp_path / "b", init=first.run, steps=2)
    assert "kind: shuffled" in (second.run / "recipe.yaml").read_text()


def test_a_track_counts_the_taggers_treebank(texts, treebank, tmp_path, monkeypatch):
    from firstwords.pretraining.tracks import TRACKS, Track

    words = sum(len(path.read_text().split()) for path in texts)
    monkeypatch.setitem(TRACKS, "loose", Track(words, None))
    changes = {"curriculum.vocabulary": "both", "curriculum.treebank": str(treebank)}
    with pytest.raises(
        InputError, match=f"{sum(map(len, tagged_sentences(300))):,} of the tagger's"
    ):
        train_tiny(texts, tmp_path, changes=changes, steps=1, track="loose")


@pytest.mark.parametrize(
    ("variant", "changes", "message"),
    [
        ("gpt2", {"curriculum.objective": "multitask"}, "never masks"),
        (
            "roberta",
            {"curriculum.order": "reversed", "data.length_schedule": [[0.5, 64]]},
            "one length",
        ),
        (
            "roberta",
            {"curriculum.order": {"kind": "source-difficulty", "sources": "cbt"}},
            "rank childes",
        ),
        (
            "roberta",
            {"curriculum.order": {"kind": "contextualizer", "clean_after": True}},
            "whole budget",
        ),
        (
            "roberta",
            {"curriculum.vocabulary": "both", "corpus.language": "fr"},
            "curriculum.treebank",
        ),
        (
            "llama",
            {"curriculum.vocabulary": "token-id", "tokenizer.style": "baby-llama"},
            "unk_token",
        ),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_written(
    texts, tmp_path, variant, changes, message
):
    with pytest.raises(InputError, match=message):
        train_tiny(texts, tmp_path / "run", variant, changes, steps=2)
    assert not (tmp_path / "run").exists()


def test_the_tagger_guesses_new_words_from_their_neighbours(treebank):
    tagger = Tagger([sentence.tagged_words("upos") for sentence in read_conllu(treebank)])
    tags = tagger.tag([["the", "big", "zebra", "runs", "."], ["a", "dog", "jumps", "."]])
    assert " ".join(NAMES[tag] for tag in tags) == "DET ADJ NOUN VERB PUNCT DET NOUN VERB PUNCT"
