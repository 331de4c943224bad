"""Reading JSON and YAML within their limits, and writing files atomically."""

import errno
import json
import os
import subprocess
import sys
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml
from fuzzing import fuzz

from firstwords import InputError
from firstwords.core.errors import FirstwordsError
from firstwords.core.files import (
    atomic_replace,
    read_json,
    read_json_as,
    read_yaml,
    remove_partials,
    write_bytes,
    write_json,
)
from firstwords.core.settings import Count, Positive, validate


@dataclass
class Stored:
    steps: int
    losses: list[float]


def test_a_stored_file_of_another_shape_is_refused_with_its_key(tmp_path):
    file = tmp_path / "state.json"
    file.write_text('{"steps": 3, "losses": [1.5], "later": true}')
    assert read_json_as(file, Stored) == Stored(3, [1.5])
    file.write_text('{"steps": 3, "losses": [1.5, null]}')
    with pytest.raises(InputError, match=r"state.json is damaged.*losses.1: .* number"):
        read_json_as(file, Stored)


def test_a_file_name_that_is_not_utf8_survives_in_stored_json(tmp_path):
    write_json(tmp_path / "a.json", {"file": "caf\udce9.txt"})
    assert read_json(tmp_path / "a.json") == {"file": "caf\udce9.txt"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[" * 101 + "]" * 101, "over 100 deep"),
        ('{"a":' * 50_000, "over 100 deep"),
        ('{"question": "so \\ud83d"}', "half a character"),
        ("", "Expecting value"),
    ],
    ids=range(4),
)
def test_json_beyond_the_limits_is_refused(tmp_path, content, message):
    (tmp_path / "a.json").write_text(content)
    with pytest.raises(InputError, match=f"a.json.*{message}"):
        read_json(tmp_path / "a.json")


def doubling(pattern):
    """YAML of a few lines, each of which uses the line before it twice."""
    lines = (f"k{n}: &k{n} {pattern.replace('@', f'*k{n - 1}')}" for n in range(1, 200))
    return "k0: &k0 {a: 1}\n" + "\n".join(lines)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a: " + "[" * 3000 + "]" * 3000, "line 1: values are nested over 100 deep"),
        (doubling("[@]"), "line 100: values are nested over 100 deep"),
        (doubling("[@, @]"), "over 1,000,000 characters"),
        (doubling("{<<: [@, @]}"), "over 1,000,000 characters"),
        ("a: 1\n" * 300_000, "over 1,000,000 characters"),
        ("a: 1\nb: &b {c: *b}", r"line 2: \*b is used inside itself"),
        ("a: &a {<<: *a}", "inside itself"),
        ("a: 0x" + "f" * 5000, "over 100 digits"),
        ('a: "\\ud83d"', "half a character"),
        ('a: "\\0"', "null character"),
        ('"\\UFFFFFFFF"', "line 1"),
        ("a: 1\nb: 2\na: 3", "line 3: a is there twice"),
        ("a: !!binary aGk=", "line 1"),
        ("a: !!map b", "line 1"),
    ],
    ids=range(14),
)
def test_yaml_beyond_the_limits_is_refused(tmp_path, content, message):
    (tmp_path / "a.yaml").write_text(content)
    with pytest.raises(InputError, match=f"a.yaml.*{message}"):
        read_yaml(tmp_path / "a.yaml")


def test_dates_ratios_and_padded_numbers_are_not_reinterpreted(tmp_path):
    texts = ["2024-13-45", "2024-01-05", "3:1", "3:1.5", "010"]
    (tmp_path / "a.yaml").write_text(f"[{', '.join(texts)}, 0, 0.5, -3, true]")
    assert read_yaml(tmp_path / "a.yaml") == [*texts, 0, 0.5, -3, True]
    assert validate(Count, "010", "steps") == 10


@pytest.mark.parametrize("hint", [Count, Positive])
@pytest.mark.parametrize("value", [10**400, "9" * 5000, "1e999", float("inf")], ids=range(4))
def test_a_huge_number_is_refused_in_a_short_message(hint, value):
    with pytest.raises(InputError, match=r"^steps is .{1,400}$"):
        validate(hint, value, "steps")


