"""Score sentences with stored exports in transformers alone, and write the answers as JSON.

The arguments are a folder of stored copies and the file to write. It runs in a process of its own,
since transformers keeps the code of an export imported under the name of the export's folder.
"""

import json
import sys
from pathlib import Path

import torch
import transformers


def load(auto_class, folder):
    """Return an export's model and tokenizer. Fail if the export lacks one of the weights."""
    has_code = any(folder.glob("*.py"))
    model, info = auto_class.from_pretrained(
        folder, trust_remote_code=has_code, output_loading_info=True
    )
    assert not info["missing_keys"], info
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=has_code)
    return model.eval(), tokenizer


def causal_logprobs(folder, sentences):
    """Return each sentence's log-probability from left to right, without an end token."""
    model, tokenizer = load(transformers.AutoModelForCausalLM, folder)
    sums = []
    for sentence in sentences:
        ids = tokenizer(sentence, return_tensors="pt").input_ids  # [1, T]
        logprobs = model(input_ids=ids).logits[0, :-1].log_softmax(-1)  # [T - 1, V]
        sums.append(logprobs.gather(1, ids[0, 1:, None]).sum().item())
    return sums


def pseudo_logprobs(folder, sentences, shift=0):
    """Return each sentence's pseudo-log-likelihood, with logits `shift` places left of the mask."""
    model, tokenizer = load(transformers.AutoModelForMaskedLM, folder)
    sums = []
    for sentence in sentences:
        ids, total = tokenizer(sentence, return_tensors="pt").input_ids, 0.0  # [1, T]
        for position, token in enumerate(ids[0].tolist()):
            if token not in tokenizer.all_special_ids:
                masked = ids.clone()
                masked[0, position] = tokenizer.mask_token_id
                logits = model(input_ids=masked).logits[0, position - shift]  # [V]
                total += logits.log_softmax(-1)[token].item()
        sums.append(total)
    return sums


def predictions(folder, sentences):
    """Return each sentence's likeliest label, with its probability."""
    model, tokenizer = load(transformers.AutoModelForSequenceClassification, folder)
    batch = tokenizer(sentences, padding=True, return_tensors="pt")
    best = model(**batch).logits.softmax(-1).max(-1)
    return [
        {"label": model.config.id2label[index], "probability": probability}
        for index, probability in zip(best.indices.tolist(), best.values.tolist(), strict=True)
    ]


if __name__ == "__main__":
    sys.modules["firstwords"] = None  # Any import of it now fails.
    torch.set_grad_enabled(False)
    stored, out = map(Path, sys.argv[1:])
    sentences = json.loads((stored / "answers.json").read_text("utf-8"))["sentences"]
    found = {
        "version": transformers.__version__,
        "laptop": causal_logprobs(stored / "laptop/model", sentences),
        "laptop-encoder": pseudo_logprobs(stored / "laptop-encoder/model", sentences),
        "gpt-bert": pseudo_logprobs(stored / "gpt-bert/model", sentences, shift=1),
        "babyberta": pseudo_logprobs(stored / "babyberta/model", sentences),
        "classifier": predictions(stored / "classifier/model", sentences),
    }
    out.write_text(json.dumps(found), "utf-8")
