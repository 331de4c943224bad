"""GPT-2 on SyntaxGym's suites and on the SAP benchmark, beside their authors' published results."""

import csv
from collections import Counter
from pathlib import Path

import numpy as np
from machine import corpora, print_row

import firstwords
from firstwords.models.language_model import LanguageModel

MODEL = "openai-community/gpt2"


def read(file: Path) -> list[dict[str, str]]:
    with file.open(newline="", encoding="utf-8") as lines:
        return list(csv.DictReader(lines))


def syntaxgym(model: LanguageModel, folder: Path) -> None:
    published = {
        (r["suite"], int(r["item"])): r["correct"] == "True"
        for r in read(folder / "gpt2_published.csv")
    }
    (result,) = firstwords.evaluate(model, folder).results
    counts, differing = Counter[str](), []
    for row in result.rows:
        if published[row["subset"], counts[row["subset"]]] != row["correct"]:
            differing.append(f"{row['subset']} {row['item']}")
        counts[row["subset"]] += 1
    share = 1 - len(differing) / len(published)
    print_row(
        [
            "SyntaxGym: right or wrong",
            len(published),
            " ".join([f"{share:.1%} agree", *differing]),
        ]
    )


def sap(model: LanguageModel, folder: Path, how: str) -> None:
    stimuli, published = (
        folder / "items_ClassicGP.pivot.csv",
        read(folder / "items_ClassicGP.gpt2.csv"),
    )
    words = firstwords.score(model, stimuli, by="word")
    assert [word.word for word in words] == [row["word"] for row in published]
    theirs = np.array([float(row["sum_surprisal"]) for row in published])
    gaps = abs(np.array([word.surprisal for word in words]) - theirs)
    print_row([f"SAP, {how}: surprisals", len(gaps), f"Largest difference {gaps.max():.1e} nats"])
    kinds = ("MVRR", "NPS", "NPZ")
    contrasts = {kind: f"(critical;%{kind}_AMB%) - (critical;%{kind}_UAMB%)" for kind in kinds}
    results = firstwords.evaluate(model, stimuli, contrast=contrasts).results
    is_critical = np.array([row["word_pos"] == row["disambPosition_0idx"] for row in published])
    conditions = np.array([row["condition"] for row in published])
    for kind, result in zip(kinds, results, strict=True):
        hard, easy = (theirs[is_critical & (conditions == f"{kind}_{c}")] for c in ("AMB", "UAMB"))
        both = f"{result.score:.4f} nats, against {hard.mean() - easy.mean():.4f}"
        print_row([f"SAP, {how}: the {kind} garden path", result.items, both])


def main() -> None:
    model, data = firstwords.load(MODEL), corpora().with_name("eval")
    print_row(["Published", "Items", "Ours"], header=True)
    syntaxgym(model, data / "syntaxgym")
    sap(model, data / "sap", "by default")
    # Its authors put a space before each sentence's first word.
    model.tokenizer.backend.pre_tokenizer.add_prefix_space = True
    sap(model, data / "sap", "after a space")


if __name__ == "__main__":
    main()
