"""Budgets in minutes, and runs without a budget."""

import itertools
import time
from unittest.mock import Mock

import pytest
import torch
import yaml
from hypothesis import given
from hypothesis import strategies as st
from tiny import assert_same_run, signal_at, tiny_changes, train_tiny

import firstwords
from firstwords.core.errors import InputError, Stopped
from firstwords.pretraining.budget import default_epochs
from firstwords.pretraining.recipe import read_recipe, resolve, with_size
from firstwords.training.loop import TrainingLoop
from firstwords.training.schedule import Schedule
from firstwords.training.settings import TrainSettings
from firstwords.training.step import TrainStep


@pytest.fixture
def machine(monkeypatch):
    """Only steps move its clocks, each by the next of the seconds given.

    Until `busy_until` seconds, other programs make each step six times as long.
    """

    def with_pace(seconds, busy_until=0):
        now, cpu, run = [0.0], [0.0], TrainStep.run

        def timed(self, inputs):
            work = seconds(self) if callable(seconds) else next(seconds)
            now[0] += work * (6 if 0 <= now[0] < busy_until else 1)
            cpu[0] += work
            return run(self, inputs)

        monkeypatch.setattr(TrainStep, "run", timed)
        monkeypatch.setattr(time, "perf_counter", lambda: now[0])
        monkeypatch.setattr(time, "thread_time", lambda: cpu[0])
        monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
        monkeypatch.setattr(torch, "set_num_threads", lambda _: None)

    return with_pace


def stored(run):
    return read_recipe(run / "recipe.yaml")


def slowing(factor):
    return itertools.chain([1.0] * 30, itertools.repeat(factor))


@pytest.mark.parametrize("factor", [0.5, 1, 2])
def test_it_ends_on_time_though_the_speed_changes(factor, corpus, machine, tmp_path):
    machine(slowing(factor))
    result = train_tiny(corpus, tmp_path / "timed", minutes=1.5)
    assert result.train_seconds == pytest.approx(90, rel=0.05)
    settings = stored(result.run)["train"]
    assert (settings["steps"], settings["minutes"]) == (result.steps, None)
    assert bool(settings["earlier_plans"]) == (factor != 1)

    again = firstwords.train(corpus, tmp_path / "again", recipe=result.run / "recipe.yaml")
    assert_same_run(result.run, again.run)


def test_a_resume_by_the_stored_recipe_keeps_the_steps_on_a_faster_machine(
    corpus, machine, tmp_path, monkeypatch
):
    machine(slowing(2))
    with monkeypatch.context() as patch, pytest.raises(Stopped):
        signal_at(patch, 47)
        train_tiny(corpus, tmp_path / "a", minutes=1.5)
    planned = stored(tmp_path / "a")["train"]["steps"]
    with pytest.raises(InputError, match=r"train.minutes is 1.5 there and 2.0 here"):
        train_tiny(corpus, tmp_path / "a", minutes=2)
    machine(itertools.repeat(-1.9))
    for out in "ab":
        result = firstwords.train(corpus, tmp_path / out, recipe=tmp_path / "a" / "recipe.yaml")
        assert result.steps == planned < 90
    assert_same_run(tmp_path / "a", tmp_path / "b")


def test_a_replanned_run_of_the_default_recipe_resumes(corpus, machine, tmp_path, monkeypatch):
    """Its dropout is computed from the budget, and so has not been through a recipe's checks."""

    def train():
        changes = {"train.batch_tokens": 50, "train.compile": False}
        return firstwords.train(corpus, tmp_path, size="tiny", minutes=1.5, threads=1, set=changes)

    machine(slowing(2))
    with monkeypatch.context() as patch, pytest.raises(Stopped):
        signal_at(patch, 47)
        train()
    assert stored(tmp_path)["train"]["earlier_plans"]
    assert stored(tmp_path)["model"]["dropout"] == 0
    finished = train()
    assert 47 < finished.steps == train().steps


def two_sizes(folder):
    sizes = {name: {"model.layers": layers} for name, layers in (("one", 1), ("two", 2))}
    values = {**read_recipe("demo"), "size": "auto", "sizes": sizes}
    values["model"] |= {"width": 8, "heads": 1, "feed_forward": 8, "max_length": 20}
    (recipe := folder / "sized.yaml").write_text(yaml.safe_dump(values))
    return recipe


