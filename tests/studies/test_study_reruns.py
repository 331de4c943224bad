"""What makes a study's stage run again, and what does not."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest
import yaml
from labelled import write_task
from tiny import TINY, assert_same_weights, sentences, signal_at, train_tiny, weights_of

import firstwords
from firstwords.api.train import TrainSpec
from firstwords.core.errors import Stopped
from firstwords.core.files import read_json, read_yaml, write_json
from firstwords.results.study_folder import StudyFolder
from firstwords.studies.identity import Versions
from firstwords.training.step import TrainStep

pytestmark = pytest.mark.usefixtures("no_drawing")
FILTER = "import study_words\n\ndef drop(text):\n    return study_words.WORD in text\n"
OBJECTIVE = "from firstwords.extend import Masked\n\nclass Own(Masked):\n    pass\n"
MODULES = ("study_filter", "study_words", "study_objective")


@pytest.fixture(autouse=True)
def project(suite, tmp_path, monkeypatch):
    """A current folder with a corpus, a suite and a user's own modules."""
    (tmp_path / "project" / "texts").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setattr(sys, "path", list(filter(None, sys.path)))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr("firstwords.studies.study.write_report", lambda folder, *_: folder)
    monkeypatch.setattr("firstwords.studies.study.study_page", lambda table: ())
    Path("texts/a.txt").write_text("\n".join(sentences()[:200]))
    Path("pool.txt").write_text("\n".join(sentences()[200:260]))
    shutil.copytree(suite, "pairs")
    for name, code in zip(MODULES, (FILTER, "WORD = 'dog'\n", OBJECTIVE), strict=True):
        Path(f"{name}.py").write_text(code)
    yield
    forget_modules()


def forget_modules():
    for name in MODULES:
        sys.modules.pop(name, None)


def write_design(**stages):
    design = {"recipe": "demo", "set": {**TINY, "train.steps": 2}, "seeds": 1, "stages": stages}
    Path("design.yaml").write_text(yaml.safe_dump(design, sort_keys=False))


def study(**flags):
    forget_modules()
    return firstwords.study("design.yaml", "out", **flags)


def pending(**flags):
    """Return the names of the stages that a study would run."""
    runs = study(dry_run=True, **flags).runs
    assert not any(run["error"] for run in runs), runs
    return [run["name"].split()[0] for run in runs if run["status"] != "finished"]


def pending_after(file, old, new):
    """Return what would run after an edit, which is then undone."""
    before = Path(file).read_text()
    assert old in before
    Path(file).write_text(before.replace(old, new))
    try:
        return pending()
    finally:
        Path(file).write_text(before)


def output(result, name):
    return next(Path(run["folder"]) for run in result.runs if run["name"].startswith(name))


def as_the_first_release_stored_it():
    record = read_json(Path("out/study.json"))
    for key in ("reading_version", "recipe_version", "sizes", "own_sizes"):
        del record[key]
    for stage in record["stages"].values():
        del stage["defaults"]
    write_json(Path("out/study.json"), record)
    for file in Path("out/logs").glob("*.json"):
        write_json(file, {"status": "finished", "seconds": 1.0})


GRAMMAR = {"evaluate": "pairs", "limit": 2}


