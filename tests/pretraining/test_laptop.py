"""The default recipe's shortcuts, against the plain ways."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from tiny import (
    gradients_of,
    random_batch,
    random_examples,
    tiny_learner,
    tiny_tokenizer,
    tiny_train_step,
)

import firstwords
from firstwords.hub.export import export
from firstwords.models.backbone import Vocabulary
from firstwords.models.examples import Examples
from firstwords.models.prefix_tree import shared_at_targets
from firstwords.models.spelling import spelling_feature_ids
from firstwords.models.sprint import Sprint, squared_relu
from firstwords.pretraining.objectives.head_loss import inclusion_probabilities


def outcome(module, loss):
    module.zero_grad()
    loss.backward()
    return {"loss": loss.detach(), **gradients_of(module)}


@pytest.fixture(scope="module")
def learner():
    return tiny_learner("sprint")


@given(
    st.lists(st.lists(st.integers(5, 7), min_size=1, max_size=40), min_size=1, max_size=9),
    st.integers(0, 9),
)
def test_sharing_beginnings_changes_no_state(learner, sequences, seed):
    ids = np.concatenate(sequences)
    weights = (np.random.default_rng(seed).random(len(ids)) < 0.6).astype(np.float32)
    weights[0] = 1
    lengths, causal = np.array(list(map(len, sequences))), np.ones(len(sequences), bool)
    examples = Examples(lengths=lengths, inputs=ids, targets=ids, weights=weights, causal=causal)
    shared, plain = (
        shared_at_targets(learner.backbone, examples),
        learner.backbone.at_targets(examples),
    )
    torch.testing.assert_close(shared, plain, rtol=1e-4, atol=1e-4)


def test_the_sampled_loss_is_cross_entropy_among_the_rivals_and_the_target(learner):
    examples = random_examples(learner)
    scored, (drawn, log_chances) = examples.weights > 0, examples.rivals
    targets, weights = (torch.from_numpy(a[scored]) for a in (examples.targets, examples.weights))
    logits = learner.backbone.logits(learner.backbone.at_targets(examples))
    present = F.one_hot(targets, logits.shape[1]).bool()
    assert 0 < present[:, drawn].sum() < len(targets)
    present[:, drawn] = True
    logits = (logits - torch.from_numpy(log_chances).float()).where(present, -torch.inf)
    plain = outcome(learner, F.cross_entropy(logits, targets, reduction="none") @ weights)
    torch.testing.assert_close(outcome(learner, learner(examples)), plain, rtol=1e-4, atol=1e-5)


@given(st.integers(16, 199), st.floats(0, 3))
def test_the_chances_add_up_to_the_count(count, steepness):
    chances = inclusion_probabilities(np.arange(1, 201) ** -steepness, count)
    assert chances.sum() == pytest.approx(count, rel=0.02)
    assert 0 < chances.min() <= chances.max() <= 1


def test_sampled_ends_have_their_whole_weight_on_average(learner):
    batch = random_batch(learner.model.tokenizer, [3] * 2000)
    weights = learner.examples(batch, np.random.default_rng(0), 0).weights.reshape(-1, 4)
    assert weights.sum(0) == pytest.approx([0.25] * 4, abs=0.02)
    assert np.mean(weights[:, 3] > 0) == pytest.approx(0.5, abs=0.05)


def test_the_squared_relu_has_the_gradient_of_its_formula():
    x = torch.randn(5, 7, dtype=torch.float64, requires_grad=True)
    assert torch.equal(squared_relu(x), x.relu() ** 2)
    assert torch.autograd.gradcheck(squared_relu, x)


def test_words_share_the_parts_that_they_have_in_common():
    texts = [" dogs", " cats", " dog", " Dog", " кошки", " мышки", *map(str, range(50))]
    dogs, cats, dog, capital, *russian = map(
        set, spelling_feature_ids(texts, 56, False)[:6].tolist()
    )
    shared = [
        len({n for n in a & b if n >= 7})
        for a, b in [(dogs, cats), (dogs, dog), (cats, dog), russian]
    ]
    assert shared == [2, 2, 1, 4]
    assert dog != capital
    assert " dogs" in tiny_tokenizer().token_texts()


def test_the_forms_of_a_word_share_a_stem_and_start_as_one_vector():
    texts = [" dog", " Dog", "DOG", " dogs", " кошка", " Кошка"]
    stems = spelling_feature_ids(texts, 30, True)[:, -1].tolist()
    assert [stems.index(stem) for stem in stems] == [0, 0, 0, 3, 4, 4]
    backbone = Sprint(stems=True).build(Vocabulary(size=len(texts)))
    backbone.prime(texts, torch.ones(len(texts)))
    vectors = backbone.projection()[0]
    assert [torch.equal(vectors[0], each) for each in vectors[:4]] == [True, True, True, False]


@pytest.mark.parametrize("variant", ["sprint", "sprint-windowed", "sprint-masked"])
def test_an_export_goes_on_training_as_the_model_itself_would(variant, tmp_path):
    """It has folded the spelling into the tokens' own vectors."""
    changes = {"model.dropout": 0, "train.weight_decay": 0, "train.epsilon": 1e-3}
    first = tiny_learner(variant, changes)
    export(first.model, tmp_path / "model")
    second = first.objective.learner(firstwords.load(tmp_path / "model"))
    second.shares, batch = first.shares, random_batch(first.model.tokenizer, [9, 30, 4])
    losses = []
    for learner in (first, second):
        train_step = tiny_train_step(variant, changes, learner)
        losses.append([train_step.step(batch, step, 10).loss_and_norm[0] for step in range(1, 5)])
    assert losses[0][-1] < losses[0][0]
    torch.testing.assert_close(*losses, rtol=1e-4, atol=0)


def test_the_default_learns_the_demo_language_without_a_budget(corpus, suite, tmp_path, capsys):
    done = firstwords.train(corpus, tmp_path, eval=suite)
    assert done.results[0].score > 75
    assert "That will take" in capsys.readouterr().err


def test_the_default_keeps_case_uses_earlier_sentences_and_reads_any_length(tmp_path):
    """Each story is about one animal, which only an earlier sentence can give away."""
    animals, rng = ["dog", "cat", "cow", "hen", "fox", "owl"], np.random.default_rng(0)
    stories = (" ".join([f"The {a} sleeps."] * 20) for a in rng.choice(animals, 600))
    (text := tmp_path / "stories.txt").write_text("\n\n".join(stories))
    model = firstwords.load(firstwords.train(text, tmp_path / "run", size="tiny", steps=200).run)

    def surprisals(text):
        return [row.surprisal for row in firstwords.score(model, text, by="word")]

    assert model.methods == ("causal",)
    assert surprisals("the cat")[0] > surprisals("The cat")[0] + 3
    long = surprisals(" ".join(["The cat sleeps."] * 700))
    assert long[1] > 1.4
    assert max(long[4], long[-2]) < long[1] / 3
    assert long[-2] == pytest.approx(long[3 * 60 + 1], abs=1e-4)
