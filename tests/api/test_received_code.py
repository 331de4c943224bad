"""Code that came with a run or model runs only when it is trusted. The user's own code loads."""

import shutil
import sys
from pathlib import Path

import pytest
from labelled import write_task
from tiny import train_tiny

import firstwords
from firstwords import InputError

MODULE = """
from pathlib import Path
from firstwords.models.sprint import Sprint as Net
from firstwords.extend import Causal as Loss
Path("ran").touch()
"""
TEXT, STEP = "the dog sleeps", {"steps": 1}


@pytest.fixture(scope="module")
def original(corpus, tmp_path_factory):
    """A run of an architecture that exports as our own class, so that its config names a kind."""
    return train_tiny(corpus, tmp_path_factory.mktemp("original") / "run", "sprint", steps=1).run


@pytest.fixture
def receive(original, tmp_path, monkeypatch):
    """Copy the run to `folder`, make it name `module`, and write that module to `file`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    imported = set(sys.modules)

    def receive(folder, module, file, section="model"):
        shutil.copytree(original, folder)
        Path(file).parent.mkdir(parents=True, exist_ok=True)
        Path(file).write_text(MODULE)
        old, new = {"model": ("sprint", "Net"), "objective": ("causal", "Loss")}[section]
        recipe, config = Path(folder, "recipe.yaml"), Path(folder, "model/config.json")
        recipe.write_text(recipe.read_text().replace(f"kind: {old}", f"kind: {module}:{new}"))
        named = f'"kind": "{module}:{new}"'
        config.write_text(config.read_text().replace(f'"kind": "{old}"', named))

    yield receive
    for name in set(sys.modules) - imported:
        if name.partition(".")[0] in ("theirs", "extra", "mine", "their-run"):
            del sys.modules[name]


def calls(corpus, suite, folder):
    task = {"train": write_task(Path(), "classify", 20), "epochs": 1}
    return {
        "load": lambda **k: firstwords.load(folder, **k),
        "score": lambda **k: firstwords.score(f"{folder}/model", TEXT, **k),
        "eval": lambda **k: firstwords.evaluate(folder, suite, **k),
        "submit": lambda **k: firstwords.submit(folder, data=".", finetune=False, **k),
        "finetune": lambda **k: firstwords.finetune(folder, "classify", "out", **task, **k),
        "adapt": lambda **k: firstwords.finetune(
            folder, "classify", "out", adapt_epochs=1, **task, **k
        ),
        "init": lambda **k: firstwords.train(corpus, "out", init=folder, **STEP, **k),
        "teacher": lambda **k: train_tiny(corpus, "out", "llama", teachers=folder, **STEP, **k),
        "recipe": lambda **k: firstwords.train(corpus, "out", recipe=f"{folder}/recipe.yaml", **k),
    }


VERBS = ["load", "score", "eval", "submit", "finetune", "adapt", "init", "teacher", "recipe"]


@pytest.mark.parametrize("verb", VERBS)
def test_every_verb_runs_received_code_only_when_it_is_trusted(receive, corpus, suite, verb):
    receive("theirs", "theirs.extra", "theirs/extra.py")
    call = calls(corpus, suite, "theirs")[verb]
    with pytest.raises(InputError, match=r"extra\.py.*--trust-remote-code"):
        call()
    assert not Path("ran").exists()
    call(trust_remote_code=True)
    assert Path("ran").exists()


@pytest.mark.parametrize("verb", ["init", "adapt", "recipe"])
def test_a_received_objective_needs_trust_too(receive, corpus, suite, verb):
    receive("theirs", "theirs.extra", "theirs/extra.py", "objective")
    firstwords.score("theirs", TEXT)
    with pytest.raises(InputError, match=r"objective\.kind.*--trust-remote-code"):
        calls(corpus, suite, "theirs")[verb]()
    assert not Path("ran").exists()


def test_resuming_into_a_received_run_imports_nothing(receive, corpus):
    receive("theirs", "theirs.extra", "theirs/extra.py", "objective")
    with pytest.raises(InputError, match="--trust-remote-code"):
        train_tiny(corpus, "theirs", "sprint", **STEP)
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("folder", "module", "file"),
    [
        ("theirs/runs/a", "theirs.code.extra", "theirs/code/extra.py"),
        ("theirs/runs/a", "theirs.missing", "theirs/__init__.py"),
        ("their-run", "their-run.model.extra", "their-run/model/extra.py"),
    ],
    ids=["a folder that holds the run", "a package's __init__", "a name with a hyphen"],
)
def test_code_anywhere_in_what_was_received_is_refused(receive, folder, module, file):
    receive(folder, module, file)
    with pytest.raises(InputError, match="--trust-remote-code"):
        firstwords.load(folder)
    assert not Path("ran").exists()


@pytest.mark.parametrize("model", [".", "model"])
def test_a_run_is_not_trusted_for_being_the_working_folder(receive, monkeypatch, model):
    receive("theirs", "extra", "theirs/extra.py")
    monkeypatch.chdir("theirs")
    with pytest.raises(InputError, match="--trust-remote-code"):
        firstwords.load(model)
    assert not Path("ran").exists()


def test_a_link_to_a_received_run_changes_nothing(receive):
    receive("theirs/run", "theirs.extra", "theirs/extra.py")
    Path("latest").symlink_to("theirs/run")
    with pytest.raises(InputError, match="--trust-remote-code"):
        firstwords.load("latest")


@pytest.mark.parametrize(("module", "file"), [("mine", "mine.py"), ("mine.nets", "mine/nets.py")])
def test_the_users_own_module_loads_with_a_line_that_names_it(
    receive, original, capsys, module, file
):
    receive("runs/a", module, file)
    assert firstwords.score("runs/a", TEXT) == firstwords.score(original, TEXT)
    assert capsys.readouterr().err.count(file) == 1