def test_a_truth_value_is_no_number_and_no_text():
    with pytest.raises(InputError, match="lr is True; it should be a number"):
        validate(Positive, True, "lr")
    with pytest.raises(InputError, match="such as 'no' or '12' needs quotation marks"):
        validate(str, False, "language")
    assert validate(bool | None, True, "compile") is True


YAML = """\
base: &base {lr: 3.0e-4, steps: 10, on_gpu: true}
fast:
  <<: *base
  steps: 5
files: ["a b.txt", 'c', ~]  # A comment
about: >-
  Two
  lines
"""


def test_fuzz_yaml(tmp_path):
    (file := tmp_path / "a.yaml").write_text(YAML)
    assert read_yaml(file) == yaml.safe_load(YAML)
    fuzz(file, lambda: json.dumps(read_yaml(file)), cases=100)


def test_fuzz_stored_json(tmp_path):
    write_json(file := tmp_path / "a.json", {"steps": 3, "losses": [1.5, 2]})
    fuzz(file, lambda: read_json_as(file, Stored))


def test_a_file_never_replaces_a_folder(tmp_path):
    write_bytes(tmp_path / "a.csv" / "mine.txt", b"kept")
    with pytest.raises(InputError, match=r"a\.csv is a folder"):
        write_bytes(tmp_path / "a.csv", b"rows")
    assert [path.name for path in tmp_path.rglob("*")] == ["a.csv", "mine.txt"]


FULL = os.strerror(errno.ENOSPC)


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, FULL), Exception(f"I/O error: {FULL}")])
def test_a_full_disk_names_the_path_and_leaves_the_old_content(tmp_path, error):
    write_bytes(tmp_path / "model" / "weights", b"old")

    def export():
        with atomic_replace(tmp_path / "model") as folder, atomic_replace(folder / "weights"):
            raise error

    with pytest.raises(OSError, match=FULL) as raised:
        export()
    assert raised.value.filename == str(tmp_path / "model")
    assert [path.name for path in tmp_path.rglob("*")] == ["model", "weights"]
    assert (tmp_path / "model" / "weights").read_bytes() == b"old"


WRITER = """
import sys
from pathlib import Path
from firstwords.core.files import atomic_replace, scratch_folder
folder = Path(sys.argv[1])
with atomic_replace(folder / "corpus") as partial, scratch_folder(folder):
    (partial / "inner").mkdir(parents=True)
    print(flush=True)
    input()
"""


@pytest.mark.skipif(os.name != "posix", reason="Only there can another process be asked after.")
def test_temporary_files_are_cleared_once_their_writer_is_dead(tmp_path):
    command = [sys.executable, "-c", WRITER, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        write_bytes(tmp_path / "a", b"")
        remove_partials(tmp_path)
        assert len(list(tmp_path.glob(".*.partial"))) == 2
        writer.kill()
    write_bytes(tmp_path / "a", b"")
    assert [path.name for path in tmp_path.iterdir()] == ["a"]


def test_temporary_files_of_an_unknown_writer_are_cleared_after_a_day(tmp_path):
    names = [f".a.{owner}{digit * 32}.partial" for owner in ("", "00000000-7-") for digit in "01"]
    for name in [*names, ".mine.partial"]:
        (tmp_path / name).touch()
        if name not in names[1::2]:
            os.utime(tmp_path / name, (0, 0))
    write_bytes(tmp_path / "a", b"")
    assert {path.name for path in tmp_path.iterdir()} == {"a", ".mine.partial", *names[1::2]}


@pytest.mark.parametrize("refusals", [2, 99])
def test_on_windows_a_file_that_is_open_is_waited_for_and_then_named(
    tmp_path, monkeypatch, refusals
):
    (path := tmp_path / "scores.csv").write_text("old")
    replace, left = Path.replace, iter(range(refusals))

    def replace_unless_open(source, target):
        if next(left, None) is None:
            return replace(source, target)
        error = PermissionError(13, "Access is denied", str(source))
        error.winerror = 5
        raise error

    monkeypatch.setattr(Path, "replace", replace_unless_open)
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    is_closed = refusals == 2
    with (
        nullcontext()
        if is_closed
        else pytest.raises(FirstwordsError, match=r"scores.csv: it is open")
    ):
        write_bytes(path, b"new")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["new" if is_closed else "old"]
