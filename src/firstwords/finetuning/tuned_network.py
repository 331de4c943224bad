"""One of our backbones under a tuned head, and what that head must know of its tokenizer."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import regex
import torch
from torch import Tensor, nn

from firstwords.hub.export import TaskParts, export
from firstwords.hub.load import read_weights
from firstwords.models.examples import Examples
from firstwords.models.language_model import LanguageModel
from firstwords.models.rows import pack
from firstwords.models.tuned_heads import IGNORE_INDEX, TUNED_HEADS, ClassHead, TagHead
from firstwords.models.word_encoder import Encoded, HeadShape
from firstwords.models.words import FeatureTable, TokenKind, Words
from firstwords.text.scripts import is_unspaced
from firstwords.text.tokenizer.tokenizer import Tokenizer

from .features import EncodedInput, Features
from .networks import PackedNetwork, label_entries, output_indices
from .readers.tag_schemes import neighbouring_tags
from .tasks.tag import Tag
from .tasks.task import Decoder, Task

WEIGHT_PREFIX = "tuned_head."
# A larger training set's features are chosen from an even sample, which bounds the memory.
MAX_WINDOWS_FOR_FEATURES = 50_000
_IN_WORD = regex.compile(r"[\p{L}\p{M}\p{N}\u200c\u200d\ufffd]")


class TunedNetwork(PackedNetwork):
    """The head finds words and their spelling from the token ids, just as it will in an export.

    Without a `shape` the head is new, and takes its features from the training items.
    """

    def __init__(self, model: LanguageModel, task: Task[Any], shape: HeadShape | None) -> None:
        super().__init__(model, None, 0)
        self.head_type, self.word_dropout = task.head_type, task.word_dropout
        self._is_new, self.has_code = shape is None, True
        shape = replace(shape or task.head_shape(), dropout=task.head_dropout)
        self.tuned_head = TUNED_HEADS[self.head_type](shape, self.width, model.vocabulary.size)
        self.width = shape.width
        if self._is_new:
            self.tuned_head.encoder.find_words.describe(*describe_tokens(self.tokenizer))
        if isinstance(task, Tag) and task.has_spans:
            later, space = map(torch.tensor, neighbouring_tags(task.labels))
            self.tuned_head.later_tags, self.tuned_head.space_tags = later, space
        for table in self.tuned_head.modules():
            if isinstance(table, FeatureTable):
                table.has_sparse_gradients = True

    def load_head(self, folder: Path) -> None:
        stored = read_weights(folder)
        names = self.tuned_head.state_dict()
        self.tuned_head.load_state_dict({name: stored[WEIGHT_PREFIX + name] for name in names})

    def fast_parameters(self) -> list[nn.Parameter]:
        return list(self.tuned_head.parameters())

    def expect(self, features: Features) -> None:
        if self._is_new:
            windows = features.windows
            windows = windows[:: math.ceil(len(windows) / MAX_WINDOWS_FOR_FEATURES)]
            self.tuned_head.learn_features([self._words(part)[1] for part in self.chunks(windows)])

    def forward_chunk(self, windows: Sequence[EncodedInput]) -> Tensor:
        outputs = self.tuned_head(self._encode(windows))
        if isinstance(self.tuned_head, ClassHead):
            return outputs
        outputs = outputs[output_indices(windows)]
        return outputs if self.head_type else outputs[:, None]

    def summed_loss(self, features: Features, decoder: Decoder) -> Tensor:
        head = self.tuned_head
        if not isinstance(head, TagHead | ClassHead):
            return super().summed_loss(features, decoder)
        gold, losses = np.hstack([feature.gold for feature in features.members]), []
        for windows in self.chunks(features.windows):
            indices = output_indices(windows)
            labels, gold = gold[: len(indices)], gold[len(indices) :]
            if isinstance(head, TagHead):  # which takes a label for each token
                by_token = np.full(sum(len(window.ids) for window in windows), IGNORE_INDEX)
                by_token[indices] = labels
                labels = by_token
            encoded = self._encode(windows)
            losses.append(head.summed_loss(encoded, torch.from_numpy(labels).to(self.device)))
        return torch.stack(losses).sum()

    def _words(self, windows: Sequence[EncodedInput]) -> tuple[Examples, Words]:
        examples = self.examples(windows)
        ids = torch.from_numpy(examples.inputs).to(self.device)
        return examples, self.tuned_head.encoder.find_words(ids, examples.lengths)

    def _encode(self, windows: Sequence[EncodedInput]) -> Encoded:
        (examples, words), hidden = self._words(windows), None
        if self.training and self.word_dropout:
            is_word = torch.tensor([bool(text) for text in words.texts])
            hidden = (torch.rand(len(is_word)) < self.word_dropout) & is_word
            if (mask := self.model.vocabulary.mask) is not None:
                examples.inputs[hidden.numpy()[words.owners]] = mask
            hidden = hidden.to(self.device)
        states = self.backbone.represent(pack(examples, self.device)).float()
        return self.tuned_head.encoder(states, words, hidden)

    def save(self, folder: Path, labels: Sequence[str], metadata: Mapping[str, Any]) -> None:
        name = f"FirstwordsFor{self.head_type}" if self.head_type else "FirstwordsModel"
        config = {"architectures": [name], **label_entries(labels)}
        own = {
            **metadata,
            "tuned_head": {"head_type": self.head_type, "shape": asdict(self.tuned_head.shape)},
        }
        weights = self.tuned_head.state_dict(prefix=WEIGHT_PREFIX)
        export(self.model, folder, task=TaskParts(config, own, weights, needs_our_code=True))


def describe_tokens(tokenizer: Tokenizer) -> tuple[list[bytes], list[TokenKind]]:
    """Return each token's bytes without spaces, and its kind. A special token has no bytes."""
    pieces, special = tokenizer.token_bytes(), set(tokenizer.special_ids) - {tokenizer.unknown_id}
    kinds = [TokenKind.SPECIAL if n in special else _kind(piece) for n, piece in enumerate(pieces)]
    return [b"" if n in special else piece.strip() for n, piece in enumerate(pieces)], kinds


def _kind(piece: bytes) -> TokenKind:
    text = piece.decode(errors="replace")
    if not text.strip():
        return TokenKind.SPACE
    if is_unspaced(text) or not _IN_WORD.search(text):
        return TokenKind.ALONE
    return TokenKind.CONTINUES if _IN_WORD.match(text) else TokenKind.BEGINS
