"""Scoring speed on BLiMP beside minicons, with the same weights and equal scores.

It needs `make .venv/minicons/installed`, since minicons works only with transformers 4.
"""

import multiprocessing
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from machine import corpus_paths, hardware, peak_megabytes, print_row

import firstwords

VENV = Path(__file__).parents[1] / ".venv"
# Sentences at a time, near minicons' fastest.
MINICONS_BATCH = {"pll": 4, "causal": 32}
SMALL = {"model.layers": 8, "model.width": 256, "model.heads": 8, "model.feed_forward": 1024}
_worker: dict[str, Callable[[list[str]], list[float]]] = {}


class Workload(NamedTuple):
    label: str
    model: str
    method: str
    turns: list[list[str]]


def start_ours(work: Workload) -> None:
    model = firstwords.load(work.model)
    _worker["score"] = lambda texts: [row.logprob for row in firstwords.score(model, texts)]


def start_minicons(work: Workload) -> None:
    sys.path[:0] = [str(VENV / "minicons"), str(VENV / "transformers4")]
    from minicons import scorer

    size, causal = MINICONS_BATCH[work.method], work.method == "causal"
    model = (scorer.IncrementalLMScorer if causal else scorer.MaskedLMScorer)(work.model, "cpu")
    options = {"bos_token": not model.tokenizer("").input_ids} if causal else {}
    _worker["score"] = lambda texts: [
        total
        for first in range(0, len(texts), size)
        for total in model.sequence_score(
            texts[first : first + size], reduction=lambda x: x.sum(0).item(), **options
        )
    ]


def turn(texts: list[str], onednn: bool) -> tuple[float, list[float]]:
    from firstwords.models.linear import use_onednn

    # Idle threads of the last contender spin for a while before they sleep.
    time.sleep(0.25)
    with use_onednn(onednn):
        started = time.perf_counter()
        scores = _worker["score"](texts)
        return time.perf_counter() - started, scores


def process(*initializer: object) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), *initializer)


def compare(work: Workload, baselines: list[bool]) -> None:
    with process(start_ours, (work,)) as ours, process(start_minicons, (work,)) as theirs:
        contenders = [(ours, False), *((theirs, onednn) for onednn in baselines)]
        for worker, onednn in contenders:
            worker.submit(turn, work.turns[0][:4], onednn).result()
        done = [[w.submit(turn, t, o).result() for w, o in contenders] for t in work.turns]
    own, *others = np.array([[seconds for seconds, _ in each] for each in done]).T
    difference = max(np.abs(np.subtract(each[0][1], each[1][1])).max() for each in done)
    ratios = (
        f"{s.sum():.1f}: {s.sum() / own.sum():.2f}x ({min(s / own):.1f}-{max(s / own):.1f})"
        for s in others
    )
    count = sum(map(len, work.turns))
    print_row([work.label, f"{count:,}", f"{own.sum():.1f}", *ratios, f"{difference:.0e}"])


def peak_of_evaluation(model: str, limit: int | None) -> str:
    results = firstwords.evaluate(model, ["blimp", "zorro"], limit=limit).results
    return f"{peak_megabytes():,.0f} MB for {sum(result.items for result in results):,} pairs"


def works(masked: str, causal: str) -> list[Workload]:
    from firstwords.evaluation.suites.suite import SuiteOptions
    from firstwords.evaluation.suites.suite_files import read_suite

    by_name: dict[str, list[str]] = {}
    for choice in read_suite("blimp", SuiteOptions()).choices:
        by_name.setdefault(choice.subset, []).extend(each.text for each in choice.candidates)
    whole = list(by_name.values())

    def first_pairs(count: int) -> list[list[str]]:
        return [[t for texts in whole[n::5] for t in texts[: 2 * count]] for n in range(5)]

    return [
        Workload("PLL, BabyBERTa", masked, "pll", first_pairs(10)),
        Workload("Causal, of that size, whole paradigms", causal, "causal", whole[::8]),
        Workload("PLL, RoBERTa-base", "FacebookAI/roberta-base", "pll", first_pairs(1)),
        Workload(
            "Causal, GPT-2, whole paradigms", "openai-community/gpt2", "causal", whole[16::40]
        ),
        Workload("PLL, BERT (general path)", "google-bert/bert-base-cased", "pll", first_pairs(1)),
    ]


def untrained(folder: Path, recipe: str, size: str | None) -> str:
    run = firstwords.train(
        corpus_paths("mix"), folder, recipe=recipe, size=size, set=SMALL, steps=0
    )
    return str(run.run / "model")


def main() -> None:
    from firstwords.models.linear import onednn_is_better

    print(hardware(), end="\n\n")
    baselines = {"minicons": False, **({"minicons, oneDNN": True} if onednn_is_better() else {})}
    print_row(["Work", "Sentences", "firstwords", *baselines, "Largest difference"], header=True)
    with tempfile.TemporaryDirectory() as folder:
        masked = untrained(Path(folder, "masked"), "babyberta", None)
        causal = untrained(Path(folder, "causal"), "gpt2", "laptop")
        for work in works(masked, causal):
            compare(work, list(baselines.values()))
        for limit in (6, None):
            with process() as worker:
                print(f"\nPeak memory: {worker.submit(peak_of_evaluation, causal, limit).result()}")


if __name__ == "__main__":
    main()
