"""A run knows its inputs by their contents, and notices when a part of it is lost or changed."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest
import torch
from fuzzing import fuzz
from tiny import assert_same_run, contents_of, signal_at, train_tiny, weights_of

import firstwords
from firstwords import InputError
from firstwords.core.errors import Stopped
from firstwords.pretraining import tracks
from firstwords.pretraining.recipe import RECIPE_FOLDER, count_parameters, read_recipe, resolve

NEW_KEYS = (
    *("input_fingerprints", "recipe_fingerprint", "tokens_fingerprint", "export_fingerprint"),
    *("ancestors", "folder"),
)
OBJECTIVE = """
from dataclasses import dataclass
from firstwords.pretraining.objectives.language_modeling import Masked

@dataclass(frozen=True, kw_only=True)
class Mine(Masked):
    version = 1
"""


def stop(train):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(Stopped):
        signal_at(patch, 2)
        train()


def edit_json(path, change):
    content = json.loads(Path(path).read_text())
    change(content)
    Path(path).write_text(json.dumps(content))


def as_first_release(run):
    edit_json(Path(run, "run.json"), lambda record: [record.pop(key, None) for key in NEW_KEYS])


def move_project(monkeypatch):
    project = Path.cwd()
    monkeypatch.chdir(project.parent)
    monkeypatch.chdir(project.rename(project.with_name("moved")))


@pytest.fixture(scope="module")
def text(corpus, tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "text.txt"
    path.write_text("".join(corpus.read_text().splitlines(keepends=True)[:200]))
    return path


@pytest.fixture(scope="module")
def originals(text, tmp_path_factory):
    """Two finished runs that differ in their seed, and the first one's twin, which was stopped."""
    folder = tmp_path_factory.mktemp("originals")
    train_tiny(text, folder / "base", steps=3)
    train_tiny(text, folder / "other", steps=3, seed=1)
    stop(lambda: train_tiny(text, folder / "stopped", steps=3))
    shutil.copy(text, folder / "pool.txt")
    return folder


@pytest.fixture
def project(originals, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(originals, tmp_path / "project"))
    monkeypatch.setattr(sys, "path", list(sys.path))


INPUTS = {
    "init": lambda text, out: firstwords.train(text, out, init="base", steps=3),
    "distill.teachers": lambda text, out: train_tiny(text, out, teachers="base", steps=3),
    "tokenizer.source": lambda text, out: train_tiny(text, out, tokenizer="base", steps=3),
    "corpus.add_from": lambda text, out: train_tiny(
        text, out, add="the", add_from=Path("pool.txt").resolve(), steps=3
    ),
}


@pytest.mark.parametrize("key", INPUTS)
def test_a_moved_project_resumes_and_a_replaced_input_is_refused(key, text, project, monkeypatch):
    train = INPUTS[key]
    unbroken = train(text, "unbroken").run
    stop(lambda: train(text, "run"))
    move_project(monkeypatch)
    assert_same_run(train(text, "run").run, unbroken)
    stored = Path("run/recipe.yaml").read_text()
    assert "moved" in stored
    assert f"{os.sep}project{os.sep}" not in stored

    shutil.copy("other/model/model.safetensors", "base/model")
    edit_json("base/tokenizer/tokenizer.json", lambda content: content["model"]["merges"].pop())
    Path("pool.txt").write_text("the end .\n")
    with pytest.raises(InputError, match=f"its {key} had other contents"):
        train(text, "run")


def test_a_moved_run_still_finds_the_teacher_in_its_own_recipe(text, project, monkeypatch):
    train_tiny(text, "taught", teachers="base", steps=1)
    stop(lambda: firstwords.train(text, "run", init="taught", steps=3))
    move_project(monkeypatch)
    assert firstwords.train(text, "run", recipe="run/recipe.yaml").steps == 3
    assert firstwords.train(text, "run", init="taught", steps=3).steps == 3