def test_more_minutes_choose_a_larger_size(corpus, machine, tmp_path, capsys):
    recipe = two_sizes(tmp_path)
    machine(lambda train_step: len(train_step.learner.backbone.layers))

    def layers(name, **flags):
        return stored(firstwords.train(corpus, tmp_path / name, recipe=recipe, **flags).run)[
            "model"
        ]["layers"]

    assert (layers("short", minutes=0.2), layers("long", minutes=2)) == (1, 2)
    assert "about 2 minutes" in capsys.readouterr().err
    assert layers("given", minutes=0.2, size="two") == 2
    assert layers("shaped", minutes=0.2, set={"model.layers": 3}) == 3


def test_a_busy_trial_decides_neither_size_nor_steps(corpus, machine, tmp_path, monkeypatch):
    def planned(name, busy_until):
        with monkeypatch.context() as patch, pytest.raises(Stopped):
            patch.setattr(TrainStep, "run", TrainStep.run)
            machine(lambda step: len(step.learner.backbone.layers), busy_until)
            patch.setattr(TrainingLoop, "train", Mock(side_effect=Stopped("", 2)))
            firstwords.train(corpus, tmp_path / name, recipe=two_sizes(tmp_path), minutes=2)
        return stored(tmp_path / name)["model"]["layers"], stored(tmp_path / name)["train"]["steps"]

    assert planned("busy", 1000) == planned("idle", 0) == (2, 60)


def test_steps_that_cannot_change_later_follow_the_busy_machine(corpus, machine, tmp_path, capsys):
    machine(itertools.repeat(1.0), busy_until=1000)
    changes = {"curriculum.order": "unigram-perplexity"}
    assert train_tiny(corpus, tmp_path, changes=changes, minutes=1).train_seconds == 60
    assert "other programs are using the CPU" in capsys.readouterr().err


def test_without_a_budget_it_says_how_long_it_will_take(machine, tmp_path, capsys):
    (text := tmp_path / "a.txt").write_text("".join(f"the {n} dogs run .\n" for n in range(80)))
    machine(itertools.repeat(1.0))
    result = firstwords.train(
        text, tmp_path / "a", recipe="demo", set=tiny_changes(changes={"train.steps": None})
    )
    assert f"will take about {result.steps} seconds" in capsys.readouterr().err
    assert stored(result.run)["train"]["epochs"] == 6
    train_tiny(text, tmp_path / "b", minutes=3)
    assert "learn it by heart" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "most"), [("laptop", 3), ("laptop-encoder-v1", 6), ("laptop-encoder", 30)]
)
def test_a_large_corpus_is_read_once_and_a_small_one_a_few_times(name, most):
    recipe = resolve(with_size(read_recipe(name), "small"))
    assert [default_epochs(recipe, words) for words in (10**9, 5 * 10**6, 10**4)] == [1, 2, most]


@given(
    st.integers(10, 200), st.lists(st.tuples(st.floats(0.1, 0.9), st.integers(1, 99)), max_size=3)
)
def test_a_new_plan_changes_no_rate_that_was_used(steps, changes):
    settings, done = TrainSettings(steps=steps, batch_size=1, warmup_share=0.1), 0
    schedule = Schedule.of(settings, steps)
    for share, left in changes:
        now = done + int(share * (schedule.steps - done))
        if now > done:
            used = [schedule.lr(step) for step in range(now + 1)]
            schedule, done = schedule.replanned(now, now + left), now
            assert [schedule.lr(step) for step in range(now + 1)] == pytest.approx(used, abs=1e-12)
    assert schedule.progress(schedule.steps) == pytest.approx(1)


def test_a_resume_goes_on_keeping_to_the_minutes(corpus, machine, tmp_path, monkeypatch):
    machine(slowing(2))
    with monkeypatch.context() as patch, pytest.raises(Stopped):
        signal_at(patch, 20)
        train_tiny(corpus, tmp_path / "a", minutes=1.5)
    result = train_tiny(corpus, tmp_path / "a", minutes=1.5)
    assert result.train_seconds == pytest.approx(90, rel=0.05)
    again = firstwords.train(corpus, tmp_path / "b", recipe=result.run / "recipe.yaml")
    assert_same_run(result.run, again.run)
