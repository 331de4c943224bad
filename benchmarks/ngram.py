"""The 5-gram model of the sample: its time, its memory, and its agreement with KenLM.

    python benchmarks/ngram.py [BIN]

BIN is a folder with KenLM's programs `lmplz` and `query`. They get our token ids as their words.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from itertools import compress
from pathlib import Path

import numpy as np
from machine import corpus_paths, hardware, print_row

import firstwords
from firstwords.core.runs import Run
from firstwords.pretraining.data import read_tokens
from firstwords.pretraining.recipe import read_recipe, resolve
from firstwords.text.batches.inputs import cut_inputs
from firstwords.text.corpus.sources import find_sources

SENTENCES = 2000


def build(run: Path) -> None:
    """Time the whole command, from raw text with an empty cache."""
    command = [sys.executable, "-m", "firstwords", "train", *corpus_paths("sample")]
    started = time.perf_counter()
    subprocess.run([*command, "--recipe", "ngram", "--out", run], check=True, stdout=sys.stderr)
    seconds, peak = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
    counting = Run(run).record()["totals"]["train_seconds"]
    stored = (run / "model/model.safetensors").stat().st_size
    print_row(["Seconds", "Of those, counting", "Peak MB", "Export, MB"], header=True)
    print_row([f"{n:,.0f}" for n in (seconds, counting, peak.ru_maxrss * 1024 / 1e6, stored / 1e6)])


def compare(run: Path, programs: Path) -> None:
    recipe, model = resolve(read_recipe("ngram")), firstwords.load(run)
    store = read_tokens(find_sources(corpus_paths("sample")), recipe)
    # KenLM ends every line, and we do not end the first part of a sentence that was cut in two.
    inputs, arpa = cut_inputs(store, recipe.data, recipe.max_length), run / "kenlm.arpa"
    spans = zip(inputs.starts.tolist(), inputs.text_lengths.tolist(), strict=True)
    text = "".join(" ".join(map(str, store.ids[a : a + n].tolist())) + "\n" for a, n in spans)
    flags = ["-o", "5", "-S", "4G", "--vocab_pad", str(model.vocabulary.size - 1), "--arpa", arpa]
    subprocess.run([programs / "lmplz", *flags], input=text, text=True, check=True)

    held_out = list(compress(store.corpus.sentences(), store.corpus.held_out))
    sentences = [each for each in held_out[:: len(held_out) // SENTENCES] if len(each) < 1000]
    lines = "".join(" ".join(map(str, e.ids)) + "\n" for e in model.tokenizer.encode(sentences))
    answer = subprocess.run(
        [programs / "query", "-v", "word", arpa],
        input=lines,
        text=True,
        check=True,
        capture_output=True,
    )
    cells = (cell.split() for cell in answer.stdout.split("\t"))
    theirs = [-float(cell[-1]) * np.log(10) for cell in cells if cell and "</s>" not in cell[0]]
    ours = [row.surprisal for row in firstwords.score(model, sentences, by="token")]
    gaps = abs(np.subtract(ours, theirs))
    print_row(
        ["Held-out tokens", "Our mean surprisal", "KenLM's", "Median difference", "Largest"],
        header=True,
    )
    means = (f"{np.mean(each):.5f}" for each in (ours, theirs))
    print_row([f"{len(gaps):,}", *means, f"{np.median(gaps):.1e}", f"{gaps.max():.1e}"])


if __name__ == "__main__":
    print(hardware(), end="\n\n")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["FIRSTWORDS_CACHE"] = str(Path(scratch, "cache"))
        build(Path(scratch, "run"))
        if sys.argv[1:]:
            compare(Path(scratch, "run"), Path(sys.argv[1]))
