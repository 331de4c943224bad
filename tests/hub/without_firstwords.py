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
