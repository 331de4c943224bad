"""Sprint, the default model: a transformer designed to learn the most in minutes on a CPU.

It has ALiBi (Press et al., 2022), RWKV's token shift (Peng et al., 2023), value residuals (Zhou et
al., 2024), gated heads (Qiu et al., 2025) and a squared ReLU (So et al., 2021). Its blocks start as
the identity, and its output bias starts as the log unigram frequencies.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .attention import Attention
from .backbone import Architecture, Backbone, Vocabulary, run_layers, select
from .dropout import Dropout, is_eager_cpu
from .linear import Linear
from .rows import Rows
from .spelling import PARTS, STEM_PARTS, Spelling, spelling_feature_ids

EMBEDDING_STD = 0.05
# A form of a word, such as a capitalised one, starts with at least this share of its stem's count.
MIN_FORM_SHARE = 1e-3
OUT_OF_WINDOW = 1e4
# With a window, any length is read well, and this only bounds the memory that attention takes.
LONG_CONTEXT = 2048


@dataclass(frozen=True, kw_only=True)
class Sprint(Architecture):
    """Sprint's settings.

    Attributes:
        spelling: Whether token embeddings include embeddings of their prefixes and suffixes.
        stems: Whether those also include an embedding of the token's lower-cased text, which its
            capitalised forms share.
        window: How many tokens attention reaches, its own included. With a window, only so many
            positions have embeddings of their own, and long inputs are read as well as short.
        slopes: ALiBi's slopes for the first head and the last. Those between fall geometrically.
        token_shift: Whether each block's input is mixed with that of the previous token.
        value_residual: Whether later layers mix their attention values with the first layer's.
        gated: Whether a sigmoid gate scales each head's output.
        tied: Whether the output layer shares its weight with the embeddings.
    """

    reads = frozenset({"masked", "causal", "branching"})
    _positive_fields = ("window",)

    layers: int = 4
    width: int = 128
    heads: int = 2
    feed_forward: int = 384
    dropout: float = 0.0
    spelling: bool = True
    token_shift: bool = True
    value_residual: bool = True
    gated: bool = True
    tied: bool = False
    stems: bool = False
    window: int | None = None
    slopes: tuple[float, float] = (1 / 2, 1 / 32)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.window == 1:
            raise ValueError("window is 1, which hides all context; use 2 or more.")
        if not all(0 < slope < math.inf for slope in self.slopes):
            raise ValueError(f"slopes is {list(self.slopes)}; use two positive numbers.")

    @property
    def has_length_limit(self) -> bool:
        return False

    @property
    def context_length(self) -> int:
        return max(self.max_length, LONG_CONTEXT) if self.window else self.max_length

    def alibi_slopes(self) -> Tensor:
        """Return how much each head's scores fall for each position of distance."""
        first, last = map(math.log2, self.slopes)
        return 2 ** torch.linspace(first, last, self.heads)

    def for_export(self) -> "Sprint":
        return replace(self, spelling=False)

    def build(self, vocabulary: Vocabulary) -> Backbone:
        return SprintBackbone(self, vocabulary)


