"""Sampling continuations from a causal model, many at a time."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice

import numpy as np
import torch
from torch import Tensor

from firstwords.core.errors import FirstwordsError
from firstwords.models.examples import Examples, bucket_by_length
from firstwords.models.language_model import LanguageModel
from firstwords.training.device import CHUNK_SIZES

SAMPLES_AT_ONCE = 64
# A script without spaces, or a broken model, never ends a word.
MAX_TOKENS_PER_WORD = 8


@dataclass
class Sample:
    """A prompt's token ids, the generator of its draws, and its continuation so far."""

    prompt: list[int]
    rng: np.random.Generator
    ids: list[int] = field(default_factory=list)
    text: str = ""


@dataclass(frozen=True)
class Sampler:
    """Continues prompts until the model ends them, or until they have `max_words` more words.

    At a `temperature` of 0 it takes the most probable token.
    """

    model: LanguageModel
    max_words: int
    temperature: float

    def complete(self, samples: Iterator[Sample]) -> Iterator[Sample]:
        """Yield the samples in order. Each has its own generator, so no other affects it."""
        while batch := list(islice(samples, SAMPLES_AT_ONCE)):
            going = batch
            while going:
                going = [
                    s for s, id_ in zip(going, self._draw(going), strict=True) if self._add(s, id_)
                ]
            yield from batch

    def _add(self, sample: Sample, id_: int) -> bool:
        """Add a token, and return whether the sample goes on."""
        if id_ == self.model.tokenizer.id_of("eos_token"):
            return False
        sample.ids.append(id_)
        # A decoder may drop the space before a text, so the prompt's end is decoded along with it.
        decode, context = self.model.tokenizer.backend.decode, sample.prompt[-4:]
        text = decode(context + sample.ids)[len(decode(context)) :]
        words = list(re.finditer(r"\S+", text))
        if len(words) > self.max_words:
            sample.text = text[: words[self.max_words - 1].end()]
            return False
        sample.text = text
        return len(sample.ids) < MAX_TOKENS_PER_WORD * self.max_words

    @torch.inference_mode()
    def _draw(self, samples: Sequence[Sample]) -> list[int]:
        tokenizer, logits = self.model.tokenizer, self._next_logits(samples).double()
        if logits.isnan().any():
            raise FirstwordsError("The model gives NaN, so its weights are broken. Train it again.")
        logits = logits[:, : tokenizer.size]
        logits[
            :, [n for n in tokenizer.special_ids if n != tokenizer.id_of("eos_token")]
        ] = -torch.inf
        if not self.temperature:
            return logits.argmax(-1).tolist()
        scaled = (logits - logits.amax(-1, keepdim=True)) / self.temperature
        cumulative = scaled.exp().cumsum(-1)  # [samples, V]
        draws = torch.tensor([[sample.rng.random()] for sample in samples], dtype=torch.float64)
        return (cumulative <= draws * cumulative[:, -1:]).sum(-1).tolist()

    def _next_logits(self, samples: Sequence[Sample]) -> Tensor:
        """Return the [samples, V] logits of the next token, on the CPU."""
        backbone, tokenizer = self.model.backbone.eval(), self.model.tokenizer
        start = tokenizer.frame[0] or [tokenizer.require("bos_token")]
        room = self.model.architecture.context_length - len(start)
        inputs = [start + (sample.prompt + sample.ids)[-room:] for sample in samples]
        lengths = np.array(list(map(len, inputs)))
        logits = torch.empty(len(inputs), self.model.vocabulary.size)
        for batch in bucket_by_length(lengths, CHUNK_SIZES[backbone.device.type].inference_tokens):
            ids = np.fromiter(chain.from_iterable(inputs[n] for n in batch), np.int64)
            examples = Examples.unscored(lengths[batch], ids)
            examples.causal[:], examples.weights[lengths[batch].cumsum() - 1] = True, 1
            logits[batch] = backbone.logits(backbone.at_targets(examples)).float().cpu()
        return logits
