"""mBERT and XLM-R on our own layers: their logits, and the speed and memory of tagging isiXhosa.

Both sides of the speed take the same batches, with dropout, clipping and fused AdamW, in fp32.
"""

import resource
import subprocess
import sys
import tempfile

import numpy as np
import torch
import transformers
from finetuning_speed import Step, ours, seconds_by_turn
from machine import corpora, hardware, print_row
from torch.nn.utils.rnn import pad_sequence

import firstwords
from firstwords.finetuning.data import task_setups
from firstwords.finetuning.features import Features
from firstwords.finetuning.run import PretrainedModel
from firstwords.models.examples import Examples
from firstwords.models.rows import pack

MBERT, XLM_R = "google-bert/bert-base-multilingual-cased", "FacebookAI/xlm-roberta-base"
TEXT = "Amapolisa abongoza lowo unokuthi abe nolwazi. 他在北京读书。"
TAGS = corpora().with_name("eval") / "masakhaner/xho/train.txt"


@torch.no_grad()
def largest_difference(name: str, dtype: torch.dtype) -> float:
    model, ids = firstwords.load(name), transformers.AutoTokenizer.from_pretrained(name)(TEXT)
    examples = Examples.unscored(np.array([len(ids.input_ids)]), np.array(ids.input_ids))
    model.backbone.to(dtype)
    own = model.backbone.logits(model.backbone(pack(examples, torch.device("cpu"))))
    theirs = transformers.AutoModelForMaskedLM.from_pretrained(name).to(dtype)
    return float((own - theirs(torch.tensor([ids.input_ids])).logits[0]).abs().max())


def peak_of_the_command() -> float:
    """Return the peak MB of a short run, which loads, trains, saves, exports and tests."""
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "firstwords", "finetune", XLM_R, "--task", "tag"]
        command += ["--train", str(TAGS), "--out", out]
        changes = ("train.steps=8", "train.checkpoint_steps=4", "held_out=0.01")
        subprocess.run([*command, *(f"--set={each}" for each in changes)], check=True)
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6


def padded_step(labels: int) -> Step:
    model = transformers.AutoModelForTokenClassification.from_pretrained(XLM_R, num_labels=labels)
    optimizer, pad = torch.optim.AdamW(model.parameters(), 4e-5, fused=True), 1
    model.train()

    def step(batch: Features) -> None:
        ids = pad_sequence([torch.from_numpy(w.ids).long() for w in batch.windows], True, pad)
        gold = torch.full_like(ids, -100)
        for row, window, feature in zip(gold, batch.windows, batch.members, strict=True):
            row[torch.from_numpy(window.output_positions)] = torch.tensor(feature.gold)
        model(ids, attention_mask=(ids != pad).long(), labels=gold).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()

    return step


def main() -> None:
    transformers.logging.set_verbosity_error()
    print(hardware(), end="\n\n")
    peak = peak_of_the_command()  # first, as a child's peak includes its parent's at the start
    (setup,) = task_setups("tag", train=TAGS)
    model, sampler, step = ours(PretrainedModel.find(XLM_R, False), setup, {})
    own, theirs = seconds_by_turn([step, padded_step(len(model.task.labels))], sampler, 1)
    ratios, sentences = theirs / own, len(own) * len(sampler.batch(0))
    print_row(["Sentences a second", "transformers", "Ratio", "Peak MB"], header=True)
    speeds = (f"{sentences / seconds.sum():.1f}" for seconds in (own, theirs))
    ratio = f"{theirs.sum() / own.sum():.2f}x ({ratios.min():.1f}-{ratios.max():.1f})"
    print_row([*speeds, ratio, f"{peak:,.0f}"])
    print_row(["Model", "Largest difference in the logits", "In fp64"], header=True)
    for name in (MBERT, XLM_R):
        print_row(
            [
                name,
                *(
                    f"{largest_difference(name, each):.0e}"
                    for each in (torch.float32, torch.float64)
                ),
            ]
        )


if __name__ == "__main__":
    main()