def test_a_stage_is_known_by_the_contents_of_all_that_it_uses(in_this_process, run, monkeypatch):
    shutil.copytree(run / "model", "outside")
    Path("data/eval/rte").mkdir(parents=True)
    for part in ("train", "valid"):
        pairs = enumerate(sentences()[:12] if part == "train" else sentences()[12:18])
        rows = ({"sentence1": s, "sentence2": "it is so", "label": n % 2} for n, s in pairs)
        Path(f"data/eval/rte/rte.{part}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    own = {
        "corpus.add": ".",
        "corpus.add_from": "pool.txt",
        "objective.kind": "study_objective:Own",
    }
    write_design(
        clean={"prepare": "texts", "remove_if": "study_filter:drop"},
        first={"train": "$clean", "set": own},
        grammar=GRAMMAR,
        other={**GRAMMAR, "model": "outside"},
        rte={"finetune": "rte", "data": "data/eval/rte", "model": "outside", "epochs": 1},
    )
    assert {each["status"] for each in study().runs} == {"finished"}

    everything = ["clean", "first", "grammar"]
    assert pending_after("study_filter.py", " in ", " not in ") == everything
    assert pending_after("study_words.py", "dog", "cat") == everything
    assert pending_after("pool.txt", "the", "a") == ["first", "grammar"]
    assert pending_after("study_objective.py", "pass", "LIMIT = 1") == ["first", "grammar"]
    assert pending_after("data/eval/rte/rte.train.jsonl", "so", "not") == ["rte"]
    assert pending_after("outside/config.json", "1e-05", "1e-06") == ["other", "rte"]
    subset = min(Path("pairs").iterdir())
    renamed = subset.rename(subset.with_stem(f"{subset.stem}_2"))
    assert pending() == ["grammar", "other"]
    renamed.rename(subset)
    as_babylm_names_it = Path("texts/a.txt").rename("texts/childes.train")
    assert pending() == everything
    as_babylm_names_it.rename("texts/b.txt")

    tidied = "def drop( text ):\n    '''A docstring.'''\n    # A comment.\n"
    assert pending_after("study_filter.py", "def drop(text):\n", tidied) == []
    assert pending(jobs=2, device="cpu", trust_remote_code=True) == []
    Path("texts").rename("renamed")
    monkeypatch.chdir(Path.cwd().rename(Path.cwd().with_name("moved")))
    assert pending(set={"stages.clean.prepare": "renamed"}) == []


def test_an_edited_filter_is_used_and_its_undoing_brings_the_old_results_back(in_this_process):
    write_design(first={"train": "texts", "remove_if": "study_filter:drop"}, grammar=GRAMMAR)
    before = weights_of(output(study(), "first"))
    Path("study_words.py").write_text("WORD = 'cat'\n")
    plain = train_tiny(
        "texts", "plain", changes={"objective.policy": "90-10"}, remove="cat", steps=2
    )
    assert_same_weights(output(study(), "first"), plain.run)
    assert len(in_this_process) == 4

    Path("study_words.py").write_text("WORD = 'dog'\n")
    after = weights_of(output(study(), "first"))
    assert all(after[name].equal(before[name]) for name in before)
    assert len(in_this_process) == 4


@pytest.mark.parametrize("when", ["between stages", "during a stage"])
def test_text_that_is_edited_while_the_study_runs_reaches_no_table(
    when, in_this_process, monkeypatch
):
    write_design(first={"train": "texts"}, grammar=GRAMMAR)
    text, train, finish = Path("texts/a.txt").read_text(), TrainSpec.run, StudyFolder.finish

    def edit_and_train(spec):
        if spec.recipe.seed == 1:
            Path("texts/a.txt").write_text(text[:2000])
        return train(spec)

    def finish_and_edit(*arguments):
        finish(*arguments)
        Path("texts/a.txt").write_text(text[:2000])

    with monkeypatch.context() as patch:
        if when == "during a stage":
            patch.setattr(TrainSpec, "run", edit_and_train)
        else:
            patch.setattr(StudyFolder, "finish", finish_and_edit)
        result = study(set={"seeds": 2})
    assert [run["status"] for run in result.runs] == ["finished", "finished", "failed", "failed"]
    assert "has changed since the study started" in result.runs[2]["error"]
    assert [(score.seeds, score.failed) for score in result.scores] == [(1, 1)]

    Path("texts/a.txt").write_text(text)
    corpora = [
        read_json(f)["corpus"] for f in study(set={"seeds": 2}).folder.glob("st*/*/run.json")
    ]
    assert len(corpora) == 2
    assert corpora[0]["fingerprint"] == corpora[1]["fingerprint"]


