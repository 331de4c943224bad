"""Every recipe runs as shipped, and every method learns the demo's language."""

from pathlib import Path

import pytest
from tiny import VARIANTS, log_of, train_tiny

import firstwords
from firstwords.pretraining.recipe import packaged_recipes, read_recipe
from firstwords.text.corpus.synthetic import write_language

EXAMPLES = Path(__file__).parents[2] / "examples"
PUBLISHED = sorted(
    name
    for name in packaged_recipes()
    if not name.startswith(("demo", "laptop", "strict-small", "continual", "lstm", "ngram"))
)
QUICK = {"train.batch_size": 48, "train.lr": 1e-2, "train.held_out_checks": 1}


@pytest.fixture(scope="module")
def learn(tmp_path_factory):
    corpus, suite = write_language(tmp_path_factory.mktemp("language"), sentences=10_000)

    def accuracy(out, variant="roberta", changes=None, **flags):
        changes = {**QUICK, **(changes or {})}
        # These three learn more slowly.
        steps = 1000 if variant in ("roberta", "roberta-pre-norm", "ltg-bert") else 500
        trained = train_tiny(corpus, out, variant, changes, steps=steps, eval=suite, **flags)
        return trained.results[0].score

    return accuracy


@pytest.mark.parametrize("variant", VARIANTS)
def test_it_learns_the_demo_language(learn, variant, tmp_path):
    assert learn(tmp_path, variant) > 70


def test_a_student_learns_from_its_teacher_alone(learn, tmp_path):
    learn(tmp_path / "teacher", "gpt2")
    assert learn(tmp_path / "a", "llama", {"distill.alpha": 0}, teachers=tmp_path / "teacher") > 70


@pytest.mark.parametrize(
    "changes",
    [
        {"model.kind": "own_architecture:Looped", "model.embedding_deviation": 0.1},
        {"objective.kind": "own_objective:Focal", "objective.focus": 0.5},
        {"objective.masking.kind": "own_masking:Late", "objective.masking.tilt": 0.3},
    ],
    ids=["architecture", "objective", "masking"],
)
def test_the_examples_plug_in_and_learn(learn, changes, tmp_path, monkeypatch):
    monkeypatch.chdir(EXAMPLES)
    score = learn(tmp_path, changes=changes)
    assert next(iter(changes.values())) in (tmp_path / "recipe.yaml").read_text()
    assert score > 70


@pytest.mark.parametrize("name", PUBLISHED)
def test_each_published_recipe_trains_at_its_laptop_size(name, corpus, tmp_path):
    def train(size, **flags):
        changes = {"train.log_steps": 1, "train.held_out_checks": 0}
        how = {"recipe": name, "size": size, "steps": 8, "set": changes}
        return firstwords.train(corpus, tmp_path / size, **how, **flags).run

    distils = "distill" in read_recipe(name)
    run = train("laptop", teachers=[train("laptop-teacher")] if distils else [])
    assert log_of(run)[-1]["loss"] < log_of(run)[0]["loss"]
    assert (run / "results" / "layer_weights.csv").exists() == name.startswith(
        ("elc-bert", "gpt-bert")
    )
