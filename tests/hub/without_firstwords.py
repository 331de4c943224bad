"""Opens exports with transformers alone, and writes what each check found.

The arguments are a folder of exports, each with an `expected.pt`, and the report's path.
"""

import json
import sys
import traceback
from pathlib import Path

import torch
import transformers
from torch.testing import assert_close

sys.modules["firstwords"] = None
EXPORTED_BY_DYNAMO = ("sprint-windowed", "ltg-causal")


def load(auto, folder, **settings):
    needs_code = auto in json.loads((folder / "config.json").read_text()).get("auto_map", {})
    model, report = getattr(transformers, auto).from_pretrained(
        folder, trust_remote_code=needs_code, output_loading_info=True, **settings
    )
    new = ("classifi", "score", "qa_outputs", "pooler")
    assert all(any(part in key for part in new) for key in report["missing_keys"]), report
    return model.eval()


def check_tokenizer(folder, expected):
    for auto in (transformers.AutoTokenizer, transformers.AutoProcessor):
        tokenizer = auto.from_pretrained(folder, trust_remote_code=True)
        encoded = tokenizer(expected["text"], return_offsets_mapping=True)
        assert encoded["input_ids"] == expected["ids"]
        assert len(encoded["offset_mapping"]) == len(expected["ids"])


def check_logits(folder, expected):
    for auto, (inputs, logits) in expected["logits"].items():
        model = load(auto, folder)
        real = inputs.get("decoder_attention_mask", inputs["attention_mask"]).bool()
        assert_close(model(**inputs).logits[real], logits, rtol=0, atol=1e-4)
        model.save_pretrained(folder.with_name(f"{folder.name}_saved"))
        again = load(auto, folder.with_name(f"{folder.name}_saved"))
        assert_close(again(**inputs).logits[real], logits, rtol=0, atol=1e-4)


def check_states(folder, expected):
    inputs, model = expected["inputs"], load("AutoModel", folder)
    real = inputs.get("decoder_attention_mask", inputs["attention_mask"]).bool()
    assert_close(model(**inputs).last_hidden_state[real], expected["states"], rtol=0, atol=1e-4)


def check_heads(folder, expected):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=True)
    texts = [expected["text"], "the dog"]
    both, alone = (tokenizer(t, padding=True, return_tensors="pt") for t in (texts, texts[1:]))
    two = torch.tensor([1, 0])
    for task, labels in {
        "SequenceClassification": {"labels": two},
        "TokenClassification": {"labels": both["input_ids"] % 2},
        "QuestionAnswering": {"start_positions": two, "end_positions": two + 1},
    }.items():
        model = load(f"AutoModelFor{task}", folder)
        # What PEFT looks for, and what keeps `Trainer` from summing accumulated losses.
        assert {"classifier", "score", "qa_outputs", "classification_head"} & dict(
            model.named_children()
        ).keys()
        assert model.config.model_type != "firstwords" or model.accepts_loss_kwargs is False
        short = model(**alone)[0][0]
        assert_close(model(**both)[0][1][: len(short)], short, rtol=0, atol=1e-4)
        with torch.enable_grad():
            model(**both, **labels).loss.backward()
        assert 0 < model.get_input_embeddings().weight.grad.norm() < 1e4


def check_generate(folder, expected):
    for auto in set(expected["logits"]) - {"AutoModelForMaskedLM"}:
        prompt = torch.tensor([expected["ids"]])
        made = load(auto, folder).generate(
            prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=4, do_sample=False
        )
        assert made[0, -4:].tolist() == expected["continuation"]


def language_models(folder, expected, **settings):
    """Yield each language-model class of an export, with its ids, its mask and any other inputs."""
    for auto, (inputs, _) in expected["logits"].items():
        rest = {name: value for name, value in inputs.items() if name.startswith("decoder")}
        model = load(auto, folder, **settings)
        model.auto = auto
        yield model, inputs["input_ids"], inputs["attention_mask"], rest


def check_embeddings(folder, expected):
    for model, ids, mask, rest in language_models(folder, expected):
        embedded, real = model.get_input_embeddings().weight[ids], slice(None) if rest else mask > 0
        by_vectors = model(inputs_embeds=embedded, attention_mask=mask, **rest).logits
        plain = model(ids, attention_mask=mask, **rest).logits
        assert_close(by_vectors[real], plain[real], rtol=0, atol=1e-5)
        flipped = model(inputs_embeds=embedded.flip(1), attention_mask=mask, **rest).logits
        assert not torch.allclose(flipped, plain)


def check_inner_states(folder, expected):
    for model, ids, mask, rest in language_models(folder, expected, attn_implementation="eager"):
        config, real, inputs = model.config, mask.bool(), {"attention_mask": mask, **rest}
        output = model(ids, **inputs, output_hidden_states=True, output_attentions=True)
        assert_close(output.logits, model(ids, **inputs, return_dict=False)[0], rtol=0, atol=1e-4)
        prefix = "encoder_" if rest else ""
        states, attentions = output[f"{prefix}hidden_states"], output.get(f"{prefix}attentions", ())
        own = config.firstwords.get("model", {})
        layers = config.num_hidden_layers + own.get("decoder_layers", 0)
        assert (len(states), len(attentions)) == (
            layers + 1,
            0 if own.get("kind") == "lstm" else layers,
        )
        assert {state.shape[:2] for state in states} == {ids.shape}
        for weights in attentions:
            assert weights.shape == (len(ids), config.num_attention_heads, *[ids.shape[1]] * 2)
            on_real_tokens = (weights * real[:, None, None]).sum(-1).transpose(1, 2)[real]
            assert_close(on_real_tokens, torch.ones_like(on_real_tokens))


