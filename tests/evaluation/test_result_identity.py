"""A result knows its model and its items by their contents, and not by their names."""

import json
import shutil

import pytest
import torch
from tiny import tiny_learner, write_jsonl

import firstwords
from firstwords.api.evaluate import EvaluateSpec
from firstwords.api.spec import PlannedOutput, Workspace

PAIRS = "condition,good,bad\na,the dog runs,the dog run\na,dogs run,dogs runs\nb,we run,we runs\n"


@pytest.fixture(scope="module")
def model():
    return tiny_learner("gpt2").model


def result_on(model, path, content, **options):
    path.write_bytes(content.encode())
    return firstwords.evaluate(model, path, out=path.parent / "out", **options).results[0]


def test_a_model_is_known_by_its_contents(run, tmp_path):
    copy, loaded = shutil.copytree(run, tmp_path / "copy"), firstwords.load(run)

    def fingerprint(model):
        return result_on(model, tmp_path / "a.csv", PAIRS).model_fingerprint

    (same,) = {fingerprint(model) for model in (run, copy, copy / "model", loaded)}
    with torch.no_grad():
        loaded.backbone.output_bias[3] += 1e-3
    assert same and fingerprint(loaded) != same


def test_a_model_that_runs_in_transformers_is_known_by_its_settings_too(model, tmp_path):
    from transformers import GPTNeoXConfig, GPTNeoXForCausalLM

    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = GPTNeoXConfig(vocab_size=model.vocabulary.size, num_hidden_layers=1, **sizes)
    GPTNeoXForCausalLM(config).save_pretrained(first := tmp_path / "first")
    model.tokenizer.save(first)
    copy, edited = (shutil.copytree(first, tmp_path / name) for name in ("copy", "edited"))
    settings = json.loads((first / "config.json").read_text())
    (edited / "config.json").write_text(json.dumps(settings | {"hidden_act": "relu"}))
    a, b, c = (result_on(m, tmp_path / "a.csv", PAIRS) for m in (first, copy, edited))
    assert a.model_fingerprint == b.model_fingerprint != c.model_fingerprint


def test_items_are_known_by_their_contents(model, tmp_path):
    def fingerprint(name, content):
        return result_on(model, tmp_path / name, content).items_fingerprint

    plain = fingerprint("a.csv", PAIRS)
    assert fingerprint("b.tsv", PAIRS.replace(",", "\t").replace("\n", "\r\n")) == plain
    edits = [("we runs", "we ran"), ("good,bad", "bad,good"), ("a,dogs", "b,dogs")]
    assert len({plain, *(fingerprint("a.csv", PAIRS.replace(*edit)) for edit in edits)}) == 4
    lines = "we runs\nwe run\n"
    assert fingerprint("one.txt", lines) == fingerprint("other-name.txt", lines)


def stage_fingerprint(model, suite, **options):
    return EvaluateSpec.resolve(model, suite, **options).fingerprint()


def test_a_stage_is_known_by_the_files_that_its_suite_is_read_from(run, tmp_path):
    (folder := tmp_path / "pairs").mkdir()
    (folder / "a.csv").write_text(PAIRS)
    first = stage_fingerprint(run, folder)
    (folder / "README.md").write_text("Notes")
    assert stage_fingerprint(run, shutil.copytree(folder, tmp_path / "moved")) == first
    found = {first, stage_fingerprint(run, folder, good="bad", bad="good")}
    (folder / "a.csv").rename(folder / "b.csv")
    found.add(stage_fingerprint(run, folder))
    (folder / "b.csv").write_text(PAIRS.replace("we run,", "we ran,"))
    assert len(found | {stage_fingerprint(run, folder)}) == 4


def test_a_stage_is_known_by_the_contexts_and_milestones_of_its_norms(run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run")
    for number in range(1, 5):
        shutil.copytree(run / "model", copy / "milestones" / f"chck_{number}K")
    norms = tmp_path / "norms.csv"
    norms.write_text(f"word,{','.join(map(str, range(16, 31)))}\ndog{',0.5' * 15}\n")
    found = set()
    for file, content in [
        (copy / "held_out.txt", "the dog"),
        (copy / "held_out.txt", "a dog"),
        (tmp_path / "cdi_childes.json", '{"dog": ["my"]}'),
        (tmp_path / "cdi_childes.json", '{"dog": ["your"]}'),
    ]:
        file.write_text(content)
        found.add(stage_fingerprint(copy, norms))
    (copy / "milestones" / "chck_4K").rename(copy / "milestones" / "chck_5K")
    assert len(found | {stage_fingerprint(copy, norms)}) == 5


def test_a_stage_is_known_by_a_named_tasks_test_files(tmp_path, monkeypatch):
    monkeypatch.setenv("FIRSTWORDS_DATA", str(tmp_path))
    (folder := tmp_path / "eval" / "glue_filtered").mkdir(parents=True)
    workspace = Workspace({"tuned": PlannedOutput(lambda: "model", is_fine_tuned=True)})

    def fingerprint(name, label):
        write_jsonl(folder / name, [{"sentence": "we run", "label": label}])
        return stage_fingerprint("tuned", "cola", workspace=Workspace(workspace.planned))

    first = fingerprint("cola.valid.jsonl", 0)
    assert fingerprint("rte.valid.jsonl", 0) == first != fingerprint("cola.valid.jsonl", 1)
    with pytest.raises(firstwords.InputError, match="--measure is for"):
        EvaluateSpec.resolve("tuned", "cola", measure="rt", workspace=workspace).check()
