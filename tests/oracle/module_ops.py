"""ATen's ops, as small expressions of x and y, which are [rows, 4, 6, 6], and of k, which is [rows, 6] in 0 to 3."""

import torch
from torch import nn
from torch.nn import functional as F

DIRECT = "donot_use_mm_for_euclid_dist"


def in_place(x, y, k):
    z = x.clone()
    z[:, 1] += y[:, 0]
    z.transpose(2, 3)[..., :2].mul_(3)
    z[:, 2:, 0] = 0.5
    return z.relu_()


def flat(x):
    return x.flatten(1)[:, :24]


def picks(k):
    return k[:, None, None, :].expand(-1, 4, 6, 6)


def attention(x, y, **options):
    return F.scaled_dot_product_attention(x, y, x * y, **options)


GROUPS = {
    "elementwise": {
        "arithmetic": lambda x, y, k: (x - 2 * y) / (y.abs() + 1) + x.square() - torch.rsub(x, 3).lerp(y, 0.3),
        "powers": lambda x, y, k: (x.abs() + 1) ** y + x**3 + (y * y + 1).rsqrt() + 2**x + (y * y + 1).reciprocal(),
        "logs": lambda x, y, k: x.expm1() + (y * y).log1p() + torch.logaddexp(x, y) + x.sigmoid().logit(1e-6),
        "angles": lambda x, y, k: x.sin() + y.cos() + (x / 9).tan() + x.sinh() + y.erf() + (x.tanh() / 2).atanh(),
        "rounding": lambda x, y, k: x * (y.floor() + y.ceil() + y.trunc() + y.round() + y.sign()) + y % 0.7,
        "bounds": lambda x, y, k: x.clamp(-0.5, 0.7) + x.maximum(y) + y.clamp_min(0) + x.masked_fill(y > 0, 2),
        "truth": lambda x, y, k: torch.where((x > 0) & ~(y < 0) | (x < -1) ^ (y >= 1), x, y),
        "integers": lambda x, y, k: x * ((k - 2) // 2 + (k - 2) % 3 + (k == 1))[:, None, None],
        "gates": lambda x, y, k: F.gelu(x) + F.gelu(y, approximate="tanh") + F.silu(x) * y + F.mish(y) + F.relu6(x),
        "units": lambda x, y, k: F.elu(x) + F.selu(y) + F.leaky_relu(x) + F.hardswish(y) + F.softplus(x, 2),
        "glu": lambda x, y, k: F.glu(x, 1) + F.logsigmoid(y[:, :2]),
        "detach": lambda x, y, k: x * x.detach() + y,
    },
    "views": {
        "reshape": lambda x, y, k: x.reshape(-1, 8, 18).mT.reshape(-1, 4, 6, 6) * y,
        "rows_joined": lambda x, y, k: x.reshape(-1, 6).softmax(1).view_as(y) * y,
        "permute": lambda x, y, k: x.permute(0, 3, 1, 2).movedim(1, 2) * y,
        "slices": lambda x, y, k: x[:, 1:, ::2, -1] * y[:, :3, 2:5, 0],
        "parts": lambda x, y, k: x.chunk(2, 1)[1] * y.split([1, 2, 1], 1)[1] + x.unbind(1)[3][:, None],
        "joined": lambda x, y, k: torch.cat([x, y[:, :1], x[:, 2:]], 1) + torch.stack([x[:, 0]] * 7, 1),
        "repeats": lambda x, y, k: x.repeat(1, 2, 1, 1) * y.repeat_interleave(2, 1),
        "moved": lambda x, y, k: x.roll((1, -2), (2, 3)) * y.flip(1) + x.tril(1) + y.triu(),
        "pads": lambda x, y, k: F.pad(x, (1, 2, 0, 1), value=2) * F.pad(y, (2, 1, 1, 0), "reflect"),
        "unfold": lambda x, y, k: x.unfold(2, 3, 2) + y.diagonal(0, 2, 3).sum(),
        "in_place": in_place,
    },
    "reductions": {
        "sums": lambda x, y, k: x.sum((1, 3)) * y.mean((1, 2)) + x.var((1, 2)) + y.std(),
        "extremes": lambda x, y, k: x.amax(1) + y.min(1).values + x[:, 0] * y.argmax(1),
        "norms": lambda x, y, k: F.normalize(x, dim=2) + y.norm(1, 1, True) + x.logsumexp(3, True),
        "softmax": lambda x, y, k: x.softmax(1) + y.log_softmax(-1),
        "running": lambda x, y, k: x.cumsum(2) + y.cumprod(1) + x.diff(dim=1).prod(1, True),
        "order": lambda x, y, k: x.topk(2).values * y.sort().values[..., :2],
        "products": lambda x, y, k: x @ y.mT + torch.einsum("bcij,bdjk->bcik", x, y),
        "distances": lambda x, y, k: torch.cdist(x[:, 0], y[:, 0], compute_mode=DIRECT) + F.cosine_similarity(x, y),
    },
    "indexing": {
        "gather": lambda x, y, k: x.gather(1, picks(k)),
        "scatter": lambda x, y, k: x.scatter_add(1, picks(k), y),
        "rows": lambda x, y, k: x[torch.arange(x.shape[0]), k[:, 0]],
        "lists": lambda x, y, k: x[:, [3, 0, 0]] * y.index_select(1, torch.tensor([1, 1, 2])),
        "one_hot": lambda x, y, k: x[:, :, 0] * F.one_hot(k, 4).mT,
    },
    "images": {
        "max_pool": lambda x, y, k: F.max_pool2d(x, 3, 2, 1) + F.adaptive_max_pool2d(y, 3),
        "avg_pool": lambda x, y, k: F.avg_pool2d(x, 3, 2, 1, True, False) + F.adaptive_avg_pool2d(y, 4),
        "nearest": lambda x, y, k: F.interpolate(x, scale_factor=2) + F.interpolate(y[..., :5], (12, 12)),
        "linear": lambda x, y, k: F.interpolate(x, (9, 4), mode="bilinear", align_corners=True),
        "cubic": lambda x, y, k: F.interpolate(x, (8, 7), mode="bicubic") + F.interpolate(y, (8, 7), mode="bilinear"),
        "shuffle": lambda x, y, k: F.pixel_unshuffle(F.pixel_shuffle(x, 2).mT, 2),
        "patches": lambda x, y, k: F.unfold(x, 3, padding=1, stride=2),
    },
    "attention": {
        "plain": lambda x, y, k: attention(x, y),
        "causal": lambda x, y, k: attention(x, y, is_causal=True, scale=0.3),
        "bias": lambda x, y, k: attention(x, y, attn_mask=y.mT),
        "mask": lambda x, y, k: attention(x, y, attn_mask=((k > 1) | (torch.arange(6) == 0))[:, None, None]),
        "groups": lambda x, y, k: F.scaled_dot_product_attention(x, y[:, :2], y[:, 2:], enable_gqa=True),
    },
    "losses": {
        "classes": lambda x, y, k: F.cross_entropy(x[..., 0], k, ignore_index=2, label_smoothing=0.1),
        "weighted": lambda x, y, k: F.cross_entropy(x[:, :, 0, 0], k[:, 0], torch.tensor([1.0, 2, 3, 4])),
        "soft": lambda x, y, k: F.cross_entropy(flat(x), flat(y).softmax(1), reduction="none"),
        "nll": lambda x, y, k: F.nll_loss(x[..., 0], k, reduction="sum") / 9,
        "distances": lambda x, y, k: F.mse_loss(x, y) + F.l1_loss(x, y) + F.huber_loss(x, y) + F.smooth_l1_loss(x, y),
        "binary": lambda x, y, k: F.binary_cross_entropy_with_logits(x, y.sigmoid().detach(), reduction="none"),
        "kl": lambda x, y, k: F.kl_div(x.log_softmax(1), y.softmax(1), reduction="batchmean") / 9,
        "triplets": lambda x, y, k: F.triplet_margin_loss(flat(x), flat(y), flat(x * y)),
    },
    "coupled_rows": {
        "contrastive": lambda x, y, k: F.cross_entropy(flat(x) @ flat(y).T / 4, torch.arange(x.shape[0])),
        "standardized": lambda x, y, k: (x - x.mean(0)) / (y.std(0) + 1),
        "of_a_mean": lambda x, y, k: (x * x).mean().sqrt() * y.mean().exp(),
        "neighbours": lambda x, y, k: x.roll(1, 0) * y,
    },
}

LAYERS = {
    "convolutions": {
        "plain": (lambda: nn.Conv2d(4, 5, 3, 2, 1), lambda layer, x, k: layer(x)),
        "groups": (lambda: nn.Conv2d(4, 6, (3, 2), dilation=2, groups=2), lambda layer, x, k: layer(x)),
        "depthwise": (lambda: nn.Conv2d(4, 4, 3, padding="same", groups=4), lambda layer, x, k: layer(x)),
        "patches": (lambda: nn.Conv2d(4, 3, 2, 2, bias=False), lambda layer, x, k: layer(x)),
        "transposed": (lambda: nn.ConvTranspose2d(4, 2, 3, 2, 1, 1), lambda layer, x, k: layer(x)),
        "line": (lambda: nn.Conv1d(4, 3, 4, 3, 2), lambda layer, x, k: layer(x.flatten(2))),
        "volume": (lambda: nn.Conv3d(1, 2, 3, padding=1), lambda layer, x, k: layer(x[:, None])),
    },
    "norms": {
        "batch": (lambda: nn.BatchNorm2d(4), lambda layer, x, k: layer(x)),
        "instance": (lambda: nn.InstanceNorm2d(4, affine=True), lambda layer, x, k: layer(x)),
        "group": (lambda: nn.GroupNorm(2, 4), lambda layer, x, k: layer(x)),
        "layer": (lambda: nn.LayerNorm((6, 6)), lambda layer, x, k: layer(x)),
        "rms": (lambda: nn.RMSNorm(6), lambda layer, x, k: layer(x)),
        "spectral": (lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(6, 3)), lambda layer, x, k: layer(x)),
        "weight": (lambda: nn.utils.parametrizations.weight_norm(nn.Linear(6, 3)), lambda layer, x, k: layer(x)),
    },
    "layers": {
        "embedding": (lambda: nn.Embedding(4, 6, padding_idx=1), lambda layer, x, k: layer(k) * x[:, 0]),
        "bag": (lambda: nn.EmbeddingBag(4, 6), lambda layer, x, k: layer(k) * x[:, 0, 0]),
        "bilinear": (lambda: nn.Bilinear(6, 6, 2), lambda layer, x, k: layer(x[:, 0], x[:, 1])),
        "prelu": (lambda: nn.PReLU(4), lambda layer, x, k: layer(x)),
        "lstm": (lambda: nn.LSTM(6, 3, batch_first=True, bidirectional=True), lambda layer, x, k: layer(x[:, 0])[0]),
        "gru": (lambda: nn.GRU(6, 3, 2, batch_first=True), lambda layer, x, k: layer(x[:, 0])[0]),
        "encoder": (lambda: nn.TransformerEncoderLayer(6, 2, 8, 0, batch_first=True), lambda f, x, k: f(x[:, 0])),
    },
}