@pytest.mark.parametrize("is_of_the_first_release", [False, True])
def test_a_stage_that_has_lost_files_is_redone(is_of_the_first_release, in_this_process):
    write_design(clean={"prepare": "texts"}, first={"train": "$clean"}, grammar=GRAMMAR)
    result = study()
    if is_of_the_first_release:
        as_the_first_release_stored_it()
    shutil.rmtree(output(result, "first") / "checkpoints")
    assert pending() == []
    for name, pattern in [
        ("clean", "*.txt"),
        ("first", "model/*.safetensors"),
        ("grammar", "*.csv"),
    ]:
        file = next(output(result, name).glob(pattern))
        file.rename("kept")
        assert pending() == [name]
        Path("kept").rename(file)

    for file in output(result, "grammar").iterdir():
        file.unlink()
    in_this_process.clear()
    assert study().scores == result.scores
    assert in_this_process == ["grammar (seed=0)"]


def test_what_needs_a_redone_stage_is_redone_only_if_the_model_differs(
    in_this_process, monkeypatch
):
    write_design(first={"train": "texts"}, grammar=GRAMMAR)
    weights = output(study(), "first") / "model" / "model.safetensors"
    os.truncate(weights, 100)
    study()
    assert in_this_process[2:] == ["first (seed=0)"]

    with monkeypatch.context() as patch:
        patch.delattr(TrainStep, "run")  # the export is made again from the checkpoint
        shutil.rmtree(weights.parent)
        assert study().runs[0]["status"] == "finished"
    in_this_process.pop()

    # Another machine, or a budget in minutes, gives other weights from the same inputs.
    weights.unlink()
    step = TrainStep.run
    monkeypatch.setattr(TrainStep, "run", lambda *given: [step(*given), step(*given)][1])
    study()
    assert in_this_process[3:] == ["first (seed=0)", "grammar (seed=0)"]
    assert pending() == []


def test_the_first_releases_stages_are_held_to_their_records(in_this_process, monkeypatch):
    monkeypatch.setattr(Versions, "of", lambda study: Versions(reading=1, recipe=1))
    write_design(
        clean={"prepare": "texts", "remove_if": "study_filter:drop"},
        first={"train": "$clean", "set": {"corpus.add": ".", "corpus.add_from": "pool.txt"}},
        grammar=GRAMMAR,
    )
    study()
    as_the_first_release_stored_it()
    assert pending() == []
    assert pending_after("pool.txt", "the", "a") == ["first", "grammar"]
    Path("study_words.py").write_text("WORD = 'the'\n")
    in_this_process.clear()
    study()
    assert len(in_this_process) == 3
    assert pending() == []


def test_the_first_releases_ids_cover_the_files_that_it_read(in_this_process, monkeypatch):
    Path("texts/notes.log").write_text("the second version skips logs .\n")
    write_design(first={"train": "texts"})
    with monkeypatch.context() as patch:
        patch.setattr(Versions, "of", lambda study: Versions(reading=1, recipe=1))
        study()
    as_the_first_release_stored_it()
    assert pending() == []
    assert pending_after("texts/notes.log", "skips", "ignores") == ["first"]


def test_a_study_keeps_one_reading_version(in_this_process):
    def versions(result):
        recipes = [read_yaml(Path(run["folder"], "recipe.yaml")) for run in result.runs]
        return [recipe["corpus"]["reading_version"] for recipe in recipes]

    write_design(first={"train": "texts"}, more={"continue": "texts"})
    new = study()
    assert versions(new) == [2, 2]
    as_the_first_release_stored_it()
    shutil.rmtree("out/stages")
    old = study()
    assert versions(old) == [1, 1]
    assert [run["id"] for run in old.runs] == [run["id"] for run in new.runs]
    assert versions(study(set={"stages.more.reading_version": 2})) == [1, 2]


