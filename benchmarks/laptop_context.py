"""What earlier text is worth to a run on the sample, and whether a long input does harm.

The argument is the run. The same held-out tokens are scored at the end of ever longer inputs.
"""

import sys

import numpy as np
from machine import corpus_paths, print_row

import firstwords
from firstwords.evaluation.scoring.batched import BatchedScorer
from firstwords.evaluation.scoring.methods import LogprobRequest
from firstwords.text.corpus.build import build_corpus
from firstwords.text.corpus.settings import CorpusSettings
from firstwords.text.corpus.sources import find_sources

SCORED, LENGTHS = 32, (32, 64, 128, 512)


def main(run: str) -> None:
    model = firstwords.load(run)
    corpus = build_corpus(find_sources(corpus_paths("sample")), CorpusSettings(bare_speech=True))
    (text,) = model.tokenizer.encode([" ".join(corpus.held_out_sentences())])
    ids, scorer, losses = text.ids, BatchedScorer(model, causal=True), {}
    ends = range(max(LENGTHS), len(ids), max(LENGTHS))
    for length in LENGTHS:
        inputs = [(model.vocabulary.start, *ids[end - length : end]) for end in ends]
        last = range(length - SCORED + 1, length + 1)
        requests = [LogprobRequest(t, each[t], each, t - 1) for each in inputs for t in last]
        losses[length] = -scorer.logprobs(requests).reshape(len(ends), SCORED).mean(1)
    print_row(
        ["Tokens in the input", "Nats a token", "Minus that at 128 (standard error)"], header=True
    )
    for length, loss in losses.items():
        gap = loss - losses[128]
        error = gap.std(ddof=1) / np.sqrt(len(gap))
        print_row([length, f"{loss.mean():.3f}", f"{gap.mean():+.3f} ({error:.3f})"])
    print(f"\n{len(ends)} stretches of {SCORED} tokens")


if __name__ == "__main__":
    main(sys.argv[1])
