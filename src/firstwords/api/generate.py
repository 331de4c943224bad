"""`firstwords.generate`: text that a causal model writes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from firstwords.core.console import progress
from firstwords.core.errors import InputError
from firstwords.core.settings import Count, NonNegative, PositiveCount, validate
from firstwords.evaluation.generation import Sample, Sampler
from firstwords.evaluation.run import Model, open_model
from firstwords.evaluation.scoring.stimulus import continuation
from firstwords.evaluation.scoring.stimulus_files import StimulusRow, Texts, read_stimuli
from firstwords.results.result_table import ResultTable
from firstwords.results.scores import merge_columns

from .spec import Spec

# Each token is drawn after reading all the text before it again.
MAX_WORDS, MAX_SAMPLES = 500, 100_000


def generate(
    model: Model,
    prompts: Texts | None = "",
    *,
    max_words: int = 20,
    temperature: float = 1.0,
    seed: int = 0,
    samples: int = 1,
    column: str | None = None,
    device: str | None = None,
    encoding: str = "utf-8",
    trust_remote_code: bool = False,
) -> ResultTable[dict[str, Any]]:
    """Continue each prompt with words that are drawn from a causal model.

    Args:
        model: A run, a Hugging Face folder, a Hub id, or a model from `load`.
        prompts: The beginnings, given as the texts of `score` are. Default: an empty one.
        max_words: The most words to add, up to 500. A model may end its text sooner.
        temperature: The number by which the logits are divided. 0 takes the most probable token.
        seed: The seed of the draws.
        samples: The number of continuations of each prompt.
        column: The table's column of prompts. Default: `text` or `sentence`.
        device: `cpu`, `cuda` or `mps`. Default: `cuda` if present, or else `cpu`.
        encoding: The encoding of the file.
        trust_remote_code: Allow Python code that came with the model to run.

    Returns:
        A list of rows, with `item`, `sample`, `prompt`, `continuation` and the whole `text`.

    Examples:
        >>> (row,) = firstwords.generate("runs/a", "the dog", max_words=3)
        >>> row["text"].startswith("the dog"), len(row["continuation"].split())
        (True, 3)
    """
    spec = GenerateSpec(
        model=model,
        items=read_stimuli(prompts, column, None, encoding),
        max_words=validate(Annotated[PositiveCount, Field(le=MAX_WORDS)], max_words, "--max-words"),
        temperature=validate(NonNegative, temperature, "--temperature"),
        seed=validate(Count, seed, "--seed"),
        samples=validate(Annotated[PositiveCount, Field(le=MAX_SAMPLES)], samples, "--samples"),
        device=device,
        trust_remote_code=trust_remote_code,
    )
    return spec.check_and_run()


@dataclass(frozen=True, kw_only=True)
class GenerateSpec(Spec[ResultTable[dict[str, Any]]]):
    """A call of `generate`."""

    model: Model
    items: Sequence[StimulusRow]
    max_words: int
    temperature: float
    seed: int
    samples: int
    device: str | None
    trust_remote_code: bool

    def check(self) -> None:
        if self.samples > 1 and not self.temperature:
            raise InputError("At --temperature 0 all samples are the same. Leave out --samples.")

    def run(self) -> ResultTable[dict[str, Any]]:
        model = open_model(self.model, self.device, self.trust_remote_code)
        if "causal" not in model.methods:
            raise InputError(
                "This model was not trained from left to right, so it cannot generate."
            )
        prompts = [continuation(s.text, s.prefix, s.place).joined()[0] for s, _ in self.items]
        encodings = model.tokenizer.encode(prompts)
        keys = [(item, n) for item in range(len(prompts)) for n in range(self.samples)]
        samples = (
            Sample(encodings[k[0]].ids, np.random.default_rng([self.seed, *k])) for k in keys
        )
        done = Sampler(model, self.max_words, self.temperature).complete(samples)
        rows = ResultTable[dict[str, Any]]()
        with progress("Generating", len(keys)) as advance:
            for (item, n), sample in zip(keys, done, strict=True):
                row = {"item": item + 1, "sample": n + 1, "prompt": prompts[item]}
                row |= {
                    "continuation": sample.text.strip(),
                    "text": (prompts[item] + sample.text).strip(),
                }
                rows.append(merge_columns(row, self.items[item][1]))
                advance(len(rows), "")
        return rows
