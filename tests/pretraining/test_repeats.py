"""The default recipe's regularisation, which follows from how often a budget repeats the text."""

import math

import pytest
from tiny import assert_same_weights

import firstwords
from firstwords.core.runs import Run
from firstwords.pretraining.recipe import read_recipe

SMALL = {"model.layers": 1, "model.width": 32, "model.feed_forward": 16, "train.batch_tokens": 200}


@pytest.fixture
def text(corpus, tmp_path):
    (tmp_path / "a.txt").write_text("\n".join(corpus.read_text().splitlines()[:100]))
    return tmp_path / "a.txt"


def trained(text, out, changes=None, **flags):
    done = firstwords.train(text, out, set={**SMALL, **(changes or {})}, **flags)
    stored = read_recipe(Run(out).recipe)
    return done, stored["model"]["dropout"], stored["train"]["row_wise_weight_decay"]


@pytest.mark.parametrize(("epochs", "dropout"), [(1, 0), (2, 0), (7, 0.06)])
def test_it_grows_with_the_epochs(text, tmp_path, epochs, dropout):
    done, stored_dropout, decay = trained(text, tmp_path / "run", epochs=epochs)
    assert stored_dropout == dropout
    over_an_epoch = decay * 0.01 * 0.5 * done.steps / epochs
    assert over_an_epoch == pytest.approx(math.sqrt(epochs - 1), rel=0.25)


def test_the_stored_recipe_repeats_the_run_and_the_command_resumes_it(text, tmp_path):
    done, *_ = trained(text, tmp_path / "run", epochs=5)
    again = firstwords.train(text, tmp_path / "again", recipe=Run(done.run).recipe)
    assert_same_weights(done.run, again.run)
    assert trained(text, done.run, epochs=5)[0].steps == done.steps


def test_a_setting_of_ones_own_turns_it_off(text, tmp_path):
    assert trained(text, tmp_path / "run", {"model.dropout": 0}, epochs=7)[1:] == (0, 0)


def test_continuing_a_run_fits_it_to_the_new_budget(text, tmp_path):
    done, *first = trained(text, tmp_path / "run", epochs=7)
    more = firstwords.train(text, tmp_path / "more", init=done.run, epochs=1).run
    stored = read_recipe(Run(more).recipe)
    assert all(first)
    assert stored["model"]["dropout"] == stored["train"]["row_wise_weight_decay"] == 0


def test_a_language_of_few_words_gets_little_decay(tmp_path):
    (tmp_path / "a.txt").write_text("a b a c\n" * 1000)
    done, _, decay = trained(tmp_path / "a.txt", tmp_path / "run", epochs=2)
    over_an_epoch = decay * 0.01 * 0.5 * done.steps / 2
    assert over_an_epoch == pytest.approx(3 * 32 / 4000, rel=0.25)
