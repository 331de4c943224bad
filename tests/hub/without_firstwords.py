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


def load(auto, folder, **settings):
    needs_code = auto in json.loads((folder / "config.json").read_text()).get("auto_map", {})
    model, report = getattr(transformers, auto).from_pretrained(
        folder, trust_remote_code=needs_code, output_loading_info=True, **settings
    )
    new = ("task_head", "classifi", "score", "qa_outputs", "pooler")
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


def shipped_language_models(folder, expected):
    """Yield the models that run our code, with their inputs. The others are transformers' own."""
    if (folder / "modeling_firstwords.py").exists():
        for auto, (inputs, _) in expected["logits"].items():
            yield load(auto, folder), inputs["input_ids"], inputs["attention_mask"]


def check_embeddings(folder, expected):
    for model, ids, mask in shipped_language_models(folder, expected):
        embedded = model.get_input_embeddings().weight[ids]
        by_vectors = model(inputs_embeds=embedded, attention_mask=mask).logits
        assert_close(by_vectors, model(ids, mask).logits, rtol=0, atol=1e-5)
        assert not torch.allclose(model(inputs_embeds=embedded.flip(1)).logits, model(ids).logits)


def check_inner_states(folder, expected):
    for model, ids, mask in shipped_language_models(folder, expected):
        config, real = model.config, mask.bool()
        output = model(ids, mask, output_hidden_states=True, output_attentions=True)
        assert_close(output.logits, model(ids, mask, return_dict=False)[0], rtol=0, atol=1e-4)
        layers = config.num_hidden_layers + config.firstwords["model"].get("decoder_layers", 0)
        assert (len(output.hidden_states), len(output.attentions)) == (layers + 1, layers)
        assert {state.shape[:2] for state in output.hidden_states} == {ids.shape}
        for weights in output.attentions:
            assert weights.shape == (len(ids), config.num_attention_heads, *[ids.shape[1]] * 2)
            on_real_tokens = (weights * real[:, None, None]).sum(-1).transpose(1, 2)[real]
            assert_close(on_real_tokens, torch.ones_like(on_real_tokens))


def check_resizing(folder, expected):
    for model, ids, mask in shipped_language_models(folder, expected):
        before, size = model(ids, mask).logits, model.config.vocab_size
        model.resize_token_embeddings(size + 2, mean_resizing=False)
        model.save_pretrained(saved := folder.with_name(f"{folder.name}_resized"))
        again = load(f"AutoModelFor{type(model).__name__.partition('For')[2]}", saved)
        assert_close(again(ids, mask).logits[..., :size], before, rtol=0, atol=1e-5)
        assert again(torch.tensor([[size, size + 1]])).logits.shape == (1, 2, size + 2)


def check_cache(folder, expected):
    for model, ids, mask in shipped_language_models(folder, expected):
        if not model.can_generate():
            continue
        ids, mask = ids[:, :30].flip(1), mask[:, :30].flip(1)  # padded on the left
        for beams in (1, 3):
            how = {"attention_mask": mask, "max_new_tokens": 6, "num_beams": beams}
            plain = model.generate(ids, use_cache=False, **how)
            assert torch.equal(model.generate(ids, **how), plain)
            embedded = model.get_input_embeddings()(ids)
            assert beams > 1 or model.generate(inputs_embeds=embedded, **how).equal(plain[:, 30:])
        if model.kind in ("gpt2", "opt", "sprint"):
            _, cache = model(ids[:, :26], mask[:, :26], return_dict=False)
            rest = model(ids[:, 26:], mask, past_key_values=cache).logits
            assert_close(rest, model(ids, mask).logits[:, 26:], rtol=0, atol=1e-4)
            read = []
            model.backbone.register_forward_pre_hook(lambda _, rows: read.append(len(rows[0].ids)))  # noqa: B023
            model.generate(ids[1:2], attention_mask=mask[1:2], min_new_tokens=3, max_new_tokens=3)
            assert read == [30, 1, 1]


def check_length(folder, expected):
    """With a window, an output depends only on the latest tokens, however many came before."""
    for model, ids, _ in shipped_language_models(folder, expected):
        if not expected["has_length_limit"]:
            long = ids[1:2].repeat(1, model.config.max_position_embeddings // ids.shape[1] + 1)
            assert_close(
                model(long).logits[0, -1], model(ids[1:2]).logits[0, -1], rtol=0, atol=1e-4
            )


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