def test_an_edited_objective_is_refused_but_not_a_new_comment(text, project, monkeypatch):
    def train():
        return train_tiny(text, "run", changes={"objective.kind": "my_objective:Mine"}, steps=3)

    monkeypatch.delitem(sys.modules, "my_objective", raising=False)
    Path("my_objective.py").write_text(OBJECTIVE)
    stop(train)
    Path("my_objective.py").write_text(OBJECTIVE.replace("= 1", "= 2"))
    with pytest.raises(InputError, match=r"objective\.kind had other contents"):
        train()
    Path("my_objective.py").write_text(f"{OBJECTIVE}# A remark.\n")
    assert train().steps == 3


def test_a_run_with_only_paths_resumes_in_place_and_then_has_fingerprints(text, project):
    train = INPUTS["init"]
    stop(lambda: train(text, "run"))
    as_first_release("run")
    shutil.copytree("base", "copy")
    with pytest.raises(InputError, match="init is "):
        firstwords.train(text, "run", init="copy", steps=3)
    assert_same_run(train(text, "run").run, train(text, "unbroken").run)
    assert firstwords.train(text, "run", init="copy", steps=3).steps == 3


@pytest.mark.parametrize("is_old", [False, True])
def test_a_track_counts_a_whole_chain_wherever_it_is(is_old, text, project, monkeypatch):
    seen = json.loads(Path("base/run.json").read_text())["totals"]["words_seen"]
    seen += firstwords.train(text, "second", init="base", steps=2).words_seen
    if is_old:
        as_first_release("second")
    else:
        move_project(monkeypatch)
        shutil.rmtree("base")
    seen += firstwords.train(text, "free", init="second", steps=1).words_seen
    monkeypatch.setitem(tracks.TRACKS, "strict", tracks.Track(10**6, seen - 1))
    with pytest.raises(InputError, match=f"would see {seen:,}"):
        firstwords.train(text, "third", init="second", steps=1, track="strict")


@pytest.mark.parametrize("run", ["stopped", "base"])
@pytest.mark.parametrize("lost", ["recipe.yaml", "run.json"])
def test_a_run_that_has_lost_its_settings_is_refused_and_left_alone(run, lost, text, project):
    Path(run, lost).unlink()
    before = contents_of(Path(run))
    with pytest.raises(InputError, match=f"has lost its {lost}"):
        train_tiny(text, run, changes={"train.lr": 0.1}, steps=3)
    assert contents_of(Path(run)) == before


def test_a_run_does_not_go_on_with_an_edited_recipe(text, project):
    recipe = Path("stopped/recipe.yaml")
    recipe.write_text(recipe.read_text().replace("seed: 0", "seed: 5", 1))
    with pytest.raises(InputError, match="was changed after the run began"):
        firstwords.train(text, "stopped", recipe=recipe)


@pytest.mark.parametrize("is_old", [False, True])
def test_a_lost_tokenizer_is_made_again_and_another_one_is_refused(is_old, text, project):
    if is_old:
        as_first_release("stopped")
    edit_json("stopped/tokenizer/tokenizer.json", lambda content: content["model"]["merges"].pop(0))
    with pytest.raises(InputError, match="no longer gives the tokens"):
        train_tiny(text, "stopped", steps=3)
    Path("stopped/tokenizer/tokenizer.json").unlink()
    assert_same_run(train_tiny(text, "stopped", steps=3).run, Path("base"))


DAMAGE = {
    "removed": lambda: shutil.rmtree("base/model"),
    "cut": lambda: os.truncate("base/model/model.safetensors", 1000),
    "swapped": lambda: shutil.copy("other/model/model.safetensors", "base/model"),
    "no tokenizer": lambda: Path("base/model/tokenizer.json").unlink(),
}


@pytest.mark.parametrize(
    ("damage", "is_old"), [*((name, False) for name in DAMAGE), ("cut", True), ("removed", True)]
)
def test_a_finished_run_is_exported_again(damage, is_old, text, project, originals):
    if is_old:
        as_first_release("base")
    DAMAGE[damage]()
    Path("base/checkpoints").rename("aside")
    with pytest.raises(InputError, match="last checkpoint is gone"):
        train_tiny(text, "base", steps=3)
    Path("aside").rename("base/checkpoints")
    assert_same_run(train_tiny(text, "base", steps=3).run, originals / "base")
    assert Path("base/model-replaced-1").exists() == (damage != "removed")