class SprintOps:
    """What Sprint computes between its matrix products, in one forward pass, in plain PyTorch.

    Attributes:
        previous: The index of the token before each token, or its own if it is the first: [N].
            With a cache, it counts the cached tokens too.
        first_values: The first layer's [N, D] values, once it has run.
    """

    previous: Any

    def __init__(self, rows: Rows, settings: Sprint, dropout: Dropout) -> None:
        self.attention, self.dropout = Attention(rows, settings.heads, dropout), dropout
        indices, (_, length, keys), self._cache = rows.places, rows.allowed.shape, rows.cache
        distances = self.attention.offsets().abs()
        slopes = settings.alibi_slopes().to(indices.device)[:, None, None]
        penalties = distances * slopes
        if settings.window:
            # It is finite, since padding may have no visible key within its window.
            penalties = penalties.masked_fill(distances >= settings.window, OUT_OF_WINDOW)
        self.bias = self.attention.bias - penalties
        self.first_values: Tensor | None = None

        # The previous token is the nearest visible key on the left, even in a prefix tree.
        # `%` cannot be exported to ONNX where the length is free.
        row, steps = indices // length, torch.arange(keys, device=indices.device)
        columns = indices - row * length + keys - length
        own = torch.arange(indices.shape[0], device=indices.device)
        own = own + (row + 1) * (keys - length)
        visible = rows.allowed.reshape(-1, keys)[indices] & (steps < columns[:, None])  # [N, T]
        nearest = torch.where(visible, steps, 0).amax(-1)
        self.previous = torch.where(rows.positions > 0, own - columns + nearest, own)

    def normalize_and_shift(self, x: Tensor, mix: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return the [N, D] residual stream, and the input that a block takes from it."""
        normed = seen = _normalized(x)
        if mix is None:
            return x, normed
        if self._cache:
            by_row = normed.view(self.attention.shape[0], 1, -1, normed.shape[1])  # [B, 1, T, D]
            seen = self._cache(by_row, by_row[..., :1])[0].flatten(0, 2)
        return x, normed.lerp(seen.index_select(0, self.previous), mix.to(normed.dtype))

    def attend(self, layer: "SprintLayer", normed: Tensor) -> Tensor:
        """Return the layer's gated heads, [N, D], before their output projection."""
        attention, values = self.attention, layer.value(normed)
        if self.first_values is None:
            self.first_values = values
        elif layer.first_share is not None:
            values = values.lerp(self.first_values, layer.first_share.to(values.dtype))
        stacks = [attention.split(layer.query_key(normed), 2), attention.split(values, 1)]
        mixed = attention.merge(attention.mix(stacks, self.bias))
        if layer.gate is None:
            return mixed
        gates = 2 * (normed @ layer.gate).sigmoid()[..., None]  # [N, H, 1]
        return (mixed.unflatten(1, (attention.heads, -1)) * gates).flatten(1)

    def squared_relu(self, x: Tensor) -> Tensor:
        return squared_relu(x)

    @staticmethod
    def embed(table: nn.Embedding, spelling: Spelling, ids: Tensor, part_ids: Tensor) -> Tensor:
        """Look up [N] ids, and add the embeddings of their [N, features] spelling features."""
        return spelling(table(ids), part_ids)


class SprintLayer(nn.Module):
    """A pre-norm transformer layer. `first_share` is the weight of the first layer's values."""

    def __init__(self, settings: Sprint, is_first: bool) -> None:
        super().__init__()
        width, inner = settings.width, settings.feed_forward
        self.query_key, self.value = _linear(width, 2 * width), _linear(width, width)
        self.attention_out = _linear(width, width, gain=0)
        self.up, self.down = _linear(width, inner), _linear(inner, width, gain=0)
        shifted_blocks = 2 if settings.token_shift else 0
        self.shifts = nn.ParameterList(0.6 * torch.rand(width) for _ in range(shifted_blocks))
        # A bare parameter, because Muon would optimize the weight of a `Linear`.
        self.gate = nn.Parameter(torch.zeros(width, settings.heads)) if settings.gated else None
        mixes_values = settings.value_residual and not is_first
        self.first_share = nn.Parameter(torch.tensor([0.5])) if mixes_values else None

    def forward(self, x: Tensor, ops: SprintOps, at: Tensor | None) -> Tensor:
        first_mix, second_mix = self.shifts or (None, None)
        x, normed = ops.normalize_and_shift(x, first_mix)
        x = ops.dropout.add(x, self.attention_out(ops.attend(self, normed)))
        x, normed = ops.normalize_and_shift(x, second_mix)
        hidden = ops.squared_relu(self.up(select(normed, at)))
        return ops.dropout.add(select(x, at), self.down(hidden))


class SprintBackbone(Backbone):
    """Sprint's network.

    Attributes:
        parts: Each token's spelling features, [V, features].
        training_ops: The operations of training mode, which may be replaced by faster equals.
    """

    parts: Tensor
    training_ops = SprintOps

    def __init__(self, settings: Sprint, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.settings, size, width = settings, vocabulary.size, settings.width
        self.embedding = _embedding(size, width, EMBEDDING_STD)
        self.output = None if settings.tied else _embedding(size, width, EMBEDDING_STD)
        self.spellings: Any = nn.ModuleList()
        if settings.spelling:
            rows = size + PARTS + size // 4 if settings.stems else size
            self.spellings.extend(Spelling(rows, width) for _ in self._tables)
        features = PARTS + STEM_PARTS * settings.stems
        self.register_buffer("parts", torch.zeros(size, features, dtype=torch.int64))
        self.positions = _embedding(settings.window or settings.max_length, width, 0)
        self.layers = nn.ModuleList(SprintLayer(settings, i == 0) for i in range(settings.layers))
        self.gain = nn.Parameter(torch.full((width,), 0.5))
        self.output_bias = nn.Parameter(torch.zeros(size))
        self._is_folded = False  # whether the spelling tables are known to be zeros

    @torch.no_grad()
    def prime(self, texts: Sequence[str], shares: Tensor) -> None:
        self.output_bias.copy_(shares.log())
        if not self.spellings:
            return
        rows = len(self.spellings[0].parts.weight)
        self.parts.copy_(spelling_feature_ids(texts, rows, self.settings.stems))
        if self.settings.stems:
            # The forms of a stem start as one vector, and a rare form stays near the common one.
            stems, owners = self.parts[:, -1].unique(return_inverse=True)
            totals = shares.new_zeros(len(stems)).index_add_(0, owners, shares)
            self.output_bias.clamp_(min=(MIN_FORM_SHARE * totals[owners]).log().float())
            for table, spelling in zip(self._tables.values(), self.spellings, strict=True):
                spelling.parts.weight[stems] = table.weight[: len(stems)]
                table.weight.zero_()

    def forward(self, rows: Rows, at: Tensor | None = None) -> Tensor:
        if self._is_folded and torch.is_grad_enabled():  # the tables may now be trained
            self._is_folded = False
        settings, dropout = self.settings, Dropout(self.settings.dropout, self.training)
        x = self._embed(self.embedding, 0, rows.ids) if rows.embeddings is None else rows.embeddings
        x = x + self.positions(rows.positions.clamp(max=self.positions.num_embeddings - 1))
        x, ops = dropout(_normalized(x)), self._ops(rows, settings, dropout)
        return _normalized(run_layers(self.layers, x, ops, at=at, trace=rows.trace))

    def head(self, hidden: Tensor) -> Tensor:
        return hidden * self.gain

    def projection(self) -> tuple[Tensor, Tensor | None]:
        weight = (self.output or self.embedding).weight
        if self.spellings and not self._is_folded:
            weight = self.spellings[-1].whole_vocabulary(weight, self.parts)
        return weight, self.output_bias

    def projection_onto(self, ids: Tensor) -> tuple[Tensor, Tensor | None]:
        return self._embed(self.output or self.embedding, -1, ids), self.output_bias[ids]

    @torch.no_grad()
    def exported_weights(self) -> dict[str, Tensor]:
        """Add the spelling into the tokens' own vectors, which are then ordinary embeddings."""
        weights = {k: v for k, v in self.state_dict().items() if not k.startswith("spellings.")}
        for (name, table), spelling in zip(self._tables.items(), self.spellings, strict=False):
            weights[f"{name}.weight"] = spelling.whole_vocabulary(table.weight, self.parts)
        return weights

    def restored_weights(self, exported: dict[str, Tensor]) -> dict[str, Tensor]:
        """Only the sums of the vectors matter, so training can go on from spellings of zero."""
        if any(name.startswith("spellings.") for name in exported):  # the first release kept them
            return exported
        self._is_folded = True
        tables = self.spellings.state_dict(prefix="spellings.")
        return exported | {name: torch.zeros_like(table) for name, table in tables.items()}

    @property
    def _tables(self) -> dict[str, nn.Embedding]:
        return {"embedding": self.embedding, **({"output": self.output} if self.output else {})}

    def _embed(self, table: nn.Embedding, side: int, ids: Tensor) -> Tensor:
        """Look up [N] ids and add their spelling. `side` is 0 for input and -1 for output."""
        if not self.spellings:
            return table(ids)
        return self._ops.embed(table, self.spellings[side], ids, self.parts[ids])

    @property
    def _ops(self) -> type[SprintOps]:
        return self.training_ops if self.training else SprintOps


def squared_relu(x: Tensor) -> Tensor:
    return _SquaredRelu.apply(x) if is_eager_cpu(x) else x.relu().square()


class _SquaredRelu(torch.autograd.Function):
    """A squared ReLU that makes half as many passes over the widest tensor as autograd would."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        positive = x.relu()
        ctx.save_for_backward(positive)
        return positive * positive

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return torch.addcmul(gradient.new_zeros(()), gradient, ctx.saved_tensors[0], value=2)


def _normalized(x: Tensor) -> Tensor:
    """Apply a layer norm without parameters. Unlike RMS norm, it has a fused CPU kernel."""
    return F.layer_norm(x, (int(x.shape[-1]),))


def _linear(inputs: int, outputs: int, gain: float = 0.6) -> Linear:
    layer = Linear(inputs, outputs, bias=False)
    nn.init.normal_(layer.weight, std=gain / inputs**0.5)
    return layer


def _embedding(size: int, width: int, std: float) -> nn.Embedding:
    table = nn.Embedding(size, width)
    nn.init.normal_(table.weight, std=std)
    return table
