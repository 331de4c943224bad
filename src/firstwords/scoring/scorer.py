"""Scores texts a bounded number at a time, so that memory is flat in their number."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ..corpus.sentences import normalize
from ..errors import FirstwordsError, InputError, suggestion
from ..models.examples import Examples
from ..models.language_model import LanguageModel
from .methods import METHODS

TEXTS_AT_ONCE = 2048
TOKENS_AT_ONCE = {"cpu": 2048, "mps": 8192, "cuda": 32768}
LOGITS_AT_ONCE = 2**22


@dataclass(frozen=True)
class ScoredText:
    """`encoding` is of `text`, the normalised input. Log-probabilities are in nats."""

    text: str
    encoding: Any
    token_logprobs: NDArray[np.float64]
    logprob: float


class Scorer:
    def __init__(self, model: LanguageModel, method: str | None = None) -> None:
        self.model = model
        self.method_name = check_method(method, model.methods)
        self.method = METHODS[self.method_name]

    def score(self, texts: Sequence[str]) -> Iterator[ScoredText]:
        """In the order given. The texts have passed `check_lengths`."""
        self.model.backbone.eval()
        for start in range(0, len(texts), TEXTS_AT_ONCE):
            chunk = [normalize(text) for text in texts[start : start + TEXTS_AT_ONCE]]
            encodings = self.model.tokenizer.encode(chunk)
            logprobs = self._distinct({tuple(encoding.ids) for encoding in encodings})
            for text, encoding in zip(chunk, encodings, strict=True):
                values = logprobs[tuple(encoding.ids)]
                total = values.sum() if self.method.by_token else values.mean()
                yield ScoredText(text, encoding, values, float(total))

    def check_lengths(self, texts: Sequence[str], places: Sequence[str]) -> None:
        """Refuse what the model cannot read whole. `places` say where each text came from."""
        tokenizer = self.model.tokenizer
        room = self.model.architecture.max_length - sum(map(len, tokenizer.frame))
        for start in range(0, len(texts), TEXTS_AT_ONCE):
            encodings = tokenizer.encode(
                [normalize(t) for t in texts[start : start + TEXTS_AT_ONCE]]
            )
            for index, encoding in enumerate(encodings, start):
                if not len(encoding):
                    raise InputError(f"{places[index]}: there is no text to score. Remove it.")
                if len(encoding) > room:
                    raise InputError(
                        f"{places[index]}: the text has {len(encoding):,} tokens, and the model "
                        f"reads at most {room:,}. Split it, or use a larger model.max_length."
                    )

    def _distinct(self, texts: set[tuple[int, ...]]) -> dict[tuple[int, ...], NDArray[np.float64]]:
        """Texts of equal length go together, so there is no padding at all."""
        before, after = self.model.tokenizer.frame
        by_length = defaultdict(list)
        for ids in sorted(texts):
            by_length[len(ids)].append(ids)
        logprobs: dict[tuple[int, ...], NDArray[np.float64]] = {}
        for length, alike in by_length.items():
            at_once = max(2**19 // length**2, 1)
            for start in range(0, len(alike), at_once):
                group = alike[start : start + at_once]
                framed = np.array([[*before, *ids, *after] for ids in group])
                values = self._answer(self.method.ask(framed, self.model.tokenizer))
                logprobs.update(zip(group, values.reshape(len(group), -1), strict=True))
        return logprobs

    @torch.inference_mode()
    def _answer(self, examples: Examples) -> NDArray[np.float64]:
        backbone = self.model.backbone
        rows = max(LOGITS_AT_ONCE // self.model.vocabulary.size, 1)
        answers = []
        # Sequences of one length keep their order when they are split.
        for part in examples.split(TOKENS_AT_ONCE[backbone.device.type]):
            targets = torch.from_numpy(part.targets[part.weights > 0]).to(backbone.device)
            states = backbone.at_targets(part)
            for hidden, true in zip(states.split(rows), targets.split(rows), strict=True):
                logprobs = backbone.logits(hidden).log_softmax(-1)
                answers.append(logprobs.gather(1, true[:, None])[:, 0])
        values = torch.cat(answers).cpu().double().numpy()
        if not np.isfinite(values).all():
            raise FirstwordsError(
                "The model gives NaN or infinite scores, so its weights are broken. "
                "Train it again with a lower train.lr."
            )
        return values


def check_method(method: str | None, supported: Sequence[str]) -> str:
    """The method to use: the one asked for, or the model's default."""
    name = (method or supported[0]).lower()
    if name not in METHODS:
        raise InputError(f"--method is {method}. {suggestion(name, supported)}")
    if name not in supported:
        raise InputError(
            f"This model was not trained for {name} scoring. Use {' or '.join(supported)}."
        )
    return name
