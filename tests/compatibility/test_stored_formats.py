"""Today's code opens what earlier releases stored, and gives the answers that they gave.

Each `format-*` folder was written by `store_release.py` with a release's own code. When a test here
fails, mend the code or add a migration; never regenerate the folder. The tests use only the public
API and the command line, and work on a copy.
"""

import csv
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path
from unittest.mock import ANY

import pytest
import torch
import yaml
from safetensors.torch import load_file

import firstwords

HERE = Path(__file__).parent
LANGUAGE_MODELS = ["laptop", "laptop-encoder", "gpt-bert", "babyberta"]
MOST_BYTES = 3_000_000
# These absolute tolerances leave room for the fp32 rounding of other CPUs, which training adds up.
SCORING_TOLERANCE, TRAINING_TOLERANCE = 2e-4, 1e-3
ABSOLUTE_PATH = re.compile(rb"""(?:^|[\s"'=(\[`])((?:/[\w.-]{2,}){2,}|[A-Z]:\\+\w{3,}\\)""")


@pytest.fixture(params=sorted(HERE.glob("format-*[0-9]")), ids=lambda folder: folder.name)
def stored(request):
    """Return a release's folder of stored copies, which tests must not change."""
    return request.param


@pytest.fixture
def answers(stored, tmp_path, monkeypatch):
    """Make a copy of the stored folder the current one, and return the release's answers."""
    monkeypatch.chdir(shutil.copytree(stored, tmp_path / "copy"))
    answers = read_json("answers.json")
    for export in answers.get("exports_with_code", ()):
        shutil.copytree("export-code", export, dirs_exist_ok=True)
    return answers


@pytest.fixture
def repeat_command(cli, answers):
    """Return a function that repeats the command that wrote a folder, and returns its JSON."""

    def repeat(name):
        outcome = cli(*shlex.split(answers["commands"][name]), "--json")
        assert outcome.code == 0, outcome.err
        return json.loads(outcome.out)

    return repeat


def assert_matches(found, expected, tolerance=1e-6):
    """Assert that `found` has all of `expected`, with close floats. It may have more keys."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_matches(found[key], value, tolerance)
    elif isinstance(expected, list):
        for found_part, expected_part in zip(found, expected, strict=True):
            assert_matches(found_part, expected_part, tolerance)
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, abs=tolerance)
    else:
        assert found == expected


def files_in(folder):
    return sorted(path for path in Path(folder).rglob("*") if path.is_file())


def snapshot(folder, *but):
    """Return the bytes and modification time of each file, apart from locks and the names `but`."""
    return {
        path: (path.read_bytes(), path.stat().st_mtime_ns)
        for path in files_in(folder)
        if not path.name.endswith(".lock") and path.relative_to(folder).parts[0] not in but
    }


def read_json(path):
    return json.loads(Path(path).read_text("utf-8"))


def read_yaml(path):
    return yaml.safe_load(Path(path).read_text("utf-8"))


def read_csv(path):
    """Return a table's rows, with each cell as a float where it is a number."""

    def parsed(cell):
        try:
            return float(cell)
        except ValueError:
            return cell

    with Path(path).open(encoding="utf-8", newline="") as file:
        return [{name: parsed(cell) for name, cell in row.items()} for row in csv.DictReader(file)]


def logprobs(model, answers):
    return [each.logprob for each in firstwords.score(model, answers["sentences"], device="cpu")]


def as_exported_today(run, answers):
    """Return a stored model's weights as today's export lays them out, with the same scores."""
    firstwords.train("prepared", "same", init=run, steps=0, set={"data.length_schedule": []})
    assert_matches(logprobs("same", answers), answers["logprobs"][run], SCORING_TOLERANCE)
    return load_file("same/model/model.safetensors")


def with_score(printed):
    """Return a run's printed JSON in the shape that the answers have."""
    (result,) = printed["results"]
    return {**printed, "score": result["score"]}


