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


def layer_norm(x):
    """Normalise the last dimension, without a gain or a bias."""
    centred = x - x.mean(-1, keepdim=True)
    return centred / (centred.square().mean(-1, keepdim=True) + 1e-5).sqrt()


def token_shift(x, share):
    """Mix each of the [B, T, D] states with the one before it. The first keeps its own."""
    previous = torch.cat([x[:, :1], x[:, :-1]], dim=1)
    return (1 - share) * x + share * previous


def attention(query, key, value, visible):
    """Attend with ALiBi, given [B, T, H, D / H] inputs and a [B, T, T] mask of visible keys.

    The heads' slopes fall geometrically from 1/2 to 1/32, and apply in both directions.
    """
    _, length, heads, head_width = query.shape
    positions = torch.arange(length, dtype=query.dtype)
    distance = (positions[:, None] - positions[None, :]).abs()  # [T, T]
    outputs = []
    for head in range(heads):
        slope = 0.5 ** (1 + 4 * head / max(heads - 1, 1))
        scores = query[:, :, head] @ key[:, :, head].mT / math.sqrt(head_width)  # [B, T, T]
        scores = (scores - slope * distance).masked_fill(~visible, -math.inf)
        outputs.append(scores.softmax(-1) @ value[:, :, head])  # [B, T, D / H]
    return torch.stack(outputs, dim=2)  # [B, T, H, D / H]


def sprint_logits(weights, spelling, ids, is_real, *, layers, heads, causal):
    """Return the [B, T, V] logits for [B, T] ids, of which `is_real` marks those not padding."""
    batch, length = ids.shape
    inputs = weights["embedding.weight"] + 0.5 * weights["spellings.0.parts.weight"][spelling].sum(
        1
    )
    outputs = weights["output.weight"] + 0.5 * weights["spellings.1.parts.weight"][spelling].sum(1)
    visible = is_real[:, None, :].expand(batch, length, length)  # [B, T queries, T keys]
    if causal:
        visible = visible.tril()

    x = layer_norm(inputs[ids] + weights["positions.weight"][:length])  # [B, T, D]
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
        attended = (attention(*by_head, visible) * gate[..., None]).flatten(2)  # [B, T, D]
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
    """Muon for the layers' linear maps and AdamW for the rest, as the laptop recipes set them.

    All weights share one learning rate. Weight decay applies to the linear maps and the gates,
    and not to embeddings or vectors. Gradients are clipped to a joint norm of 1.
    """

    MUON = ("query_key.weight", "value.weight", "attention_out.weight", "up.weight", "down.weight")
    DECAYED = (*MUON, "gate")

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
        clipping = min(1, 1 / (gradient_norm(gradients) + 1e-6))
        changes = {}
        for name, weight in weights.items():
            rule = self.muon if name.endswith(self.MUON) else self.adamw
            decay = 0.1 if name.endswith(self.DECAYED) else 0.0
            direction = rule(name, clipping * gradients[name])
            changes[name] = -self.lr(step) * (direction + decay * weight)
        return changes

    def muon(self, name, gradient):
        """Orthogonalise Nesterov's momentum, and scale it to AdamW's size (Liu et al., 2025)."""
        self.momentum[name] = 0.95 * self.momentum.get(name, 0) + gradient
        direction = newton_schulz(gradient + 0.95 * self.momentum[name])
        return 0.2 * math.sqrt(max(gradient.shape)) * direction

    def adamw(self, name, gradient):
        """Return Adam's bias-corrected direction (Kingma and Ba, 2015)."""
        self.mean[name] = 0.9 * self.mean.get(name, 0) + 0.1 * gradient
        self.mean_square[name] = 0.98 * self.mean_square.get(name, 0) + 0.02 * gradient**2
        mean = self.mean[name] / (1 - 0.9**self.updates)
        mean_square = self.mean_square[name] / (1 - 0.98**self.updates)
        return mean / (mean_square.sqrt() + 1e-10)
