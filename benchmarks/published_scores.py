"""Our scores beside published ones. Exits with 1 if any is further off than it may be."""

import csv
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from machine import print_row

import firstwords

ROBERTA, GPT2 = "FacebookAI/roberta-base", "openai-community/gpt2"
NATS = 1e-3
# Kauf and Ivanova (2023).
ROBERTA_BLIMP = {"pll": 85.4, "pll-word-l2r": 86.7}

Match = tuple[str, int, str, bool]


def within(label: str, ours: list[float], theirs: list[float]) -> Match:
    largest = float(np.abs(np.subtract(ours, theirs)).max())
    return label, len(ours), f"largest difference {largest:.0e} nats", largest < NATS


def minicons(data: Path) -> Iterator[Match]:
    reference = json.loads((data / "reference-scores.json").read_text("utf-8"))
    for method, model in reference["models"].items():
        ours = [row.logprob for row in firstwords.score(model, reference["scores"], method=method)]
        theirs = [scores[method] for scores in reference["scores"].values()]
        yield within(f"minicons, {method}", ours, theirs)


def zorro(data: Path) -> Iterator[Match]:
    files = sorted((data / "eval/reference/zorro_roberta_base").glob("*.txt"))
    rows = [line.rpartition(" ") for f in files for line in f.read_text("utf-8").splitlines()[::50]]
    scores = firstwords.score(ROBERTA, [text for text, _, _ in rows], method="holistic")
    ours, theirs = [-row.logprob for row in scores], [float(loss) for _, _, loss in rows]
    yield within(f"Zorro's RoBERTa-base, holistic, {len(files)} paradigms", ours, theirs)


def reading(data: Path) -> Iterator[Match]:
    with (data / "eval/reading/all_measures.csv").open(encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if row["word"].isalpha()]
    model = firstwords.load(GPT2)

    def tokens(word: str, context: str) -> list[firstwords.TokenScore]:
        return firstwords.score(model, word, prefix=context, by="token", start_token=False)

    scores = firstwords.score(model, rows, column="word", prefix_column="item", start_token=False)
    whole = [score for score in scores if score.tokens == 1]
    ours, theirs = [-s.logprob for s in whole], [float(s.columns["s_GPT2"]) for s in whole]
    yield within("de Varda et al.'s `s_GPT2`, words of one piece", ours, theirs)

    # The published values put a space before a word's second piece, as in "sniff ed".
    ours, theirs = [], []
    for score in (score for score in scores if score.tokens > 1):
        first, second = tokens(score.text, score.columns["item"])
        spaced = tokens(second.token, f"{score.columns['item']} {first.token[1:]}")[0]
        ours.append(first.surprisal + spaced.surprisal)
        theirs.append(float(score.columns["s_GPT2"]))
    yield within("The same, words of two pieces, with a space between those", ours, theirs)


def blimp(data: Path) -> Iterator[Match]:
    for method, published in ROBERTA_BLIMP.items():
        (result,) = firstwords.evaluate(
            ROBERTA, data / "eval/blimp", method=method, limit=20
        ).results
        low, high = result.interval
        found = f"{result.score:.1f} ({low:.1f} to {high:.1f}); published {published}"
        yield f"RoBERTa-base on BLiMP, {method}", result.items, found, low < published < high


def main() -> None:
    data, matches = Path(os.environ["FIRSTWORDS_DATA"]), []
    print_row(["Reference", "Items", "Ours", "Matches"], header=True)
    for check in (minicons, zorro, reading, blimp):
        for label, items, found, matched in check(data):
            print_row([label, f"{items:,}", found, "yes" if matched else "NO"])
            matches.append(matched)
    sys.exit(not all(matches))


if __name__ == "__main__":
    main()