@pytest.mark.parametrize("verb", ["continue", "adapt", "teachers"])
def test_a_stopped_study_resumes_after_its_project_has_moved(verb, in_this_process, monkeypatch):
    second = {
        "continue": {"continue": "texts"},
        "adapt": {"adapt": "classify", "train": write_task(Path(), "classify", 20).name},
        "teachers": {"train": "texts", "teachers": "$first"},
    }[verb]
    write_design(first={"train": "texts"}, second={**second, "steps": 6})
    with monkeypatch.context() as patch:
        signal_at(patch, 4)
        with pytest.raises(Stopped):
            study()
    (checkpoint,) = Path("out").glob("stages/*/checkpoints/*4.pt")
    monkeypatch.chdir(Path.cwd().rename(Path.cwd().with_name("moved")))
    assert [run.get("error") for run in study().runs] == [None, None]
    assert in_this_process[2:] == ["second (seed=0)"]
    assert (checkpoint.parents[1] / "model").is_dir()
    assert not Path("out/superseded").exists()


SIZED = {
    "size": "auto",
    "tokenizer": {"vocab_size": 300},
    "model": {
        "kind": "gpt2",
        "layers": 1,
        "width": 8,
        "heads": 1,
        "feed_forward": 8,
        "max_length": 32,
    },
    "objective": {"kind": "causal"},
    "train": {"batch_tokens": 2000},
    "sizes": {"narrow": {"model.width": 2}, "wide": {}},
}


def widths(**changes):
    result = study(set=changes)
    return [read_yaml(Path(r["folder"], "recipe.yaml"))["model"]["width"] for r in result.runs]


@pytest.fixture
def budgets():
    """A study of budgets. On its own, the first would choose width 2 and the second width 8."""
    Path("sized.yaml").write_text(yaml.safe_dump(SIZED, sort_keys=False))
    design = {"recipe": "sized.yaml", "seeds": 1, "factors": {"words": [500, 9000]}}
    design["stages"] = {"first": {"train": "texts", "words": "$words"}}
    Path("design.yaml").write_text(yaml.safe_dump(design))


def test_all_conditions_get_one_size_which_later_levels_keep(budgets, in_this_process, capsys):
    assert widths() == [2, 2]
    assert "model size is narrow" in capsys.readouterr().err
    assert widths(words=[9000, 10000]) == [2, 2]
    assert len(in_this_process) == 3
    shutil.rmtree("out")
    assert widths(words=[9000]) == [8]
    assert widths() == [8, 8]


def test_a_size_that_is_a_factor_varies(budgets, in_this_process):
    changes = {"factors.shape": ["narrow", "wide"], "size": "$shape", "words": 500}
    assert widths(**changes) == [2, 8]


def test_a_level_that_changes_the_shape_changes_nothing_else(budgets, in_this_process):
    depths = {"plain": {}, "deep": {"model.layers": 2}}
    assert widths(**{"factors.depth": depths, "stages.first.set": "$depth", "words": 500}) == [8, 8]


def test_a_budget_in_minutes_gets_one_size_whatever_the_speed(budgets, monkeypatch):
    def sizes(flops):
        monkeypatch.setattr("firstwords.studies.defaults.flops_per_second", lambda device: flops)
        monkeypatch.setattr("firstwords.studies.study._run", lambda *_: None)
        study(set={"stages.first": {"train": "texts", "minutes": "$words"}, "words": [1, 10**4]})
        stages = read_json(Path("out/study.json"))["stages"].values()
        return [stage["defaults"]["size"] for stage in stages]

    assert sizes(1e6) == sizes(1e12) == ["narrow", "narrow"]
    shutil.rmtree("out")
    assert sizes(1e12) == ["wide", "wide"]


def test_the_first_releases_runs_keep_their_sizes_with_a_warning(
    budgets, in_this_process, monkeypatch, capsys
):
    with monkeypatch.context() as patch:
        patch.setattr("firstwords.studies.defaults._choose_sizes", lambda *_: {})
        patch.setattr(Versions, "of", lambda study: Versions(reading=1, recipe=1))
        assert widths() == [2, 8]
    as_the_first_release_stored_it()
    capsys.readouterr()
    assert widths() == [2, 8]
    assert "the models differ in size (narrow, wide)" in capsys.readouterr().err
    assert widths(words=[500, 9000, 10000]) == [2, 8, 2]
    assert len(in_this_process) == 3
