"""A setting is used, or the run says that it is not. One that is far too large is refused."""

import pytest
import torch
from tiny import tiny_train_step, train_tiny

from firstwords import InputError
from firstwords.training import optimizers
from firstwords.training.schedule import Schedule
from firstwords.training.settings import TrainSettings

MIXED, PACED = {"curriculum.order": "contextualizer"}, {"curriculum.order": "unigram-perplexity"}


def moot_keys(capsys):
    lines = capsys.readouterr().err.splitlines()
    return {line.split()[1] for line in lines if "has no effect" in line}


@pytest.mark.parametrize(
    ("variant", "moot", "because"),
    [
        ("sprint", {}, {"train.optimizer": "muon", "train.momentum": 0.5, "data.copies": 2}),
        ("gpt-bert", {}, {"objective.rivals": 50, "objective.z_loss": 0}),
        ("gpt-bert", {"objective.rivals": 50, "train.momentum": 0.5}, {}),
        ("boot-bert", {"objective.rivals": 50, "distill.alpha": 0.1}, {}),
        ("t5", {"train.betas": [0.5, 0.5], "train.epsilon": 0.1, "train.batch_size": 400_000}, {}),
        ("gpt2", {"objective.end_share": 0.5}, {"objective.predict_end": False}),
        ("gpt2", {"train.final_lr_share": 0.1}, {"train.schedule": "constant"}),
        ("gpt2", {"data.copies": 3, "curriculum.treebank": __file__}, PACED),
        ("gpt2", {"data.cut_share": 0.1, "curriculum.order.sources": "speech-first"}, MIXED),
    ],
)
def test_a_setting_without_effect_is_named(variant, moot, because, corpus, tmp_path, capsys):
    if "curriculum.order.sources" in moot:
        (corpus := tmp_path / "childes.txt").write_text("the dog runs .\na cat sleeps .\n")
        because = {**because, "train.batch_size": 1}
    train_tiny(corpus, tmp_path / "run", variant, {**moot, **because}, steps=0)
    assert moot_keys(capsys) == set(moot)


def test_teachers_need_the_full_softmax(corpus, run, tmp_path, capsys):
    train_tiny(corpus, tmp_path, changes={"objective.rivals": 50}, teachers=run, steps=0)
    assert moot_keys(capsys) == {"objective.rivals"}


def test_a_warm_up_that_outlasts_the_run_is_named(corpus, tmp_path, capsys):
    train_tiny(corpus, tmp_path, changes={"train.warmup_steps": 100}, steps=2)
    assert "never reaches train.lr" in capsys.readouterr().err


def test_a_constant_rate_cools_down_from_where_it_is():
    settings = TrainSettings(batch_size=1, lr=1, schedule="constant", cooldown_share=0.4)
    rates = list(map(Schedule.of(settings, 10).lr, range(10)))
    assert rates == [1] * 7 + [0.75, 0.5, 0.25]


@pytest.mark.parametrize(
    ("precision", "dtype"), [("auto", torch.bfloat16), ("fp32", torch.float32)]
)
def test_muon_keeps_to_fp32_on_a_gpu_if_asked(precision, dtype, monkeypatch):
    seen = set()
    monkeypatch.setattr(optimizers, "is_bf16_gpu", lambda device: True)
    monkeypatch.setattr(optimizers, "orthogonalize", lambda x: seen.add(x.dtype) or x)
    train_step = tiny_train_step("llama", {"train.precision": precision})
    for parameter in train_step.parameters:
        parameter.grad = torch.ones_like(parameter)
    train_step.optimizer.step(1, Schedule.of(train_step.settings, 5), torch.tensor(1.0))
    assert seen == {dtype}


@pytest.mark.parametrize(
    "key",
    [
        *(f"train.{name}" for name in ("steps", "words", "epochs", "minutes", "warmup_steps")),
        *(f"train.{name}" for name in ("batch_size", "batch_tokens", "micro_batch_tokens")),
        *("train.held_out_checks", "train.held_out_tokens", "data.copies"),
        "objective.masking.longest",
    ],
)
def test_a_huge_setting_is_refused(key, corpus, tmp_path):
    with pytest.raises(InputError, match=f"{key} is .* less than or equal to"):
        train_tiny(corpus, tmp_path, "gpt-bert", {"objective.masking": "tiled-span", key: 10**30})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({**MIXED, "train.steps": 10**9}, "at most 10,000 epochs"),
        ({**MIXED, "train.words": 10**12}, "at most 10,000 epochs"),
        ({**PACED, "train.words": 10**12}, "the limit is 5,000,000"),
        ({**PACED, "train.steps": 10**9, "train.track": "loose"}, "the limit is 5,000,000"),
    ],
)
def test_a_budget_that_would_take_hours_to_plan_is_refused(changes, message, corpus, tmp_path):
    with pytest.raises(InputError, match=message):
        train_tiny(corpus, tmp_path / "run", changes=changes)
    assert not (tmp_path / "run").exists()
