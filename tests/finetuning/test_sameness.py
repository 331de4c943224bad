"""Fine-tuning knows its runs, models and tests by their content."""

import json
import shutil
from itertools import chain

import pytest
from labelled import clauses, write_task
from tiny import write_jsonl

import firstwords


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


def test_a_mean_over_seeds_is_known_by_all_its_models(run, tmp_path):
    (mean,) = tune(run, tmp_path, seeds=2).results
    seeds = [json.loads(file.read_text()) for file in tmp_path.glob("run/seed-*/results/*.json")]
    assert len({mean.model_fingerprint, *(seed["model_fingerprint"] for seed in seeds), ""}) == 4
    assert {seed["items_fingerprint"] for seed in seeds} == {mean.items_fingerprint}
