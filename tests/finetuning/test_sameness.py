"""Fine-tuning knows its runs, models and tests by their content."""

import json
import shutil
import signal
from itertools import chain

import pytest
import yaml
from fuzzing import fuzz
from labelled import clauses, write_task
from tiny import assert_same_weights, contents_of, signal_at, write_jsonl

import firstwords
from firstwords import InputError
from firstwords.api.finetune import FinetuneSpec
from firstwords.core.errors import Stopped


def tune(model, folder, out="run", changes=None, **flags):
    """Fine-tune a classifier for a few steps, on files that are written into `folder`."""
    files = {
        "train": write_task(folder, "classify", 30),
        "test": write_task(folder, "classify", 12, 1),
    }
    changes = {"train.steps": 3, **(changes or {})}
    return firstwords.finetune(model, "classify", folder / out, set=changes, **files | flags)


@pytest.fixture(scope="module")
def tuned(run, tmp_path_factory):
    """A fine-tuned run, which tests must not change."""
    return tune(run, tmp_path_factory.mktemp("tuned"))


def rows_of(count, **columns):
    texts = dict.fromkeys(" ".join(chain(*parts)) for *parts, _ in clauses(count, 3))
    return [
        {"text": text, "label": ["one", "many"][n % 2], **{k: f(n) for k, f in columns.items()}}
        for n, text in enumerate(texts)
    ]


def result_on(model, file, rows, **flags):
    write_jsonl(file, rows)
    return firstwords.evaluate(model, file, out=file.parent / "results", **flags).results[0]


