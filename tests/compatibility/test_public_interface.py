"""Nothing that a release made public may go. `public_interface.py` explains the list."""

import inspect

import command_output
import public_interface
import pytest
from public_interface import breaking_changes, extended, pinned_entries

import firstwords
import firstwords.cli
import firstwords.extend


def test_every_pinned_entry_is_still_there():
    breaks = breaking_changes(pinned_entries(), public_interface.current_entries())
    assert not breaks, "\n".join(["These changes break programs written for a release:", *breaks])


def test_the_list_is_sorted_and_has_no_repeats():
    lines = public_interface.PINNED_LIST.read_text("utf-8").splitlines()
    assert lines == sorted(set(lines))


def breaks_after(change, collect=public_interface.python_entries):
    """Return the breaking changes that calling `change` makes to the entries from `collect`."""
    before = collect()
    change()
    return breaking_changes(before, collect())


def test_a_removed_name_is_reported(monkeypatch):
    names = [name for name in firstwords.__all__ if name != "push"]
    breaks = breaks_after(lambda: monkeypatch.setattr(firstwords, "__all__", names))
    assert "gone: name firstwords.push" in breaks


@pytest.mark.parametrize(
    ("changed", "expected"),
    [
        (lambda run, repo, *, public=False, branch="main": None, []),
        (lambda run, repo="mine", public=False: None, []),
        (
            lambda run, repo: None,
            ["gone: argument {}: public", "gone: default {}: public=False"],
        ),
        (lambda run, repo, *, public=True: None, ["gone: default {}: public=False"]),
        (lambda run, *, repo, public=False: None, ["gone: position {}: 1 repo"]),
        (lambda run, repo, *, token, public=False: None, ["new: required {}: token"]),
    ],
    ids=["added", "relaxed", "removed", "other-default", "keyword-only", "newly-required"],
)
def test_only_incompatible_signatures_are_reported(changed, expected):
    def entries(function):
        return set(public_interface.argument_entries("push", function))

    released = entries(lambda run, repo, *, public=False: None)
    assert breaking_changes(released, entries(changed)) == [e.format("push") for e in expected]


def test_a_changed_default_is_reported(monkeypatch):
    defaults = inspect.unwrap(firstwords.score).__kwdefaults__
    breaks = breaks_after(lambda: monkeypatch.setitem(defaults, "unit", "bits"))
    assert breaks == ["gone: default firstwords.score: unit='nats'"]


def test_a_lost_exception_base_is_reported(monkeypatch):
    narrower = type("InputError", (firstwords.FirstwordsError,), {"exit_code": 2})
    breaks = breaks_after(lambda: monkeypatch.setattr(firstwords, "InputError", narrower))
    assert "gone: base firstwords.InputError: builtins ValueError" in breaks


def test_a_new_abstract_method_is_reported(monkeypatch):
    masking = firstwords.extend.Masking
    abstract = masking.__abstractmethods__ | {"reset"}
    breaks = breaks_after(lambda: monkeypatch.setattr(masking, "__abstractmethods__", abstract))
    assert breaks == ["new: required firstwords.extend.Masking: reset()"]


def test_a_method_removed_from_a_class_without_a_public_name_is_reported(monkeypatch):
    tokenizer = public_interface.class_at("LanguageModel.tokenizer")
    breaks = breaks_after(lambda: monkeypatch.delattr(tokenizer, "encode"))
    assert "gone: method firstwords.extend.LanguageModel.tokenizer.encode" in breaks


def test_a_removed_command_is_reported(monkeypatch):
    breaks = breaks_after(
        lambda: monkeypatch.setattr(firstwords.cli.app, "registered_groups", []),
        public_interface.command_line_entries,
    )
    assert "gone: flag firstwords data list: --json" in breaks


def test_a_removed_recipe_key_is_reported(monkeypatch):
    breaks = breaks_after(
        lambda: monkeypatch.delitem(firstwords.extend.Masked.__dataclass_fields__, "policy"),
        public_interface.settings_entries,
    )
    assert "gone: setting recipe.objective[masked]: policy" in breaks


def test_a_removed_json_key_is_reported(corpus, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "text.txt").write_bytes(corpus.read_bytes())
    to_dict = firstwords.CorpusSummary.to_dict

    def without_lines(summary):
        return {key: value for key, value in to_dict(summary).items() if key != "lines"}

    before = command_output.printed("prepare", "prepare text.txt --out before")
    monkeypatch.setattr(firstwords.CorpusSummary, "to_dict", without_lines)
    after = command_output.printed("prepare", "prepare text.txt --out after")
    assert breaking_changes(before, after) == ["gone: json firstwords prepare: lines"]


def test_updating_the_list_adds_entries_and_hides_no_break():
    pinned = {"name old", "name gone"}
    current = {"name old", "required old: x", "name new", "required new: x"}
    updated = extended(pinned, current)
    assert updated == {"name old", "name gone", "name new", "required new: x"}
    assert breaking_changes(updated, current) == ["gone: name gone", "new: required old: x"]
