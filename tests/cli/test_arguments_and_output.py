"""What holds for every command: no flag is dropped, and any text and any error can be printed."""

import errno
import io
import os
import sys

import pytest
from typer.main import get_command

import firstwords
from firstwords.cli import COMMANDS, app, main
from firstwords.cli.options import parse_overrides


@pytest.mark.parametrize("name", COMMANDS)
def test_a_flag_with_two_values_is_refused(cli, name):
    for flag in get_command(app).commands[name].params:
        if flag.param_type_name == "option" and not (flag.multiple or flag.is_flag):
            outcome = cli(name, flag.opts[0], "1", f"{flag.opts[0]}=2")
            assert outcome.code == 2
            assert f"{flag.opts[0]} takes one value, but is given 1 and 2" in outcome.err
            break


def test_only_flags_that_disagree_are_refused(cli, monkeypatch):
    assert "not both" in cli("submit", "run", "--finetune", "--no-finetune").err
    assert "given a and b" in cli("prepare", "text", "--remove", "a", "--remove", "b").err
    given = {}

    def train(*corpus, **options):
        given.update(options)
        raise firstwords.InputError

    monkeypatch.setattr(firstwords, "train", train)
    cli(
        "train",
        "text",
        "--out=a",
        "--seed=1",
        "--seed=1",
        "--eval=x",
        "--eval=y",
        "--json",
        "--json",
    )
    assert given["seed"] == 1
    assert ["x", "y"] in given.values()


@pytest.mark.parametrize(
    ("assignments", "message"),
    [
        (["train.lr=1", "train.lr=2"], "train.lr two values, 1 and 2"),
        (["train={lr: 1}", "train.lr=2"], "train.lr two values"),
        (["train.lr=1", "train={lr: 2}"], "train.lr two values"),
        (["train={lr: 1}", "train={steps: 2}"], "train two values"),
        (["seed=" + "[" * 3000], "over 100 deep"),
        (["seed=&a [*a]"], "inside itself"),
        (["train={lr: 1, lr: 2}"], "lr is there twice"),
    ],
    ids=range(7),
)
def test_a_setting_with_two_values_or_beyond_the_limits_is_refused(assignments, message):
    with pytest.raises(firstwords.InputError, match=f"--set .*{message}"):
        parse_overrides(assignments)


def test_a_setting_is_yaml_or_else_text():
    given = ["a=1", "a=1", "b=3:1.5", "c=2024-13-45", "d=[1, 2]", "e=*x", "f=1.5:1:1"]
    expected = {"a": 1, "b": "3:1.5", "c": "2024-13-45", "d": [1, 2], "e": "*x", "f": "1.5:1:1"}
    assert parse_overrides(given) == expected


class Terminal(io.BytesIO):
    def isatty(self):
        return True


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
@pytest.mark.parametrize(
    ("device", "shown"), [(io.BytesIO, "ðə 狗"), (Terminal, "\\u0259 \\u72d7")]
)
def test_any_text_can_be_printed(run, tmp_path, monkeypatch, encoding, device, shown):
    (tmp_path / "a.txt").write_text("ðə 狗\n", encoding="utf-8")
    for name, file, code in [("stdout", "a.txt", 0), ("stderr", "ðə 狗.txt", 2)]:
        stream = io.TextIOWrapper(device(), encoding, write_through=True)
        monkeypatch.setattr(sys, name, stream)
        monkeypatch.setattr(sys, "argv", ["firstwords", "score", str(run), str(tmp_path / file)])
        with pytest.raises(SystemExit) as exit_:
            main()
        assert (exit_.value.code or 0) == code
        assert shown.encode() in stream.buffer.getvalue()


def test_a_full_disk_is_one_message_with_the_path(run, cli, tmp_path, monkeypatch):
    def fail(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fail)
    outcome = cli("score", run, "--out", tmp_path / "a.csv", stdin="the dog")
    assert outcome.code == 1
    assert f"Cannot write {tmp_path / 'a.csv'}: " in outcome.err
    assert not list(tmp_path.iterdir())
