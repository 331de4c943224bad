"""What a resume makes of damaged and foreign files, and which logs it continues."""

import hashlib
import json
import os
import shutil
import sys
import zipfile
from importlib.machinery import ModuleSpec
from unittest.mock import MagicMock

import pytest
import torch
from fuzzing import fuzz
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tiny import assert_same_weights, log_of, signal_at, tiny_train_step, train_tiny

from firstwords import InputError
from firstwords.core.errors import Stopped
from firstwords.training.checkpoints import Checkpoints
from firstwords.training.loggers import keep_rows_until
from firstwords.training.state import TrainingState

CHANGES = {"train.checkpoint_steps": 4, "train.log_steps": 2, "train.held_out_checks": 0}
NEWEST = "checkpoints/step-000000006.pt"


def train(corpus, out, changes=None, stop=None):
    with pytest.MonkeyPatch.context() as patch:
        if stop is None:
            return train_tiny(corpus, out, changes={**CHANGES, **(changes or {})}, steps=10).run
        signal_at(patch, stop)
        with pytest.raises(Stopped):
            train(corpus, out, changes)
    return out


@pytest.fixture(scope="module")
def originals(corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    train(corpus, folder / "whole")
    train(corpus, folder / "stopped", stop=6)
    train(corpus, folder / "other", {"seed": 1}, stop=6)
    return folder


@pytest.fixture
def stopped(originals, tmp_path):
    return shutil.copytree(originals / "stopped", tmp_path / "run")


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize("kind", ["other run", "renamed", "code", "list", "zip", "no weights"])
def test_a_foreign_checkpoint_is_refused_and_kept(kind, corpus, originals, stopped, tmp_path):
    path = stopped / NEWEST
    stored = torch.load(path)
    if kind == "other run":
        shutil.copy(originals / "other" / NEWEST, path)
    elif kind == "renamed":
        shutil.copy(path.with_name("step-000000004.pt"), path)
    elif kind == "zip":
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("notes.txt", "mine")
    else:
        trapped = {**stored, "average": Trap(tmp_path / "ran")}
        contents = {
            "code": trapped,
            "list": [torch.ones(3)],
            "no weights": {**stored, "weights": {}},
        }
        torch.save(contents[kind], path)
    content = path.read_bytes()
    with pytest.raises(InputError, match=r"step-000000006\.pt is not this run's checkpoint"):
        train(corpus, stopped)
    assert path.read_bytes() == content and not (tmp_path / "ran").exists()


def test_files_of_other_names_are_neither_loaded_nor_deleted(corpus, originals, stopped):
    own = [stopped / "checkpoints" / name for name in ("step-best.pt", "step-000000006 copy.pt")]
    for path in own:
        shutil.copy(originals / "other" / NEWEST, path)
    assert_same_weights(train(corpus, stopped), originals / "whole")
    assert all(path.exists() for path in own)


def test_a_header_that_no_checksum_covers_changes_no_weight(corpus, originals, stopped):
    """PyTorch leaves a tensor unread if its entry has a folder's attribute."""
    content = bytearray((stopped / NEWEST).read_bytes())
    content[content.rindex(b"archive/data/0PK") - 8] |= 0x10
    (stopped / NEWEST).write_bytes(content)
    assert_same_weights(train(corpus, stopped), originals / "whole")


def test_fuzz_checkpoints(originals, tmp_path):
    shutil.copy(originals / "stopped" / "run.json", tmp_path)
    checkpoints = Checkpoints(tmp_path / "checkpoints")
    changes = {"model.layers": 1, "model.width": 4, "model.feed_forward": 2}
    train_step = tiny_train_step("llama-tied", changes)
    checkpoints.save(train_step, TrainingState(steps=1))
    saved = {name: weight.clone() for name, weight in train_step.module.state_dict().items()}

    def read():
        if state := checkpoints.restore(train_step, 10):
            assert state == TrainingState(steps=1)
            torch.testing.assert_close(train_step.module.state_dict(), saved, rtol=0, atol=0)

    fuzz(checkpoints.path(1), read, harmless=[])


@pytest.mark.parametrize(
    ("change", "steps"),
    [
        (lambda log: log[:-20], [2, 4, 8, 10]),
        (lambda log: log.replace(b"\n", b"\r\n"), [2, 4, 6, 8, 10]),
        (lambda log: log + b'{"step": 8, "loss": 0}\n{"st', [2, 4, 6, 8, 10]),
        (lambda log: b"\0" * 30 + log[30:], [4, 6, 8, 10]),
    ],
)
def test_a_damaged_log_keeps_its_whole_rows(change, steps, corpus, originals, stopped, capsys):
    log = stopped / "metrics.jsonl"
    log.write_bytes(change(log.read_bytes()))
    whole = {row["step"]: row["loss"] for row in log_of(originals / "whole")}
    found = [(row["step"], row["loss"]) for row in log_of(train(corpus, stopped))]
    assert found == [(step, whole[step]) for step in steps]
    assert ("were lost" in capsys.readouterr().err) == (len(steps) < 5)


def test_fuzz_the_log_on_resume(stopped):
    def read():
        keep_rows_until(stopped / "metrics.jsonl", TrainingState(steps=4))
        steps = [row["step"] for row in log_of(stopped)]
        assert steps == sorted(set(steps)) and all(0 < step <= 4 for step in steps)
        return log_of(stopped)

    fuzz(stopped / "metrics.jsonl", read)


@pytest.fixture
def wandb(monkeypatch):
    module = MagicMock(__spec__=ModuleSpec("wandb", None), Error=ConnectionError)
    monkeypatch.setitem(sys.modules, "wandb", module)
    return module


def test_a_moved_run_continues_its_mirrors_and_a_new_one_does_not(corpus, wandb, tmp_path):
    def tensorboard_steps(run):
        events = EventAccumulator(str(run / "tensorboard")).Reload().Scalars("loss")
        return [event.step for event in events]

    changes = {"train.mirrors": "tensorboard,wandb"}
    moved = train(corpus, tmp_path / "a", changes, stop=6).rename(tmp_path / "b")
    (moved / NEWEST).unlink()  # as if it had been killed
    assert tensorboard_steps(train(corpus, moved, changes)) == [2, 4, 6, 8, 10]
    assert tensorboard_steps(train(corpus, tmp_path / "a", changes, stop=3)) == [2]
    first, resumed, new = (call.kwargs["id"] for call in wandb.init.call_args_list)
    assert first == resumed != new
    ends = wandb.init.return_value.finish.call_args_list
    assert [call.kwargs["exit_code"] for call in ends] == [1, 0, 1]


def test_a_run_without_an_id_continues_under_its_path(corpus, wandb, stopped):
    record = json.loads((stopped / "run.json").read_text())
    stored = torch.load(stopped / NEWEST)
    del record["run_id"], stored["run_id"]
    (stopped / "run.json").write_text(json.dumps(record))
    torch.save(stored, stopped / NEWEST)
    train(corpus, stopped, {"train.mirrors": "wandb"})
    assert wandb.init.call_args.kwargs["id"] == hashlib.sha256(bytes(stopped)).hexdigest()[:16]


def test_a_wandb_that_does_not_start_gives_a_message(corpus, wandb, stopped):
    wandb.init.side_effect = ConnectionError("No API key configured.")
    with pytest.raises(InputError, match=r"No API key configured\. Run `wandb login`"):
        train(corpus, stopped, {"train.mirrors": "wandb"})
