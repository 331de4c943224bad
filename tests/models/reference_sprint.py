"""The sprint model, its losses and its optimizer, written plainly as an oracle for the tests.

Nothing here comes from firstwords. The model is a function of a dictionary of weights, which are
named as in a checkpoint, and autograd supplies its gradients. Batches are padded on the right.
Shapes use B for the batch, T for the length, D for the width, H for the heads, V for the
vocabulary and N for the selected tokens.
"""

import math
from collections import Counter

import torch

SPELLING_FEATURES = 7


def spelling_features(text):
    """Return a token's shape, three suffixes and three prefixes, or None where it is too short.

    `text` begins with a space if the token begins a word.
    """
    begins_word, word = text.startswith(" "), text.strip()
    features = [(begins_word, word[:1].isupper())]
    word = word.lower()
    for n in (1, 2, 3):
        features.append(word[-n:] if len(word) > n else None)
    for n in (3, 4, 6):
        features.append((begins_word, word[:n]) if len(word) >= n else None)
    return features


def spelling_ids(texts):
    """Return the [V, 7] rows of the spelling table that each token adds to its embedding.

    The table has V rows. Features that tokens share get one each, the most frequent first, for
    as long as rows last. The first seven rows stand for a missing or rare feature of each kind.
    """
    features = [list(enumerate(spelling_features(text))) for text in texts]
    counts = Counter(pair for token in features for pair in token if pair[1] is not None)
    rows = {}
    for pair in sorted(counts, key=lambda pair: -counts[pair]):
        if counts[pair] > 1 and SPELLING_FEATURES + len(rows) < len(texts):
            rows[pair] = SPELLING_FEATURES + len(rows)
    return torch.tensor([[rows.get((kind, f), kind) for kind, f in token] for token in features])


def spelling_ids_with_stems(texts):
    """Return the [V, 9] rows when each token also has its lower-cased text, twice.

    The stems' rows follow the first seven. A feature is shared if two stems have it, and the
    table has room for all of those here.
    """
    stems = [text.strip().lower() for text in texts]
    features = [list(enumerate(spelling_features(text))) for text in texts]
    having = {}
    for stem, token in zip(stems, features, strict=True):
        for pair in token:
            having.setdefault(pair, set()).add(stem)
    shared = [pair for pair in having if pair[1] is not None and len(having[pair]) > 1]
    names = [*dict.fromkeys(stems), *sorted(shared, key=lambda pair: -len(having[pair]))]
    rows = {name: SPELLING_FEATURES + number for number, name in enumerate(names)}
    return torch.tensor(
        [
            [*(rows.get(pair, pair[0]) for pair in token), rows[stem], rows[stem]]
            for stem, token in zip(stems, features, strict=True)
        ]
    )


def layer_norm(x):
    """Normalise the last dimension, without a gain or a bias."""
    centred = x - x.mean(-1, keepdim=True)
    return centred / (centred.square().mean(-1, keepdim=True) + 1e-5).sqrt()


def token_shift(x, share):
    """Mix each of the [B, T, D] states with the one before it. The first keeps its own."""
    previous = torch.cat([x[:, :1], x[:, :-1]], dim=1)
    return (1 - share) * x + share * previous


def attention(query, key, value, visible, first_slope):
    """Attend with ALiBi, given [B, T, H, D / H] inputs and a [B, T, T] mask of visible keys.

    The heads' slopes fall geometrically, from 1/2 to 1/32 or from 1/4 to 1/128, and apply in both
    directions.
    """
    _, length, heads, head_width = query.shape
    positions = torch.arange(length, dtype=query.dtype)
    distance = (positions[:, None] - positions[None, :]).abs()  # [T, T]
    outputs = []
    for head in range(heads):
        slope = first_slope * {1 / 2: 1 / 16, 1 / 4: 1 / 32}[first_slope] ** (head / (heads - 1))
        scores = query[:, :, head] @ key[:, :, head].mT / math.sqrt(head_width)  # [B, T, T]
        scores = (scores - slope * distance).masked_fill(~visible, -math.inf)
        outputs.append(scores.softmax(-1) @ value[:, :, head])  # [B, T, D / H]
    return torch.stack(outputs, dim=2)  # [B, T, H, D / H]


def sprint_logits(weights, spelling, ids, is_real, *, layers, heads, causal, window=None):
    """Return the [B, T, V] logits for [B, T] ids, of which `is_real` marks those not padding.

    With a `window`, this is today's default: it also has one table for input and output and, if
    causal, gentler slopes.
    """
    batch, length = ids.shape
    inputs = weights["embedding.weight"] + 0.5 * weights["spellings.0.parts.weight"][spelling].sum(
        1
    )
    outputs = inputs
    if not window:
        spelled = weights["spellings.1.parts.weight"][spelling].sum(1)
        outputs = weights["output.weight"] + 0.5 * spelled
    visible = is_real[:, None, :].expand(batch, length, length)  # [B, T queries, T keys]
    if causal:
        visible = visible.tril()
    positions = torch.arange(length)
    if window:
        # Padding sees itself, so that its softmax has a key.
        visible = visible.triu(1 - window).tril(window - 1) | torch.eye(length, dtype=torch.bool)
        positions = positions.clamp(max=window - 1)

    x = layer_norm(inputs[ids] + weights["positions.weight"][positions])  # [B, T, D]
    for number in range(layers):
        layer = f"layers.{number}."
        h = token_shift(layer_norm(x), weights[layer + "shifts.0"])
        to_query, to_key = weights[layer + "query_key.weight"].chunk(2)  # [D, D] each
        query, key, value = h @ to_query.T, h @ to_key.T, h @ weights[layer + "value.weight"].T
        if number == 0:
            first_value = value
        else:
            share = weights[layer + "first_share"]
            value = (1 - share) * value + share * first_value
        by_head = [each.view(batch, length, heads, -1) for each in (query, key, value)]
        gate = 2 * torch.sigmoid(h @ weights[layer + "gate"])  # [B, T, H]
        mixed = attention(*by_head, visible, 1 / 4 if window and causal else 1 / 2)
        attended = (mixed * gate[..., None]).flatten(2)  # [B, T, D]
        x = x + attended @ weights[layer + "attention_out.weight"].T

        h = token_shift(layer_norm(x), weights[layer + "shifts.1"])
        widened = (h @ weights[layer + "up.weight"].T).clamp(min=0) ** 2
        x = x + widened @ weights[layer + "down.weight"].T
    return (layer_norm(x) * weights["gain"]) @ outputs.T + weights["output_bias"]