def test_the_stored_copies_are_small(stored):
    assert sum(path.stat().st_size for path in files_in(stored)) < MOST_BYTES


def test_the_stored_copies_name_no_path_of_the_machine_that_made_them(stored):
    found = set()
    for path in files_in(stored):
        contents = [path.read_bytes()]
        if path.suffix in (".pt", ".npz"):
            with zipfile.ZipFile(path) as archive:
                # A tensor's bytes can spell a path by chance.
                members = [each for each in archive.namelist() if "/data/" not in each]
                contents = [*map(archive.read, members), *map(str.encode, members)]
        if path.suffix in (".pt", ".npz", ".safetensors"):
            # In binary files, a string follows its length or an opcode, and not a space or a quote.
            contents = [b" ".join(re.findall(rb"/[ -~]{7,}", each)) for each in contents]
            contents = [re.sub(rb"/\.data/\w+", b"", each) for each in contents]
        name = path.relative_to(stored).as_posix()
        found |= {(name, match) for each in contents for match in ABSOLUTE_PATH.findall(each)}
    # `store_release.py` puts this path in the place of the real one.
    fine_tuned = ["classifier", *read_json(stored / "answers.json").get("spans", ())]
    assert found == {(f"{run}/recipe.yaml", b"/moved-away/laptop-encoder") for run in fine_tuned}


def test_every_language_model_scores_sentences_as_it_did(answers):
    assert set(LANGUAGE_MODELS) < set(answers["logprobs"])
    found = {model: logprobs(model, answers) for model in answers["logprobs"]}
    assert_matches(found, answers["logprobs"], SCORING_TOLERANCE)


@pytest.mark.parametrize("run", LANGUAGE_MODELS)
def test_an_export_loads_without_its_run(run, answers):
    model = firstwords.load(Path(run, "model").rename("export"))
    assert_matches(logprobs(model, answers), answers["logprobs"][run], SCORING_TOLERANCE)


@pytest.mark.parametrize("run", [*LANGUAGE_MODELS, "classifier"])
def test_evaluating_again_gives_the_stored_results(run, answers):
    suite = "inputs/test.jsonl" if run == "classifier" else "inputs/pairs"
    (result,) = firstwords.evaluate(run, suite, out="again", device="cpu").results
    assert result.score == pytest.approx(answers["finished"][run]["score"])
    (summary,) = Path(run, "results").glob("*.json")
    items = summary.with_suffix(".csv")
    # The files' checksums change with the last digit of a score, as on another CPU.
    assert_matches(read_json(Path("again", summary.name)), read_json(summary) | {"files": ANY})
    assert_matches(read_csv(Path("again", items.name)), read_csv(items), SCORING_TOLERANCE)
    (old_against_new,) = firstwords.compare(run, "again").comparisons
    assert old_against_new.difference == pytest.approx(0)


def test_fine_tuned_models_predict_as_they_did_without_their_base_model(answers):
    shutil.rmtree("laptop-encoder")
    found = firstwords.predict("classifier", answers["sentences"], device="cpu")
    assert {row["label"] for row in found} == {"question", "statement"}
    assert_matches(found, answers["predictions"], 1e-5)
    for run, expected in answers.get("spans", {}).items():  # The first release's folder has none.
        found = firstwords.predict(run, Path(expected["file"]), device="cpu")
        assert found
        assert_matches(found, expected["rows"], 1e-5)


def test_runs_and_conditions_compare_as_they_did(answers):
    expected = answers["comparisons"]
    found = [firstwords.compare(each["a"], each["b"]).to_dict()["comparisons"] for each in expected]
    assert_matches(found, [each["rows"] for each in expected])


@pytest.mark.parametrize("run", [*LANGUAGE_MODELS, "classifier"])
def test_a_finished_run_is_reported(run, answers):
    page, expected = firstwords.report(run).read_text("utf-8"), answers["finished"][run]
    assert f"{expected['words_seen']:,} words" in page
    (row,) = read_csv(Path(run, "report/results.csv"))
    assert row["score"] == pytest.approx(expected["score"])