def test_a_test_is_known_by_its_texts_answers_and_groups(tuned, tmp_path):
    rows = rows_of(8)
    same = [rows, [{**row, "label": row["label"].upper(), "note": "x"} for row in rows]]
    others = [
        [{**row, "label": "one" if row["label"] == "many" else "many"} for row in rows],
        [{**rows[0], "text": "the dog"}, *rows[1:]],
        rows_of(8, item=lambda n: n // 2),
    ]
    found = [
        result_on(tuned.run, tmp_path / f"{n}.jsonl", each).items_fingerprint
        for n, each in enumerate(same + others)
    ]
    assert found[0] == found[1]
    assert len(set(found)) == 4


def test_a_result_names_its_model_by_content_and_its_changed_settings(tuned, tmp_path):
    (original,), file = tuned.results, tmp_path / "a.jsonl"
    copy = shutil.copytree(tuned.run / "model", tmp_path / "copy")
    cut = result_on(copy, file, rows_of(8), set={"task.max_length": 9, "task.metric": "f1"})
    assert cut.model_fingerprint == original.model_fingerprint != ""
    assert (cut.metric, cut.variant) == ("f1", "max-length-9")
    assert result_on(copy, file, rows_of(8), set={"task.max_length": 512}).variant == ""


def test_rows_of_one_item_are_resampled_together(tuned, tmp_path):
    rows = rows_of(24, Item=lambda n: n)
    copies = [{**row, "text": row["text"] + " ." * n} for n in range(4) for row in rows]
    result = result_on(tuned.run, tmp_path / "a.jsonl", copies)
    assert [row["group"] for row in result.rows] == [*range(1, len(rows) + 1)] * 4
    apart = result_on(tuned.run, tmp_path / "b.jsonl", [{**row, "Item": None} for row in copies])
    widths = [each.interval[1] - each.interval[0] for each in (result, apart)]
    assert widths[0] > 1.5 * widths[1]


def edit_json(file, change):
    content = json.loads(file.read_text())
    change(content)
    file.write_text(json.dumps(content))


def as_the_release_stored(run):
    """Remove the keys that the first release did not write."""
    edit_json(run / "run.json", lambda record: record.pop("base_fingerprint"))
    recipe = yaml.safe_load((run / "recipe.yaml").read_text())
    del recipe["task"]["reading_version"]
    (run / "recipe.yaml").write_text(yaml.safe_dump(recipe))


@pytest.fixture(scope="module")
def two_seeds(run, tmp_path_factory):
    return tune(run, tmp_path_factory.mktemp("seeds"), seeds=2)


def test_a_mean_over_seeds_is_known_by_all_its_models(two_seeds):
    (mean,) = two_seeds.results
    seeds = [json.loads(file.read_text()) for file in two_seeds.run.glob("seed-*/results/*.json")]
    assert len({mean.model_fingerprint, *(seed["model_fingerprint"] for seed in seeds), ""}) == 4
    assert {seed["items_fingerprint"] for seed in seeds} == {mean.items_fingerprint}


@pytest.mark.parametrize("name", ["report.html", "results/classify1-fine-tuned.csv", "runs.json"])
def test_a_folder_with_the_users_files_is_refused(run, tmp_path, name):
    (file := tmp_path / "run" / name).parent.mkdir(parents=True)
    file.write_text("{}")
    with pytest.raises(InputError, match=r"holds other files|firstwords did not write it"):
        tune(run, tmp_path, seeds=2)
    assert [path for path in (tmp_path / "run").rglob("*") if path.is_file()] == [file]
    assert file.read_text() == "{}"


@pytest.mark.parametrize("is_marked", [True, False])
def test_only_more_seeds_of_the_same_run_may_join_a_folder(run, two_seeds, tmp_path, is_marked):
    out = shutil.copytree(two_seeds.run, tmp_path / "run")
    assert json.loads((out / "runs.json").read_text()) == {"format_version": 1}
    if not is_marked:
        (out / "runs.json").unlink()
        as_the_release_stored(out / "seed-0"), as_the_release_stored(out / "seed-1")
    before = contents_of(out)
    for model, flags, message in [
        (run, {"changes": {"train.lr": 1e-5}}, r"train\.lr is"),
        (run, {"train": write_task(tmp_path, "classify", 30, 2)}, "data's fingerprint"),
        (two_seeds.models[0], {}, "model's fingerprint"),
    ]:
        with pytest.raises(InputError, match=f"seed-0 holds another run.*{message}"):
            tune(model, tmp_path, seed=2, seeds=2, **flags)
    for part in ("train", "test"):
        rows = [{**row, "linguistic_feature_label": n % 2} for n, row in enumerate(rows_of(9))]
        write_jsonl(tmp_path / "suite" / "a" / f"{part}.jsonl", rows)
    with pytest.raises(InputError, match="holds another run, seed-0, which is none of these"):
        firstwords.finetune(run, "msgs", out, data=tmp_path / "suite", seeds=2)
    assert contents_of(out) == before
    assert tune(run, tmp_path, seed=2).models == [out / "seed-2" / "model"]
    assert (out / "runs.json").is_file()
    logs = [file.read_bytes() for file in sorted(out.glob("*/metrics.jsonl"))]
    (mean,) = tune(run, tmp_path, seeds=3).results
    assert mean.seed_scores.items() > two_seeds.results[0].seed_scores.items()
    assert logs == [file.read_bytes() for file in sorted(out.glob("*/metrics.jsonl"))]


def test_a_run_of_the_release_keeps_its_reading_of_the_files(run, tmp_path):
    rows = rows_of(60, item=lambda n: n % 15, gold=lambda n: "x")
    train = write_jsonl(tmp_path / "train.jsonl", rows)
    done = tune(run, tmp_path, train=train, changes={"task.reading_version": 1})
    as_the_release_stored(done.run)
    assert tune(run, tmp_path, train=train).results == done.results
    with pytest.raises(InputError, match="label and gold"):
        tune(run, tmp_path, "new", train=train)


@pytest.mark.parametrize("stop_at", [1, 20], ids=["adapting", "fine-tuning"])
def test_a_moved_project_resumes(run, tmp_path, monkeypatch, stop_at):
    here, there = tmp_path / "here", tmp_path / "there"
    shutil.copytree(run, here / "base")
    flags = {"adapt_epochs": 1, "changes": {"train.steps": 22}}
    with monkeypatch.context() as patch, pytest.raises(Stopped):
        signal_at(patch, stop_at, signal.SIGTERM)
        tune(here / "base", here, **flags)
    assert (here / "run" / "checkpoints").exists() == (stop_at > 1)
    here.rename(there)
    resumed = tune(there / "base", there, **flags)
    assert_same_weights(resumed.run, tune(run, tmp_path, **flags).run)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("config.json", lambda config: config.update(hidden_dropout_prob=0.4)),
        ("tokenizer.json", lambda tokenizer: tokenizer["model"]["merges"].pop()),
    ],
)
def test_a_base_model_that_has_changed_is_refused(run, tuned, tmp_path, name, change):
    base = shutil.copytree(run / "model", tmp_path / "base")
    shutil.copytree(tuned.run, tmp_path / "run")
    shutil.copy(tuned.run / "model" / "model.safetensors", base / "model_old.safetensors")
    assert tune(base, tmp_path).results == tuned.results
    edit_json(base / name, change)
    with pytest.raises(InputError, match="the model's fingerprint"):
        tune(base, tmp_path)