def cross_entropy(logits, targets):
    """Return the [N] losses of [N, V] logits."""
    return logits.logsumexp(-1) - logits[torch.arange(len(targets)), targets]


def sampled_cross_entropy(logits, targets, negatives, log_inclusion):
    """Return the [N] losses of a softmax over only the negatives and each row's own target.

    Each logit is corrected by the log-probability, in the [V] `log_inclusion`, that its word is
    among the negatives (Jean et al., 2015). A target that is among them counts once.
    """
    competes = torch.zeros_like(logits, dtype=torch.bool)  # [N, V]
    competes[:, negatives] = True
    competes[torch.arange(len(targets)), targets] = True
    return cross_entropy((logits - log_inclusion).masked_fill(~competes, -math.inf), targets)


def newton_schulz(matrix):
    """Orthogonalise one matrix approximately, by five quintic steps (Jordan et al., 2024)."""
    x = matrix / matrix.square().sum().sqrt()
    for _ in range(5):
        gram = x @ x.T
        x = 3.4445 * x - 4.7750 * gram @ x + 2.0315 * gram @ gram @ x
    return x


def gradient_norm(gradients):
    """Return the Euclidean norm of all the gradients together."""
    return math.sqrt(sum(gradient.square().sum() for gradient in gradients.values()))


class LaptopOptimizer:
    """Muon for the layers' linear maps and AdamW for the rest, as `laptop-v1` sets them.

    All weights share one learning rate. Weight decay applies to the linear maps and the gates,
    and not to embeddings or vectors. Gradients are clipped to a joint norm of 1.
    """

    MUON = ("query_key.weight", "value.weight", "attention_out.weight", "up.weight", "down.weight")
    DECAYED = (*MUON, "gate")
    MOMENTUM, BETA, CLIP = 0.95, 0.98, 1

    def __init__(self, peak_lr, total_steps):
        self.peak_lr, self.total_steps = peak_lr, total_steps
        self.updates, self.momentum, self.mean, self.mean_square = 0, {}, {}, {}

    def lr(self, step):
        """Return a rate that rises linearly for 2% of the steps, and then falls linearly to 0."""
        warmup = 0.02 * self.total_steps
        if step < warmup:
            return self.peak_lr * step / warmup
        return self.peak_lr * (self.total_steps - step) / (self.total_steps - warmup)

    def changes(self, weights, gradients, step):
        """Advance the optimizer's state, and return what this step adds to each weight."""
        self.updates += 1
        clipping = min(1, self.CLIP / (gradient_norm(gradients) + 1e-6))
        changes = {}
        for name, weight in weights.items():
            rule = self.muon if name.endswith(self.MUON) else self.adamw
            decay = 0.1 if name.endswith(self.DECAYED) else 0.0
            direction = rule(name, clipping * gradients[name])
            changes[name] = -self.lr(step) * (direction + decay * weight)
        return changes

    def muon(self, name, gradient):
        """Orthogonalise Nesterov's momentum, and scale it to AdamW's size (Liu et al., 2025)."""
        self.momentum[name] = self.MOMENTUM * self.momentum.get(name, 0) + gradient
        direction = newton_schulz(gradient + self.MOMENTUM * self.momentum[name])
        return 0.2 * math.sqrt(max(gradient.shape)) * direction

    def adamw(self, name, gradient):
        """Return Adam's bias-corrected direction (Kingma and Ba, 2015)."""
        self.mean[name] = 0.9 * self.mean.get(name, 0) + 0.1 * gradient
        mean = self.mean[name] / (1 - 0.9**self.updates)
        return mean / (self.root_mean_square(name, gradient**2) + 1e-10)

    def root_mean_square(self, name, square):
        self.mean_square[name] = (
            self.BETA * self.mean_square.get(name, 0) + (1 - self.BETA) * square
        )
        return (self.mean_square[name] / (1 - self.BETA**self.updates)).sqrt()


class DefaultOptimizer(LaptopOptimizer):
    """Today's `laptop` does not clip, and gives its tables row-wise RMSprop at half the rate."""

    MOMENTUM, BETA, CLIP = 0.8, 0.998, math.inf

    def adamw(self, name, gradient):
        if not name.endswith(("embedding.weight", "parts.weight", "positions.weight")):
            return super().adamw(name, gradient)
        by_row = self.root_mean_square(name, gradient.square().mean(1, keepdim=True))
        return 0.5 * (gradient / by_row).nan_to_num()


class EncoderOptimizer(DefaultOptimizer):
    """`laptop-encoder` has more momentum."""

    MOMENTUM = 0.9