def check_left_padding(folder, expected):
    for model, ids, mask, rest in language_models(folder, expected):
        length = int(mask[0].sum())
        ids, mask, rest = ids[:1], mask[:1], {name: value[:1] for name, value in rest.items()}
        inputs = {"attention_mask": mask.roll(-length, 1), **rest}
        if model.config.model_type == "gpt2":  # transformers' own class must be told
            inputs["position_ids"] = (inputs["attention_mask"].cumsum(1) - 1).clamp(min=0)
        left = model(ids.roll(-length, 1), **inputs).logits
        right = model(ids, attention_mask=mask, **rest).logits
        both = (left, right) if rest else (left[:, -length:], right[:, :length])
        assert_close(*both, rtol=0, atol=1e-4)


def check_resizing(folder, expected):
    for model, ids, mask, rest in language_models(folder, expected):
        inputs, size = {"attention_mask": mask, **rest}, model.config.vocab_size
        before = model(ids, **inputs).logits
        model.resize_token_embeddings(size + 2, mean_resizing=False)
        model.save_pretrained(saved := folder.with_name(f"{folder.name}_resized"))
        # transformers 5 does not resize this class's second copy of its output bias.
        again = (
            model if model.config.model_type == "roberta-prelayernorm" else load(model.auto, saved)
        )
        assert_close(again(ids, **inputs).logits[..., :size], before, rtol=0, atol=1e-5)
        assert again(torch.full_like(ids, size + 1), **inputs).logits.shape[-1] == size + 2


def check_cache(folder, expected):
    for model, ids, mask, rest in language_models(folder, expected):
        if model.auto == "AutoModelForMaskedLM":
            continue
        ids, mask = ids[:, :30].flip(1), mask[:, :30].flip(1)  # padded on the left
        for beams in (1, 3):
            how = {"attention_mask": mask, "max_new_tokens": 6, "num_beams": beams}
            plain = model.generate(ids, use_cache=False, **how)
            assert torch.equal(model.generate(ids, **how), plain)
            embedded = model.get_input_embeddings()(ids)
            assert beams > 1 or model.generate(inputs_embeds=embedded, **how).equal(
                plain if rest else plain[:, 30:]
            )
        if model.config.model_type == "firstwords":
            _, cache = model(ids[:, :26], mask[:, :26], return_dict=False)
            later = model(ids[:, 26:], mask, past_key_values=cache).logits
            assert_close(later, model(ids, mask).logits[:, 26:], rtol=0, atol=1e-4)
            read = []
            model.backbone.register_forward_pre_hook(lambda _, rows: read.append(len(rows[0].ids)))  # noqa: B023
            model.generate(ids[1:2], attention_mask=mask[1:2], min_new_tokens=3, max_new_tokens=3)
            assert read == [30, 1, 1]


def check_length(folder, expected):
    """Only a table of absolute positions limits the length. A window hides far tokens."""
    for model, ids, _, rest in language_models(folder, expected):
        if not expected["has_length_limit"]:
            long = ids[1:2].repeat(1, 512 // ids.shape[1] + 1)
            logits = model(long, **{name: value[1:2] for name, value in rest.items()}).logits
            assert logits.isfinite().all()
            if model.config.firstwords.get("model", {}).get("window"):
                assert_close(logits[0, -1], model(ids[1:2]).logits[0, -1], rtol=0, atol=1e-4)


class Logits(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids, attention_mask):
        return self.model(input_ids, attention_mask=attention_mask).logits


def check_onnx(folder, expected):
    """A graph that was made from one shape serves another. transformers tests its own classes."""
    import onnxruntime

    for model, ids, mask, _ in language_models(folder, expected):
        # The newer exporter takes ten times as long.
        for dynamo in (False, True)[: 1 + (folder.name in EXPORTED_BY_DYNAMO)]:
            if model.config.model_type != "firstwords":
                return
            names, axes = ["input_ids", "attention_mask"], {0: "batch", 1: "length"}
            how = {"dynamic_shapes" if dynamo else "dynamic_axes": dict.fromkeys(names, axes)}
            # An LSTM's steps are unrolled, so its graph has the length that it was made from.
            length = None if folder.name == "lstm" else 9
            example = ids[:2, :length].clone(), mask[:2, :length].clone()
            file = folder.with_suffix(".onnx")
            torch.onnx.export(
                Logits(model).eval(), example, file, input_names=names, dynamo=dynamo, **how
            )
            inputs = dict(zip(names, (ids.numpy(), mask.numpy()), strict=True))
            (logits,) = onnxruntime.InferenceSession(file).run(None, inputs)
            plain = model(ids, mask).logits
            assert_close(torch.tensor(logits)[mask > 0], plain[mask > 0], rtol=0, atol=1e-4)


def check_card(folder, expected):
    code = (folder / "README.md").read_text().partition("```python\n")[2].partition("```")[0]
    assert "print(" in code
    exec(code.replace('"path/to/this/folder"', repr(str(folder))))


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    checks = {name[6:]: check for name, check in globals().items() if name.startswith("check_")}
    report = {"version": transformers.__version__}
    for path in sorted(Path(sys.argv[1]).glob("*/expected.pt")):
        for name, check in checks.items():
            try:
                check(path.parent, torch.load(path))
                report[f"{path.parent.name} {name}"] = "passed"
            except Exception:
                report[f"{path.parent.name} {name}"] = traceback.format_exc()
    Path(sys.argv[2]).write_text(json.dumps(report))
