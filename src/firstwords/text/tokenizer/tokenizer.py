"""Wraps a `tokenizers.Tokenizer` together with the roles of its special tokens."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import count, takewhile
from pathlib import Path
from typing import Any, Literal

import numpy as np
import tokenizers
from numpy.typing import NDArray
from tokenizers import processors

from firstwords.core.errors import InputError
from firstwords.core.files import read_json, write_bytes, write_json

# Which special tokens surround a text: `<s> A </s>`, `<s> A` or `A </s>`.
Framing = Literal["both", "start", "end"]

# Many Hub tokenizers leave their roles to transformers' class defaults, which are these.
DEFAULT_SPECIAL_TOKENS = {
    "bos_token": ("<s>", "[CLS]", "<|endoftext|>"),
    "eos_token": ("</s>", "[SEP]", "<|endoftext|>"),
    "cls_token": ("[CLS]", "<s>"),
    "sep_token": ("[SEP]", "</s>"),
    "unk_token": ("<unk>", "[UNK]"),
    "pad_token": ("<pad>", "[PAD]"),
    "mask_token": ("<mask>", "[MASK]"),
}


class Tokenizer:
    """A tokenizer that never turns a literal `<mask>` or `<s>` in a text into a special token.

    Attributes:
        backend: The `tokenizers.Tokenizer`.
        special_ids: The ids of the special tokens, sorted.
        roles: The token for each role that is filled, under transformers' names such as
            `bos_token`.
    """

    def __init__(self, backend: Any, roles: Mapping[str, str] | None = None) -> None:
        self.backend = backend
        backend.no_padding()
        backend.no_truncation()
        backend.encode_special_tokens = True
        added = backend.get_added_tokens_decoder()
        self.special_ids = sorted(id_ for id_, token in added.items() if token.special)
        specials = {added[id_].content for id_ in self.special_ids}
        self.roles: dict[str, str] = {}
        for role, usual in DEFAULT_SPECIAL_TOKENS.items():
            names = [name for name in ((roles or {}).get(role), *usual) if name in specials]
            if names:
                self.roles[role] = str(names[0])

    @cached_property
    def size(self) -> int:
        """The vocabulary size, as the highest id plus one."""
        return max(self.backend.get_vocab().values()) + 1

    @cached_property
    def ordinary_ids(self) -> NDArray[np.int64]:
        """The ids of all tokens that are not special."""
        return np.setdiff1d(list(self.backend.get_vocab().values()), self.special_ids)

    @cached_property
    def unknown_id(self) -> int | None:
        """The id of text that the vocabulary cannot spell, or None if it can spell anything."""
        if isinstance(self.backend.decoder, tokenizers.decoders.ByteLevel):
            return None
        return self.id_of("unk_token")

    @cached_property
    def frame(self) -> tuple[list[int], list[int]]:
        """The ids of the special tokens that go before a text, and of those that go after it."""
        encoding = self.backend.encode("a")
        inside = [i for i, special in enumerate(encoding.special_tokens_mask) if not special]
        return encoding.ids[: inside[0]], encoding.ids[inside[-1] + 1 :]

    @cached_property
    def fingerprint(self) -> str:
        """A hash that is equal for tokenizers that give the same ids, whatever they add around."""
        state = json.loads(self.backend.to_str())
        del state["post_processor"]
        return hashlib.sha256(json.dumps(state, sort_keys=True).encode()).hexdigest()[:16]

    def token_texts(self) -> list[str]:
        """Return each token's text in mid-sentence, with a leading space if it starts a word.

        A token that is only part of a character has no text, so its vocabulary entry is returned.
        """
        first = self.encode(["a"])[0].ids[0]
        prefix_length = len(self.backend.decode([first]))
        pairs = self.backend.decode_batch([[first, n] for n in range(self.size)], False)
        texts = (pair[prefix_length:] for pair in pairs)
        return [self.backend.id_to_token(n) if "\ufffd" in t else t for n, t in enumerate(texts)]

    def token_bytes(self) -> list[bytes]:
        """Return `token_texts` in UTF-8, but with its own bytes for a part of a character."""
        if not isinstance(self.backend.decoder, tokenizers.decoders.ByteLevel):
            return [text.encode() for text in self.token_texts()]
        # The byte-level alphabet keeps the printable bytes, and numbers the others from 256.
        alphabet = sorted(map(ord, tokenizers.pre_tokenizers.ByteLevel.alphabet()))
        moved = [byte for byte in range(256) if byte not in alphabet]
        bytes_of = dict(enumerate(moved, 256))
        tokens = (self.backend.id_to_token(n) or "" for n in range(self.size))
        return [token.translate(bytes_of).encode("latin-1", "replace") for token in tokens]

    def id_of(self, role: str) -> int | None:
        """Return the id for a role such as `mask_token`, or `None` if the tokenizer has none."""
        return self.backend.token_to_id(self.roles[role]) if role in self.roles else None

    def require(self, role: str) -> int:
        """Return the id for a role, or raise an `InputError` if the tokenizer has none."""
        id_ = self.id_of(role)
        if id_ is None:
            raise InputError(
                f"The tokenizer has no {role}, which this model or objective needs. "
                "Give another --tokenizer, or fit one with --set tokenizer.style=babyberta."
            )
        return id_

    @cached_property
    def sentinels(self) -> list[int]:
        """The ids of `<extra_id_0>`, `<extra_id_1>` and so on, if the tokenizer has them."""
        ids = (self.backend.token_to_id(sentinel(number)) for number in count())
        return list(takewhile(lambda id_: id_ is not None, ids))

    def require_sentinels(self) -> list[int]:
        if self.sentinels:
            return self.sentinels
        raise InputError(
            "The tokenizer has no sentinels such as <extra_id_0>, which span corruption needs. "
            "Fit one with --set tokenizer.sentinels=100, or give T5's as --tokenizer."
        )

    def encode(self, texts: Sequence[str]) -> list[Any]:
        """Return a `tokenizers.Encoding` for each text, without adding special tokens."""
        return self.backend.encode_batch(list(texts), add_special_tokens=False)

    def framed(self, framing: Framing) -> "Tokenizer":
        """Return a tokenizer with this vocabulary that adds the special tokens of `framing`."""
        wanted = (framing != "end", framing != "start")
        if tuple(map(bool, self.frame)) == wanted:
            return self
        start = self.backend.id_to_token(self.require("bos_token")) if wanted[0] else None
        end = self.backend.id_to_token(self.require("eos_token")) if wanted[1] else None
        backend = tokenizers.Tokenizer.from_str(self.backend.to_str())
        backend.post_processor = template_processor(backend, start, end)
        return Tokenizer(backend, self.roles)

    def save(self, folder: Path, max_length: int | None = None, has_types: bool = False) -> None:
        """Write the tokenizer so that transformers 4 and 5 both load it.

        `PreTrainedTokenizerFast` is the one class name that both accept. `add_prefix_space` is
        repeated in the config because version 4 overwrites the pre-tokenizer's flag with it.
        """
        write_bytes(folder / "tokenizer.json", self.backend.to_str().encode())
        types = ["token_type_ids"] if has_types else []
        config: dict[str, Any] = {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "model_input_names": ["input_ids", *types, "attention_mask"],
            "clean_up_tokenization_spaces": False,
            **self.roles,
        }
        if getattr(self.backend.pre_tokenizer, "add_prefix_space", False):
            config["add_prefix_space"] = True
        if max_length:
            config["model_max_length"] = max_length
        write_json(folder / "tokenizer_config.json", config)

    @classmethod
    def read(cls, file: Path) -> "Tokenizer":
        """Load a `tokenizer.json`, with the settings in the config files beside it."""
        try:
            backend = tokenizers.Tokenizer.from_file(str(file))
        except Exception as error:  # the library raises nothing narrower
            raise InputError(f"{file} is not a tokenizer.json file: {error}.") from None
        config: dict[str, Any] = {}
        for name in ("special_tokens_map.json", "tokenizer_config.json"):
            if (file.parent / name).is_file():
                config.update(read_json(file.parent / name))
        if config.get("add_prefix_space") and hasattr(backend.pre_tokenizer, "add_prefix_space"):
            backend.pre_tokenizer.add_prefix_space = True
        tokens = {role: config[role] for role in DEFAULT_SPECIAL_TOKENS if config.get(role)}
        roles = {role: t["content"] if isinstance(t, dict) else t for role, t in tokens.items()}
        return cls(backend, roles)


def sentinel(number: int) -> str:
    """Return T5's name for the token that stands for a removed span."""
    return f"<extra_id_{number}>"


def template_processor(backend: Any, start: str | None, end: str | None) -> Any:
    """Build the post-processor that puts `start` and `end` around a text or a pair of texts."""
    before, after = [start] if start else [], [end] if end else []
    between = after * 2 if start == "<s>" and end else after or before
    template = processors.TemplateProcessing(
        single=[*before, "$A", *after],
        pair=[*before, "$A", *between, "$B", *after],
        special_tokens=[(token, backend.token_to_id(token)) for token in {*before, *after}],
    )
    if not isinstance(backend.decoder, tokenizers.decoders.ByteLevel):
        return template
    return processors.Sequence([processors.ByteLevel(trim_offsets=True), template])
