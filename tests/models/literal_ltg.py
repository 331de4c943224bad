"""The formulas of the LTG family, transcribed for one sequence, with no thought of speed."""

import math

import torch
import torch.nn.functional as F


def bucket(r, size=32, reach=512):
    m, a = size // 2, min(abs(r), reach - 1)
    if a <= m:
        return r
    far = m + math.ceil((m - 1) * math.log(a / m) / math.log((reach - 1) / m))
    return far if r > 0 else -far


class Literal:
    def __init__(self, backbone):
        self.model, self.shape = backbone, backbone.shape

    def norm(self, x, affine=None):
        centred = x - x.mean(-1, keepdim=True)
        y = centred / (centred.square().mean(-1, keepdim=True) + self.shape.norm_epsilon).sqrt()
        return y if affine is None else y * affine.weight + affine.bias

    def embed(self, ids):
        return self.norm(self.model.embedding.weight[ids])

    def attention(self, layer, x, places=None, causal=False):
        block, shape, n = layer.attention, self.shape, len(x)
        places, size = places or range(n), shape.width // shape.heads
        u = self.norm(x)
        q, k = _apply(block.query_key, u).chunk(2, -1)
        table = self.norm(self.model.distances.weight, self.model.distance_norm)
        q_r, k_r = _apply(block.query_key, table).chunk(2, -1)
        gated = hasattr(block, "value_gate")
        v = _apply(block.value_gate if gated else block.value, u)
        c = []
        for i in range(n):
            keys = list(range(i + 1 if causal else n))
            buckets = [bucket(places[i] - places[j], reach=shape.bucket_reach) for j in keys]
            rho = [b + shape.buckets - 1 for b in buckets]
            for h in (slice(start, start + size) for start in range(0, shape.width, size)):
                s = q[i, h] * k[keys, h] + q[i, h] * k_r[rho, h] + q_r[rho, h] * k[keys, h]
                c.append((s.sum(-1) / math.sqrt(3 * size)).softmax(0) @ v[keys, h])
        c = torch.cat(c).view(n, shape.width)
        if gated:
            return _apply(block.out, self.norm(c * F.gelu(v[:, shape.width :])))
        return self.norm(_apply(block.out, c), block.norm)

    def feed_forward(self, layer, x):
        a, g = (self.norm(x) @ layer.feed_forward.up.weight.T).chunk(2, -1)
        return self.norm(a * F.gelu(g, approximate="tanh")) @ layer.feed_forward.down.weight.T

    def residual_stack(self, layers, x, **how):
        for layer in layers:
            x = x + self.attention(layer, x, **how)
            x = x + self.feed_forward(layer, x)
        return x

    def head(self, x):
        features = self.norm(F.gelu(_apply(self.model.head_dense, x)))
        return features @ self.model.embedding.weight.T + self.model.output_bias

    def ltg_bert(self, ids, causal):
        x = self.residual_stack(self.model.layers, self.embed(ids), causal=causal)
        return self.head(self.norm(x))

    def elc_bert(self, ids, causal):
        variant, h = self.shape.variant, [self.embed(ids)]
        for layer, w in zip(self.model.layers, self.model.mixing, strict=False):
            x = _mix(w.softmax(0), h)
            a = self.attention(layer, x, causal=causal)
            out = a + self.feed_forward(layer, a if variant == "base" else x + a)
            h.append(self.norm(out) if variant == "normalized" else out)
        last = _mix(self.model.mixing[-1].softmax(0), h) if variant == "weighted-output" else h[-1]
        return self.head(self.norm(last))

    def gpt_bert(self, ids, causal):
        y = self.embed(ids)
        z = [y]
        for s, alpha in enumerate(self.model.mixing):
            layer = self.model.layers[s // 2]
            block = (
                self.feed_forward(layer, y) if s % 2 else self.attention(layer, y, causal=causal)
            )
            z.append(y + block)
            y = _mix(alpha[0], z)
        return self.head(self.norm(y))

    def boot_encoder(self, ids, places=None):
        x = self.residual_stack(self.model.layers, self.embed(ids), places=places)
        return self.norm(x, self.model.encoder_norm)

    def boot_decoder(self, ids):
        survivors = [i for i, token in enumerate(ids) if token != self.model.mask_id]
        encoded = dict(zip(survivors, self.boot_encoder(ids[survivors], survivors), strict=True))
        x = torch.stack([encoded.get(i, self.model.gap) for i in range(len(ids))])
        return self.norm(self.residual_stack(self.model.decoder, x), self.model.decoder_norm)

    def boot_bert(self, ids, causal):
        return self.head(self.boot_decoder(ids))


def _apply(linear, x):
    return x @ linear.weight.T + linear.bias


def _mix(weights, states):
    return sum(weight * state for weight, state in zip(weights, states, strict=True))