def test_a_lost_export_says_how_to_get_it_back(project):
    shutil.rmtree("base/model")
    with pytest.raises(InputError, match="to export its model again"):
        firstwords.load("base")
    with pytest.raises(InputError, match="to export its model again"):
        firstwords.push("base", "me/model")


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow only Unicode names")
def test_a_corpus_file_may_have_a_latin_1_name(text, suite, project):
    file = shutil.copy(text, os.fsdecode(b"caf\xe9.txt"))
    result = train_tiny(file, "run", steps=3, eval=suite, milestones=[100])
    torch.testing.assert_close(weights_of(result.run), weights_of(Path("base")))
    card = Path("run/model/README.md").read_text("utf-8")
    assert r"caf\xe9.txt" in card
    assert "## Scores" in card
    assert json.loads(Path("run/run.json").read_text())["corpus"]["files"] == [r"caf\xe9.txt"]
    with pytest.raises(InputError, match="is not UTF-8"):
        train_tiny(file, os.fsdecode(b"r\xe9sultat"), steps=3)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--limit 5", "--limit has no effect"),
        ("--tokenizer base --set tokenizer.vocab_size=300", "vocab_size has no effect"),
        ("--teacher base --set tokenizer.lowercase=false", "lowercase has no effect"),
        ("--set model.width=100000", "the limit is 65,536"),
        ("--set model.layers=1000000", "the limit is 1,024"),
        ("--set model.heads=2000 --set model.width=2000", "the limit is 1,024"),
        ("--set model.feed_forward=100000000", "the limit is 524,288"),
        ("--set model.max_length=1000000000", "the limit is 16,777,216"),
        ("--set model.kind=ltg-bert --set model.buckets=100000000", "the limit is 65,536"),
        ("--set model.width=16384 --set model.layers=100", "the limit is 10,000,000,000"),
        ("--set model.norm_epsilon=-1", "use a positive number"),
    ],
)
def test_an_idle_argument_or_an_absurd_size_is_refused(flags, message, cli, text, project):
    outcome = cli("train", text, "--out", "run", "--recipe", "demo", *flags.split())
    assert (outcome.code, message in outcome.err) == (2, True), outcome.err
    assert not Path("run").exists()


def test_a_size_that_the_starting_model_does_not_have_is_refused(text, project):
    with pytest.raises(InputError, match="--size large cannot apply"):
        firstwords.train(text, "run", recipe="laptop-encoder", size="large", init="base")


def test_a_model_beyond_the_machine_s_memory_is_refused(text, project, monkeypatch):
    monkeypatch.setattr(os, "sysconf", lambda name: 100)
    with pytest.raises(InputError, match="GB of memory"):
        train_tiny(text, "run")


def test_a_milestone_beyond_the_budget_gets_a_warning(text, project, capsys):
    train_tiny(text, "run", steps=0, milestones="1M")
    assert "milestone 1,000,000 lies beyond the 0 words" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["laptop", "gpt-bert", "climb"])
def test_fuzz_recipes(name, tmp_path):
    path = Path(shutil.copy(RECIPE_FOLDER / f"{name}.yaml", tmp_path))
    fuzz(path, lambda: count_parameters(resolve(read_recipe(path))), cases=20)


@pytest.mark.parametrize("file", ["run.json", "recipe.yaml", "tokenizer/tokenizer.json"])
def test_fuzz_a_stored_run_by_resuming_and_continuing_it(file, text, project):
    stop(lambda: firstwords.train(text, "run", init="base", steps=3))

    def use():
        shutil.rmtree("copy", ignore_errors=True)
        return firstwords.train(text, shutil.copytree("run", "copy"), init="base", steps=3).steps

    def continued():
        shutil.rmtree("new", ignore_errors=True)
        return firstwords.train(text, "new", init="base", steps=1, track="loose").steps

    fuzz(Path("run", file), use, cases=3, harmless=[])
    if not file.startswith("tokenizer"):
        fuzz(Path("base", file), continued, cases=3, harmless=[])
