"""Checkpoints in the layouts of LTG-, ELC- and GPT-BERT's authors.

benchmarks/published_checkpoints.py checks the same with their own code.
"""

import json
import re
from argparse import Namespace

import pytest
import safetensors.torch
import torch
from labelled import write_task
from tiny import tiny_learner, train_tiny

import firstwords
from firstwords import InputError

SENTENCES = ["the dogs near the tree sleep .", "the dog runs ."]
RAISES = "raise SystemExit('this code must not run')\n"
CODE = {
    "elc-base": "x = self.attention(x, mask, table)\nx = x + self.mlp(x)  # why\nreturn x",
    "elc-zero": "x = attention + self.mlp(x + attention)\nreturn x",
    "elc-normalized": "x = attention + self.mlp(x + attention)\nx = self.norm(x)\nreturn x",
}
RENAMED = [
    ("^embedding", "embedding.word_embedding"),
    (r"distances\.weight", "embedding.relative_embedding"),
    ("distance_norm", "embedding.relative_layer_norm"),
    ("query_key", "in_proj_qk"),
    ("value_gate", "in_proj_vg"),
    ("value", "in_proj_v"),
    (r"\.out\.", ".out_proj."),
    (r"\.norm\.", ".post_layer_norm."),
    (r"feed_forward\.up", "mlp.mlp.1"),
    (r"feed_forward\.down", "mlp.mlp.4"),
    ("head_dense", "classifier.nonlinearity.1"),
    ("output_bias", "classifier.nonlinearity.5.bias"),
    ("^layers", "transformer.layers"),
]
ELC = [
    (r"mixing\.2", "transformer.prev_layer_weights"),
    (r"mixing\.(.)", r"transformer.layers.\1.prev_layer_weights"),
]
GPT_BERT = [
    (r"layers\.(.)\.attention", r"attention_layers.\1"),
    (r"layers\.(.)\.mlp", r"mlp_layers.\1"),
    ("mixing", "transformer.dwa_modules.alphas"),
]


def publish(variant, folder, edit=lambda weights: weights, **changes):
    """Write a model as its authors would, and return it."""
    model, weights = tiny_learner(variant, {"model.max_length": 512}).eval().model, {}
    for name, weight in model.backbone.state_dict().items():
        weight = weight.flatten() if "mixing" in name else weight
        for ours, theirs in RENAMED + (GPT_BERT if variant == "gpt-bert" else ELC):
            name = re.sub(ours, theirs, name)
        weights[name] = weight
    weights["classifier.nonlinearity.5.weight"] = model.backbone.embedding.weight.detach()
    weights["transformer.layers.0.attention.position_indices"] = torch.zeros(2, 2)
    model.tokenizer.save(folder)
    torch.save(edit(weights), folder / "pytorch_model.bin")
    config = {
        "auto_map": {"AutoModelForMaskedLM": "modeling_ltgbert.LtgBertForMaskedLM"},
        "hidden_size": 32,
        "intermediate_size": 48,
        "num_attention_heads": 2,
        "num_hidden_layers": 2,
        "position_bucket_size": 32,
        "max_position_embeddings": 512,
        "layer_norm_eps": model.architecture.norm_epsilon,
        "vocab_size": model.vocabulary.size,
    }
    (folder / "config.json").write_text(json.dumps(config | changes))
    (folder / "modeling_ltgbert.py").write_text(RAISES + CODE.get(variant, ""))
    return model


def assert_same_scores(folder, model, **how):
    found, expected = (firstwords.score(each, SENTENCES, **how) for each in (folder, model))
    assert [row.logprob for row in found] == pytest.approx([row.logprob for row in expected])


@pytest.mark.parametrize("variant", ["ltg-bert", *CODE, "elc-weighted-output", "gpt-bert"])
def test_a_published_checkpoint_opens_on_our_layers(variant, tmp_path):
    assert_same_scores(tmp_path, publish(variant, tmp_path))


def test_babylms_baseline_has_other_prefixes_and_may_store_the_tied_table_once(tmp_path):
    def as_baseline(weights):
        del weights["embedding.word_embedding.weight"]
        return {
            name.replace("classifier", "lm_head")
            if "classifier" in name
            else f"model.{name.removeprefix('transformer.')}": weight
            for name, weight in weights.items()
        }

    model = publish("gpt-bert", tmp_path, as_baseline, num_layers=2, num_hidden_layers=None)
    weights = torch.load(tmp_path / "pytorch_model.bin")
    safetensors.torch.save_file(weights, tmp_path / "model.safetensors")
    assert_same_scores(tmp_path, model, method="causal")


@pytest.mark.parametrize("variant", ["ltg-bert", "gpt-bert"])
def test_it_is_continued_distilled_and_fine_tuned(variant, corpus, tmp_path):
    model = publish(variant, folder := tmp_path / "published")
    assert_same_scores(firstwords.train(corpus, tmp_path / "a", init=folder, steps=0).run, model)
    assert train_tiny(corpus, tmp_path / "b", variant, teachers=folder, steps=2).steps == 2
    labelled = write_task(tmp_path, "classify", 20, 0)
    tuned = firstwords.finetune(folder, "classify", tmp_path / "c", train=labelled, epochs=1)
    assert len(firstwords.predict(tuned.models[0], SENTENCES)) == 2


@pytest.mark.parametrize(
    ("variant", "stated"),
    [("elc-zero", {"kind": "elc-bert", "variant": "zero"}), ("ltg-bert", {"kind": "ltg-bert"})],
)
def test_what_the_files_do_not_show_must_be_stated(variant, stated, tmp_path):
    publish(variant, tmp_path)
    (tmp_path / "modeling_ltgbert.py").unlink()
    with pytest.raises(InputError, match=r'config.json: .*same weights.*"firstwords": {"model"'):
        firstwords.load(tmp_path)
    model = publish(variant, tmp_path, firstwords={"model": stated})
    (tmp_path / "modeling_ltgbert.py").unlink()
    assert_same_scores(tmp_path, model)


def test_the_first_ltg_bert_is_not_mistaken_for_the_later_one(tmp_path):
    publish("ltg-bert", tmp_path)
    code = "pos = pos.view(query_len, key_len, self.num_heads, 2*self.head_size)"
    (tmp_path / "modeling_ltgbert.py").write_text(RAISES + code)
    with pytest.raises(InputError, match="by head"):
        firstwords.load(tmp_path)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda w: {k: v for k, v in w.items() if "1.attention.out" not in k}, "lacks .*again"),
        (lambda w: w | {"transformer.adapter.weight": torch.ones(1)}, "transformer.adapter"),
        (lambda w: w | {"classifier.nonlinearity.5.weight": torch.ones(1)}, "not tied"),
        (lambda w: w | {"step": Namespace(step=1)}, "holds more than weights"),
    ],
)
def test_other_weights_are_refused(edit, message, tmp_path):
    publish("ltg-bert", tmp_path, edit)
    with pytest.raises(InputError, match=message):
        firstwords.load(tmp_path)
