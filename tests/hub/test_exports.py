"""Exports in transformers 4 and 5, without this package, and back in this package."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from tiny import (
    CPU,
    VARIANTS,
    assert_same_weights,
    one_sequence,
    padded,
    random_examples,
    tiny_learner,
    tiny_recipe,
    tiny_tokenizer,
    train_tiny,
)

import firstwords
from firstwords.core.runs import Run
from firstwords.core.settings import dump
from firstwords.hub.card import model_card
from firstwords.hub.export import export
from firstwords.models.rows import pack

TEXT = "The big dogs near the tree sleep today ."
CHECKS = ["tokenizer", "logits", "states", "heads", "generate", "card"]
CHECKS += ["embeddings", "inner_states", "resizing", "cache", "length", "left_padding", "onnx"]
AUTO = {"causal": "AutoModelForCausalLM", "enc-dec": "AutoModelForSeq2SeqLM"}


def arguments(examples, pad):
    parts = {"": examples.source or examples, **({"decoder_": examples} if examples.source else {})}
    tensors = {}
    for prefix, part in parts.items():
        tensors[f"{prefix}input_ids"] = padded(part, part.inputs, pad)
        tensors[f"{prefix}attention_mask"] = padded(part, np.ones_like(part.inputs), 0)
    return tensors


def greedy(model, prompt):
    is_decoder = model.methods == ("enc-dec",)
    ids, source = ([model.vocabulary.pad], one_sequence(prompt)) if is_decoder else (prompt, None)
    for _ in range(4):
        examples = replace(one_sequence(ids), causal=np.array([True]), source=source)
        ids = [*ids, int(model.backbone.logits(model.backbone(pack(examples, CPU)))[-1].argmax())]
    return ids[-4:]


@torch.no_grad()
def expectations(learner):
    model = learner.model
    longest = model.architecture.max_length - sum(map(len, model.tokenizer.frame))
    examples = random_examples(learner.eval(), (7, longest, 20))
    inputs, ids = (
        arguments(examples, model.vocabulary.pad),
        model.tokenizer.backend.encode(TEXT).ids,
    )

    def rows(causal):
        return pack(replace(examples, causal=np.full(3, causal)), CPU)

    return {
        "text": TEXT,
        "has_length_limit": model.architecture.has_length_limit,
        "ids": ids,
        "inputs": inputs,
        "states": model.backbone.represent(rows(all(m in AUTO for m in model.methods))),
        "logits": {
            AUTO.get(method, "AutoModelForMaskedLM"): (
                inputs,
                model.backbone.logits(model.backbone(rows(method in AUTO))),
            )
            for method in model.methods
        },
        "continuation": greedy(model, ids),
    }


@pytest.fixture(scope="module", params=["4.51.3", "5."])
def report(request, run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports")
    environment = {**os.environ, "HF_MODULES_CACHE": str(folder / "code"), "HF_HUB_OFFLINE": "1"}
    if request.param == "4.51.3":
        if not os.environ.get("FIRSTWORDS_TRANSFORMERS4"):
            pytest.skip("FIRSTWORDS_TRANSFORMERS4 is not set; `make test` installs that version")
        environment["PYTHONPATH"] = os.environ["FIRSTWORDS_TRANSFORMERS4"]
    for variant in VARIANTS:
        learner = tiny_learner(variant)
        card = model_card(learner.model, dump(tiny_recipe(variant)), Run(run).record(), [])
        export(learner.model, folder / variant, card)
        torch.save(expectations(learner), folder / variant / "expected.pt")
    script = Path(__file__).with_name("without_firstwords.py")
    command = [sys.executable, script, folder, folder / "report.json"]
    subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, check=True)
    found = json.loads((folder / "report.json").read_text())
    assert found["version"].startswith(request.param)
    return found


def test_transformers_alone_opens_every_export(report):
    outcomes = {f"{v} {check}": report[f"{v} {check}"] for v in VARIANTS for check in CHECKS}
    failures = [f"{name}: {outcome}" for name, outcome in outcomes.items() if outcome != "passed"]
    assert not failures, "\n".join(failures)


def test_fill_mask_needs_no_flag_and_agrees_with_our_scores(run):
    fill = transformers.pipeline("fill-mask", str(run / "model"))
    best = fill("the dog <mask> today .", targets=[" sleeps"])[0]
    ours = firstwords.score(run, "the dog sleeps today .", by="word")[2]
    assert -np.log(best["score"]) == pytest.approx(ours.surprisal, abs=1e-4)


@pytest.mark.parametrize("variant", VARIANTS)
def test_init_takes_every_export(variant, corpus, tmp_path):
    first = train_tiny(corpus, tmp_path / "first", variant, steps=5).run
    (first / "model").rename(tmp_path / "export")
    (first / "model").symlink_to(tmp_path / "export")
    same = firstwords.train(corpus, tmp_path / "same", init=tmp_path / "export", steps=0)
    assert_same_weights(first, same.run)
    assert firstwords.load(same.run).methods[0] in firstwords.load(first).methods
    changes = {"train.batch_size": 4}
    more = firstwords.train(
        corpus, tmp_path / "more", init=tmp_path / "export", steps=3, set=changes
    )
    with pytest.raises(AssertionError):
        assert_same_weights(first, more.run)


def test_init_goes_on_with_new_text_and_a_policy_of_its_own(run, tmp_path):
    (tmp_path / "new.txt").write_text("zebras graze by the river .\n" * 300)
    losses = [
        firstwords.train(
            tmp_path / "new.txt",
            tmp_path / str(steps),
            init=run,
            steps=steps,
            set={"objective.policy": "80-10-10"},
        ).held_out_loss
        for steps in (1, 60)
    ]
    assert losses[1] < losses[0] - 1
    assert "policy: 80-10-10" in (tmp_path / "60" / "recipe.yaml").read_text()
    tokenizers = [firstwords.load(each).tokenizer for each in (run, tmp_path / "60")]
    assert tokenizers[0].fingerprint == tokenizers[1].fingerprint


def saved_by_transformers(model_class, folder, **shape):
    tokenizer = tiny_tokenizer()
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 16}
    config = model_class.config_class(
        vocab_size=tokenizer.size + 3, num_hidden_layers=1, pad_token_id=1, **sizes, **shape
    )
    model = model_class(config).eval()
    model.save_pretrained(folder)
    tokenizer.save(folder)
    return model


def test_init_takes_a_roberta_that_transformers_saved(corpus, tmp_path):
    theirs = saved_by_transformers(transformers.RobertaForMaskedLM, tmp_path / "theirs")
    run = firstwords.train(corpus, tmp_path / "run", init=tmp_path / "theirs", steps=0).run
    ours, ids = theirs.from_pretrained(run / "model"), torch.tensor([[3, 300, 0, 301, 4]])
    torch.testing.assert_close(ours(ids).logits, theirs(ids).logits)


def test_a_model_of_another_design_can_teach_but_not_be_continued(corpus, tmp_path):
    saved_by_transformers(transformers.ElectraForMaskedLM, tmp_path / "other")
    taught = train_tiny(corpus, tmp_path / "taught", teachers=tmp_path / "other", steps=3)
    plain = train_tiny(corpus, tmp_path / "plain", tokenizer=tmp_path / "other", steps=3)
    assert taught.held_out_loss != plain.held_out_loss
    with pytest.raises(firstwords.InputError, match="of the type electra"):
        firstwords.train(corpus, tmp_path / "more", init=tmp_path / "other")


def test_the_card_has_scores_and_no_path(corpus, suite, run, tmp_path):
    result = firstwords.train(corpus, tmp_path, init=run, steps=2, eval=suite)
    card = (tmp_path / "model" / "README.md").read_text()
    assert f"| pll, sum | accuracy | {result.results[0].score:.1f} | " in card
    assert str(run.parent.parent) not in card
