"""Has the authors' code write checkpoints, opens them here, and compares the logits.

The argument is a folder with checkouts of ltgoslo's `ltg-bert`, `elc-bert` and `gpt-bert`.
"""

import json
import runpy
import shutil
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from machine import print_row

import firstwords
from firstwords.models.examples import Examples
from firstwords.models.rows import pack

CODE = {
    "LTG-BERT, for BabyLM": "ltg-bert/babylm/train/model.py",
    "LTG-BERT, for the BNC": "ltg-bert/training/model.py",
    **{
        f"ELC-BERT, {variant}": f"elc-bert/models/model_elc_bert_{variant}.py"
        for variant in ("base", "zero", "normalized", "weighted_output")
    },
    "GPT-BERT": "gpt-bert/pretraining/model_extra.py",
}
LENGTH = 512


@torch.no_grad()
def largest_difference(root: Path, code: Path, folder: Path) -> str:
    config = json.loads((root / "elc-bert/configs/small.json").read_text())
    model = runpy.run_path(str(code))["Bert"](SimpleNamespace(**config)).eval()
    for weight in model.parameters():  # fresh zeros and ones would hide mistakes
        weight.add_(torch.randn_like(weight), alpha=0.02)
    torch.save(model.state_dict(), folder / "pytorch_model.bin")
    (folder / "config.json").write_text(json.dumps(config))
    shutil.copy(code, folder / "modeling.py")
    shutil.copy(root / "ltg-bert/babylm/tokenizer_10M.json", folder / "tokenizer.json")
    try:
        backbone = firstwords.load(folder).backbone
    except firstwords.InputError:
        return "refused"
    ids = torch.randint(config["vocab_size"], (LENGTH, 1))
    mask = torch.zeros(1, *([LENGTH] if "gpt-bert" in str(code) else []), LENGTH, dtype=torch.bool)
    theirs = model.classifier.nonlinearity(_last(model.get_contextualized(ids, mask)))[:, 0]
    rows = pack(Examples.unscored(np.array([LENGTH]), ids[:, 0].numpy()), torch.device("cpu"))
    return f"{(backbone.logits(backbone(rows)) - theirs).abs().max():.0e}"


def _last(states: torch.Tensor | list[torch.Tensor]) -> torch.Tensor:
    return states[-1] if isinstance(states, list) else states


if __name__ == "__main__":
    torch.manual_seed(0)
    print_row(["Written by", "Largest difference in the logits"], header=True)
    for name, file in CODE.items():
        with tempfile.TemporaryDirectory() as scratch:
            root = Path(sys.argv[1])
            print_row([name, largest_difference(root, root / file, Path(scratch))])
