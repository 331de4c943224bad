"""Milestones and studies as the model, and a study's effects."""

import csv
import json
import shutil
import weakref

import numpy as np
import pytest
import statsmodels.formula.api as smf
import yaml
from experiments import MISMATCH, wide
from tiny import tiny_changes

import firstwords
from firstwords import InputError
from firstwords.core.runs import Run
from firstwords.evaluation import run as running

TEXTS = ["the dog sleeps", "the dogs sleep here"]


def read(file):
    with file.open(newline="", encoding="utf-8") as lines:
        return list(csv.DictReader(lines))


def test_score_goes_through_the_milestones_and_ends_with_the_final_model(cli, causal_run, run):
    outcome = cli("score", causal_run, "--milestones", "--by=word", "--json", stdin=TEXTS[0])
    rows, total = json.loads(outcome.out), Run(causal_run).record()["totals"]
    assert [row["words_seen"] for row in rows[::3]] == [1000, 2000, total["words_seen"]]
    for row, model in zip(
        rows[2::3], ["milestones/chck_1K", "milestones/chck_2K", ""], strict=True
    ):
        assert (
            row["surprisal"]
            == firstwords.score(causal_run / model, TEXTS[0], by="word")[2].surprisal
        )
    with pytest.raises(InputError, match="has no milestones"):
        firstwords.score(run, TEXTS, milestones=True)
    with pytest.raises(InputError, match="needs a study, or a finished run"):
        firstwords.score(firstwords.load(run), TEXTS, milestones=True)


def test_eval_saves_long_tables_and_the_report_plots_them(causal_run, suite, tmp_path, monkeypatch):
    run, loaded, load = shutil.copytree(causal_run, tmp_path / "run"), [], running.load

    def counting(*arguments, **options):
        assert not any(earlier() for earlier in loaded)
        model = load(*arguments, **options)
        loaded.append(weakref.ref(model.backbone))
        return model

    with monkeypatch.context() as patch:
        patch.setattr(running, "load", counting)
        done = firstwords.evaluate(run, suite, milestones=True)
    (early,) = firstwords.evaluate(run / "milestones/chck_1K", suite).results
    assert (len(loaded), done.results[0].rows) == (3, early.rows)
    frame = done.to_frame()
    assert frame["words_seen"].tolist()[:2] == [1000, 2000]
    folder, name = run / "results/trajectories", f"{suite.name}-causal"
    assert [float(row["score"]) for row in read(folder / f"{name}.csv")] == frame["score"].tolist()
    items = read(folder / f"{name}-items.csv")
    assert (len(items), items[0]["words_seen"], items[-1]["checkpoint"]) == (
        3 * early.items,
        "1000",
        "final",
    )
    assert json.loads((run / f"results/{name}.json").read_text())["score"] == done.results[-1].score
    firstwords.report(run)
    assert len(read(run / f"report/{name}-trajectory.csv")) == 3
    assert "words seen" in (run / f"report/{name}-trajectory.svg").read_text()
    assert f"<caption>{suite.name}</caption>" in (run / "report.html").read_text("utf-8")


@pytest.fixture
def study(corpus, tmp_path, in_this_process, no_drawing):
    train = {"train": str(corpus), "words": 1500, "milestones": [500], "rewrite": "$order"}
    test = {"evaluate": str(wide(tmp_path / "a.csv")), "contrast": {"mismatch": MISMATCH}}
    design = {
        "recipe": "demo",
        "set": tiny_changes("llama", {"train.held_out_checks": 0}),
        "seeds": 2,
        "factors": {"order": {"plain": None, "reversed": "reverse"}, "layers": [1, 2]},
        "stages": {
            "first": {**train, "set": {"model.layers": "$layers"}},
            "test": {**test, "milestones": True},
        },
    }
    (tmp_path / "design.yaml").write_text(yaml.safe_dump(design, sort_keys=False))
    return firstwords.study(tmp_path / "design.yaml", tmp_path / "study")


def test_a_study_is_a_model_and_its_effects_are_those_of_a_regression(study, tmp_path):
    rows = firstwords.score(study.folder, TEXTS).to_frame()
    assert list(rows)[:5] == ["order", "layers", "seed", "checkpoint", "words_seen"]
    assert (len(rows), rows["logprob"].nunique()) == (16, 16)

    how = {"contrast": f"mismatch={MISMATCH}", "milestones": True}
    done = firstwords.evaluate(study.folder, tmp_path / "a.csv", **how)
    frame = done.to_frame()
    final = frame[frame["checkpoint"] == "final"]
    means = [mean for mean in done.means if mean["checkpoint"] == "final"]
    assert (len(frame), len(done.means)) == (16, 8)
    for mean, score in zip(means, study.scores, strict=True):
        assert (mean["score"], mean["low"], mean["high"]) == pytest.approx(
            (score.score, *score.interval)
        )
    assert len(read(study.folder / "trajectories/a-mismatch-causal-items.csv")) == 16 * 7
    # The study's own stage has tested the same, which counts once.
    firstwords.report(study.folder)
    assert len(read(study.folder / "report/a-mismatch-causal-trajectory.csv")) == 16

    coded = final.assign(a=(final["order"] == "reversed") - 0.5, b=(final["layers"] == "2") - 0.5)
    slopes = smf.ols("score ~ a * b", coded).fit().params[["a", "b", "a:b"]]
    assert [effect.term for effect in study.effects] == ["order", "layers", "order x layers"]
    assert study.effects[2].contrast == "(reversed - plain) x (2 - 1)"
    np.testing.assert_allclose([effect.estimate for effect in study.effects], slopes, atol=1e-6)
    assert all(each.interval[0] < each.estimate < each.interval[1] for each in study.effects)
    assert len(read(study.folder / "report/effects.csv")) == 3
    with pytest.raises(InputError, match="is a study, and this needs one model"):
        firstwords.embed(study.folder, TEXTS)