class Expressions(nn.Module):
    """Each expression has its own weights and its own logged number, so a fault in either pass names it."""

    def __init__(self, group, names=None):
        super().__init__()
        self.expressions = GROUPS.get(group, {})
        self.calls = {name: call for name, (_, call) in LAYERS.get(group, {}).items()}
        self.layers = nn.ModuleDict({f"_{name}": make() for name, (make, _) in LAYERS.get(group, {}).items()})
        names = names or [*self.expressions, *self.calls]
        self.shifts = nn.ParameterDict({f"_{name}": torch.randn(2, 4, 6, 6) / 4 for name in names})

    def forward(self, x, y, k):
        results = {}
        for name, shift in ((key[1:], value) for key, value in self.shifts.items()):
            if name in self.calls:
                result = self.calls[name](self.layers[f"_{name}"], x + shift[0], k)
            else:
                result = self.expressions[name](x + shift[0], y + shift[1], k)
            # Unequal weights tell one order of the elements from another.
            shape = result.shape[1:]
            results[name] = (result * torch.linspace(0.5, 2, shape.numel()).view(shape)).cos().mean()
        return results | {"loss": sum(results.values())}


def columns(rows=8):
    return {"x": torch.randn(rows, 4, 6, 6), "y": torch.randn(rows, 4, 6, 6), "k": torch.randint(4, (rows, 6))}