def test_the_stopped_run_is_reported_as_unfinished(answers):
    assert "not finished" in firstwords.report("stopped").read_text("utf-8")


def test_the_study_is_reported_with_the_tables_that_it_had(answers):
    before = Path("study/report").rename("before")
    assert "0.003" in firstwords.report("study").read_text("utf-8")
    for table in ("results.csv", "differences.csv", "items.csv"):
        assert_matches(read_csv(Path("study/report", table)), read_csv(before / table))


def test_the_stopped_run_resumes_to_the_end_that_the_release_reached(answers, repeat_command):
    log, expected = Path("stopped/metrics.jsonl"), answers["resumed"]
    logged = log.read_bytes()
    assert not Path("stopped/model").exists()

    printed = repeat_command("stopped")
    # The rows have wall-clock times, so a run that started afresh would not write these bytes.
    assert logged and log.read_bytes().startswith(logged)
    rows = map(json.loads, log.read_text("utf-8").splitlines())
    found = with_score(printed) | {
        "losses": {str(row["step"]): row["loss"] for row in rows},
        "logprobs": logprobs("stopped", answers),
    }
    assert_matches(found, expected, TRAINING_TOLERANCE)


@pytest.mark.parametrize("name", ["laptop", "laptop-encoder"])
def test_the_releases_recipes_are_kept_under_names_of_their_own(name, answers, cli):
    """A recipe gets such a name only when it changes. Until then, its own name gives its values."""
    old = read_yaml(Path(name, "recipe.yaml"))
    kept = f"{name}-v{read_json(Path(name, 'run.json')).get('recipe_version', 1)}"
    recipe = kept if cli("recipes", kept).code == 0 else name
    command = answers["commands"][name].replace(f"--recipe {name}", f"--recipe {recipe}")
    flags = shlex.split(command.replace(f"--out {name}", "--out new"))
    assert cli(*flags, "--reading-version", str(old["corpus"].get("reading_version", 1))).code == 0
    assert_matches(read_yaml("new/recipe.yaml"), old)


def test_a_stage_that_the_study_has_yet_to_run_takes_the_releases_default(answers, repeat_command):
    stage = min(Path("study/stages").glob("train-*"))
    old = read_yaml(stage / "recipe.yaml")
    shutil.rmtree(stage)
    repeat_command("study")
    assert_matches(read_yaml(stage / "recipe.yaml"), old)


@pytest.mark.parametrize("run", LANGUAGE_MODELS)
def test_a_run_killed_before_its_export_is_exported_from_its_checkpoint(
    run, answers, repeat_command
):
    """The last checkpoint holds the state of Muon, LAMB or AdamW, and any weight average."""
    export, record = Path(run, "model").rename("export"), Path(run, "run.json")
    record.write_text(json.dumps({**read_json(record), "status": "training"}), "utf-8")
    logged = Path(run, "metrics.jsonl").read_bytes()

    repeat_command(run)
    assert Path(run, "metrics.jsonl").read_bytes() == logged
    assert_matches(logprobs(run, answers), logprobs(export, answers), SCORING_TOLERANCE)


@pytest.mark.parametrize("run", [*LANGUAGE_MODELS, "classifier"])
def test_repeating_a_finished_run_trains_nothing(run, answers, repeat_command):
    """The command scores the model again, so it may write the results and their page."""
    before, results = snapshot(run, "results", "report.html"), files_in(Path(run, "results"))
    printed = repeat_command(run)
    assert_matches(with_score(printed), answers["finished"][run])
    assert snapshot(run, "results", "report.html") == before
    assert files_in(Path(run, "results")) == results