def test_a_lost_model_is_made_again_and_a_lost_recipe_is_refused(run, tuned, tmp_path):
    out = shutil.copytree(tuned.run, tmp_path / "run")
    edit_json(out / "model/config.json", lambda c: c["firstwords"]["task"]["labels"].reverse())
    with pytest.raises(InputError, match="not the model that this run made"):
        tune(run, tmp_path)
    shutil.rmtree(out / "model")
    assert tune(run, tmp_path).results == tuned.results
    assert_same_weights(out, tuned.run)
    (out / "recipe.yaml").unlink()
    with pytest.raises(InputError, match=r"recipe\.yaml"):
        tune(run, tmp_path, changes={"train.lr": 1e-5})


def test_a_score_that_cannot_be_saved_is_still_given(run, tuned, tmp_path, capsys):
    out = shutil.copytree(tuned.run, tmp_path / "run")
    shutil.rmtree(out / "results")
    (out / "results").touch()
    assert tune(run, tmp_path).results == tuned.results
    assert "could not be saved" in capsys.readouterr().err


def test_a_stage_is_known_by_all_that_decides_its_result(run, tmp_path):
    def fingerprint(folder="a", model=run, train=None, test=None, **flags):
        write_jsonl(tmp_path / folder / "rte.train.jsonl", train or rows)
        write_jsonl(tmp_path / folder / "rte.valid.jsonl", test or rows[:6])
        data = tmp_path / folder
        return FinetuneSpec.resolve(model, "rte", data / "out", data=data, **flags).fingerprint()

    rows = [{**row, "label": n % 2} for n, row in enumerate(rows_of(20))]
    moved = shutil.copytree(run, tmp_path / "moved")
    assert fingerprint("b", moved, adapt_epochs=1) == fingerprint(adapt_epochs=1)
    recipe = yaml.safe_load((moved / "recipe.yaml").read_text())
    recipe["train"]["weight_decay"] = 0.123
    (moved / "recipe.yaml").write_text(yaml.safe_dump(recipe))
    changes = [
        {},
        {"train": rows[1:]},
        {"test": [{**row, "label": 0} for row in rows[:6]]},
        {"test": [{**row, "item": n // 2} for n, row in enumerate(rows[:6])]},
        {"set": {"task.metric": "f1"}},
        {"adapt_epochs": 1},
        {"adapt_epochs": 1, "model": moved},
        {"seeds": 2},
        {"limit": 3},
    ]
    assert len({fingerprint(**change) for change in changes}) == len(changes)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--set model.dropout=0.1", "model.dropout is not a setting"),
        ("--set model.nonsense=3", "model.nonsense is not a setting"),
        ("--set train.compile=true", "train.compile would change nothing"),
        ("--set train.held_out_tokens=9", "train.held_out_tokens would change nothing"),
        ("--set decoder_lr_factor=2", "decoder_lr_factor would change nothing"),
        ("--set train.momentum=0.5", "only Muon has it"),
        ("--set adapt.lr=0.1", "there is no --adapt-epochs"),
        ("--set held_out=0.2 --dev b.csv", "there is a dev file"),
        ("--set task.kind=parse", "Choose from: babylm-classify, classify, qa, srl, tag."),
        ("--data .", "--data and --train"),
        ("--seeds 1000000", "less than or equal to 1000"),
    ],
)
def test_no_argument_is_ignored(run, tmp_path, cli, flags, message):
    files = ["--train", write_task(tmp_path, "classify", 9), "--out", tmp_path / "run"]
    outcome = cli("finetune", run, "--task", "classify", *files, *flags.split())
    assert outcome.code == 2 and message in outcome.err
    assert not (tmp_path / "run").exists()


def test_a_chosen_metric_outranks_that_of_the_files(run, tuned, tmp_path, monkeypatch):
    rows = [{**row, "label": n % 2} for n, row in enumerate(rows_of(9))]
    write_jsonl(tmp_path / "eval" / "glue" / "cola.valid.jsonl", rows)
    monkeypatch.setenv("FIRSTWORDS_DATA", str(tmp_path))
    for changes, metric in [({}, "mcc"), ({"task.metric": "accuracy"}, "accuracy")]:
        (result,) = firstwords.evaluate(tuned.run / "model", "cola", set=changes).results
        assert result.metric == metric
    rows = [{**r, "linguistic_feature_label": r["label"], "surface_feature_label": 1} for r in rows]
    files = {"train": write_jsonl(tmp_path / "msgs.jsonl", rows), "set": changes}
    (data,) = FinetuneSpec.resolve(run, "classify", tmp_path / "run", **files).data
    assert data.task.metric == "accuracy"


def test_predict_tells_files_from_texts(tuned, tmp_path, capsys):
    (file := tmp_path / "new.txt").write_text("the dog runs\nthe dogs run\n")
    assert len(firstwords.predict(tuned.run, file)) == 2
    assert f"Read {file} as plain text: a text on each line; 2 items." in capsys.readouterr().err
    assert len(firstwords.predict(tuned.run, str(file))) == 1
    assert "the name of a file" in capsys.readouterr().err
    for items in ([file], [{"text": file}], b"the dog", [None]):
        with pytest.raises(InputError, match="Item 1"):
            firstwords.predict(tuned.run, items)
    with pytest.raises(InputError, match=r"task\.metric is for labelled files"):
        firstwords.predict(tuned.run, file, set={"task.metric": "f1"})


@pytest.mark.parametrize("kind", ["parse", "tag", "labelled:Task"])
def test_a_stored_task_of_the_wrong_kind_is_named(tuned, tmp_path, kind):
    model = shutil.copytree(tuned.run / "model", tmp_path / "model")
    edit_json(model / "config.json", lambda c: c["firstwords"].update(task={"kind": kind}))
    with pytest.raises(InputError, match=rf"config\.json, task\.kind is {kind}"):
        firstwords.predict(model, "the dog")


def test_fuzz_a_fine_tuned_models_config(tuned, tmp_path):
    model = shutil.copytree(tuned.run / "model", tmp_path / "model")
    fuzz(model / "config.json", lambda: firstwords.predict(model, "the dog"), cases=40)


@pytest.mark.parametrize("name", ["run.json", "recipe.yaml"])
def test_fuzz_a_fine_tuned_run(run, tuned, tmp_path, monkeypatch, name):
    monkeypatch.setattr("firstwords.api.pages.refresh_page", lambda folder: None)  # it is slow
    out = shutil.copytree(tuned.run, tmp_path / "run")
    fuzz(out / name, lambda: tune(run, tmp_path).results, cases=15)