def test_repeating_the_study_runs_no_stage(answers, repeat_command):
    """The command writes the record, design and report anew, and adds the stages' fingerprints."""
    rewritten = ("study.json", "design.yaml", "report", "report.html", "logs")
    before, stages = snapshot("study", *rewritten), read_json("study/study.json")["stages"]
    states = {path: read_json(path) for path in Path("study/logs").glob("*.json")}
    assert len(states) == len(stages)
    printed = repeat_command("study")
    assert {run["id"]: run["status"] for run in printed["runs"]} == dict.fromkeys(
        stages, "finished"
    )
    assert snapshot("study", *rewritten) == before
    for path, state in states.items():
        assert read_json(path) == {**state, "fingerprint": ANY}
    assert_matches(printed["scores"], answers["study_scores"])


def test_the_prepared_corpus_trains_as_its_source_did(answers):
    firstwords.train("prepared", "new", recipe="laptop/recipe.yaml", steps=1, device="cpu")
    corpus = read_json("new/run.json")["corpus"]
    assert_matches(corpus, answers["prepared"])
    from_source = read_json("laptop/run.json")["corpus"]
    assert_matches(corpus, {key: from_source[key] for key in ("tokens", "held_out_words")})


def test_the_prepared_corpus_is_recognised_as_unedited(answers, repeat_command):
    """`prepare` replaces a folder only if the files still match the fingerprint stored in it."""
    before = {path: path.read_bytes() for path in Path("prepared").glob("*.txt")}
    assert_matches(repeat_command("prepared"), answers["prepared"])
    assert {path: path.read_bytes() for path in Path("prepared").glob("*.txt")} == before


@pytest.mark.parametrize("run", LANGUAGE_MODELS)
def test_pre_training_continues_from_a_stored_run(run, answers):
    """Two steps at a tiny learning rate move the stored weights, but only a little."""
    changes = {"train.lr": 1e-5, "train.warmup_steps": 0, "data.length_schedule": []}
    result = firstwords.train("prepared", "new", init=run, steps=2, set=changes, device="cpu")
    assert result.steps == 2
    old, new = as_exported_today(run, answers), load_file("new/model/model.safetensors")
    torch.testing.assert_close(new, old, rtol=0, atol=1e-3)
    assert any(not torch.equal(new[name], old[name]) for name in old)


@pytest.mark.parametrize("run", LANGUAGE_MODELS)
def test_fine_tuning_starts_from_a_stored_run(run, answers):
    """At a tiny learning rate, the classifier's body stays close to the stored weights."""
    files = {"train": "inputs/train.jsonl", "test": "inputs/test.jsonl"}
    changes = {"train.lr": 1e-5, "train.precision": "fp32"}
    tuned = firstwords.finetune(
        run, "classify", "new", **files, epochs=1, set=changes, device="cpu"
    )
    assert [result.items for result in tuned.results] == [20]
    old, new = as_exported_today(run, answers), load_file("new/model/model.safetensors")
    body = old.keys() & new.keys()
    assert len(body) > len(old) / 2
    for name in body:
        torch.testing.assert_close(new[name], old[name], rtol=0, atol=1e-3)
    assert any(not torch.equal(new[name], old[name]) for name in body)


@pytest.mark.parametrize("version", ["4.51.3", "installed"])
def test_transformers_alone_gives_the_same_answers_from_the_exports(version, answers, tmp_path):
    environment = {**os.environ, "HF_MODULES_CACHE": str(tmp_path / "code"), "HF_HUB_OFFLINE": "1"}
    if version != "installed":
        if not os.environ.get("FIRSTWORDS_TRANSFORMERS4"):
            pytest.skip("FIRSTWORDS_TRANSFORMERS4 is not set; `make test` installs that version")
        environment["PYTHONPATH"] = os.environ["FIRSTWORDS_TRANSFORMERS4"]
    command = [sys.executable, HERE / "score_with_transformers.py", Path.cwd(), "found.json"]
    subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, check=True)

    found = read_json("found.json")
    assert version in ("installed", found["version"])
    expected = {run: answers["logprobs"][run] for run in LANGUAGE_MODELS}
    assert_matches(found, expected, SCORING_TOLERANCE)
    assert_matches(answers["predictions"], found["classifier"], 1e-5)
