"""Calls of the ATen ops that rule_specs/aten/ maps. Each group is exported as one module.

A case is a Python expression on the tensors below, of which it gets its own copies. The float ones
are parameters, so its gradients are compared too. Cases are separated by semicolons or lines.
"""

import re

import torch
from exports import run_step


def tensors():
    torch.manual_seed(0)
    shapes = {"x": [4, 6], "y": [4, 6], "w": [6, 4], "v": [6], "u": [4], "b": [2, 4, 6]}
    shapes |= {"c": [2, 6, 4], "im": [2, 4, 7, 6], "vol": [2, 2, 4, 5, 4], "s": []}
    shapes |= {"k1": [4, 2, 3], "k2": [4, 2, 3, 2], "k3": [2, 2, 2, 3, 2], "grid": [2, 3, 5, 2]}
    shapes |= {"z": [4, 3], "q": [2, 4, 6, 2], "kv": [2, 2, 6, 2]}
    return {name: torch.randn(shape) for name, shape in shapes.items()} | {
        "p": torch.rand(4, 6) * 0.8 + 0.1,
        "ties": torch.randint(-1, 2, (4, 6)).float(),
        "n": torch.randint(-7, 8, (4, 6)),
        "d": torch.tensor([1, -2, 3, -4, 5, 2]),
        "m": torch.rand(4, 6) < 0.5,
        "i": torch.tensor([3, 0, 2]),
        "label": torch.tensor([5, 0, 2, 2]),
        "at": torch.rand(4, 6).argsort()[:, :3].contiguous(),
    }


GROUPS = {
    "aten_arithmetic": """
    x + y; x.add(v, alpha=2); 2 - x; n + 1.5; n - d; x * s; n * m; -n; x / p; n / d; 3 / p; m + m
    x.div(p, rounding_mode='floor'); n.div(d, rounding_mode='trunc'); n // d; n // 2; n % d; x % p
    x % -0.7; n.fmod(d); x.fmod(p); n.fmod(3); p ** x; x ** 3; 2 ** x; n ** 2; p ** -0.5
    n.int() + 1; x == ties; n != 0; n < x; x <= 0; n > 0.5; n >= d; m & (x > 0); m | (n > 0)
    m ^ (n > 0); ~m; ~n; n & 3; n | d; n ^ d; n << 2; n >> 1; torch.logical_and(n, m)
    torch.logical_or(x, m); n.logical_not(); torch.logical_xor(n, m); torch.where(m, x, y)
    torch.where(m, x, 0.0); torch.where(m, 1, 0); torch.where(m, 2.0, n); x.masked_fill(m, 2)
    x.masked_fill(m, s); x.clamp(-0.5, 0.5); n.clamp(min=0); x.clamp(min=y); x.clamp(-p, p)
    x.clamp_min(0); x.clamp_max(0.5); x.clip(max=0); ties.clamp(0, 1); torch.maximum(ties, v * 0)
    torch.minimum(x, n); torch.max(x, y); torch.min(x, v); torch.fmax(x, y); torch.lerp(x, y, 0.25)
    torch.lerp(x, y, p); torch.addcmul(x, y, p, value=2); torch.addcdiv(x, y, p); torch.atan2(x, y)
    torch.hypot(x, y); torch.copysign(x, n); torch.logaddexp(x, v); torch.xlogy(x, p)
    torch.isclose(x, y, atol=0.5); (x / n).isinf(); (n / n).isnan(); (1 / n).isfinite()
    (n / n.flip(0)).nan_to_num(1, 2, 3); x.to(torch.int32); m.float(); x.bool(); n.type_as(x)
    """,
    "aten_edges": """
    torch.addmm(n[:, :4] / 0, x, w, beta=0); n.int() >> 31; n >> 63; n.to(torch.int8) >> d.abs() + 3
    (x.abs() + 4).erfc().log(); (x * 3).erfc(); torch.hypot(x * 1e20, y * 1e20) / 1e20
    torch.hypot(n.half() * 300, n.half() * 400); (n.half() / 1024) * torch.tensor(131072.0)
    (n.half() * 1024) / torch.tensor(131072.0); n.clamp(min=2 ** 62 + 1) % 1009
    (n ^ (2 ** 62 + 1)) % 1009; torch.full_like(n, 1 - 2 ** 63) % 1009
    (n * 6364136223846793005 + 1442695040888963407) % 1009
    """,
    "aten_functions": """
    x.abs(); x.ceil(); x.floor(); x.trunc(); x.round(); x.round(decimals=1); x.frac(); x.sign()
    n.sign(); x.square(); p.sqrt(); p.rsqrt(); p.reciprocal(); x.exp(); x.exp2(); x.expm1(); p.log()
    p.log2(); p.log10(); p.log1p(); x.sin(); n.cos(); p.tan(); p.asin(); p.acos(); x.atan()
    x.sinh(); x.cosh(); x.tanh(); x.asinh(); (p + 1).acosh(); p.atanh(); x.erf(); x.erfc()
    p.erfinv(); p.lgamma(); p.digamma(); x.sinc(); x.sigmoid(); p.logit(); p.logit(0.25)
    x.deg2rad(); ties.relu(); F.relu6(x * 4); F.silu(x); F.gelu(x); F.gelu(x, approximate='tanh')
    F.leaky_relu(x); F.leaky_relu(ties, 0.2); F.elu(x, 0.5); F.selu(x); F.celu(x, 2); F.hardtanh(x)
    F.hardswish(x * 3); F.hardsigmoid(x * 3); F.mish(x); F.softplus(x); F.softplus(x, 2, 1)
    F.softsign(x); F.logsigmoid(x); F.hardshrink(x); F.softshrink(x); F.tanhshrink(x)
    F.threshold(x, 0.1, 2); F.glu(x); F.prelu(im, u); x.softmax(0); x.log_softmax(-1)
    x.softmax(1, dtype=torch.float64); F.dropout(x, 0.5, False); F.dropout2d(im, 0.0)
    """,
    "aten_reductions": """
    x.sum(); b.sum((0, 2), keepdim=True); m.sum(1); x.mean(); b.mean(-1); x.prod(); ties.prod(1)
    ties.amax(1); b.amin((0, 1)); ties.max(); x.min(); ties.max(1); ties.min(0, keepdim=True)
    x.detach().aminmax(dim=1); ties.argmax(); ties.argmin(1); x.argmax(0, keepdim=True); m.any()
    m.any(1); m.all(); n.all(0, keepdim=True); m.any((0, 1)); x.nansum(1); n.count_nonzero(1)
    b.logsumexp((1, 2)); x.var(); x.var(1, unbiased=False)
    b.var((0, 2), correction=2, keepdim=True); x.std(0); x.std(); torch.var_mean(x, 1)
    torch.std_mean(x); x.norm(); x.norm(1, dim=1); b.norm(dim=(1, 2), keepdim=True)
    torch.linalg.vector_norm(x, float('inf'), 0); torch.linalg.norm(x, dim=-1); F.normalize(x)
    F.cosine_similarity(x, y); F.pairwise_distance(x, y); torch.cdist(x, y); x.trace(); x.cumsum(1)
    m.cumsum(0); ties.cumprod(1); x.cummax(1); x.cummin(0); x.sort(); x.sort(0, descending=True)
    n.sort(stable=True); x.argsort(1); x.topk(2); x.topk(3, 0, largest=False); x.kthvalue(2)
    x.median(1); x.diff(); x.diff(n=2, dim=0); x.diff(prepend=y, append=p)
    x.detach().histc(4, -1, 1); torch.bucketize(n, i.sort()[0])
    torch.searchsorted(n.sort()[0], at, right=True); torch.isin(n, i)
    """,
    "aten_shapes": """
    x.view(2, -1); b.reshape(8, 6); b.flatten(1); x.unflatten(1, (2, 3)); x.ravel(); x.t(); x.T
    b.mT; b.transpose(0, 2); b.permute(2, 0, 1); im.movedim((0, 3), (2, 1)); b.movedim(0, -1)
    b.swapaxes(0, 1); x[None, :, None]; x[:1].squeeze(); v.expand(3, -1); v.expand_as(x)
    v.broadcast_to(2, 6); x[1]; x[:, 1:-1]; x[::2, 1::3]; x.narrow(1, 2, 3); x.split(4, 1)
    x.split([1, 3]); x.chunk(3, 1); x.unbind(); x.tensor_split(4, 1); x.tensor_split([1, 3], 1)
    torch.cat([x, y], 1); torch.cat([x, n]); torch.stack([x, y], -1); torch.hstack([x, y])
    torch.vstack([x, v]); x.repeat(2, 1, 2); x.tile(2); x.repeat_interleave(2, 1)
    x.repeat_interleave(2); x[:3].repeat_interleave(i, 0, output_size=5); b.flip(0, 2); x.roll(2, 1)
    x.roll(3); x.tril(); b.triu(1); x.diagonal(1); b.diagonal(-1, 2, 1); x.diag_embed(1); u.diag()
    torch.broadcast_tensors(x, v); torch.meshgrid(u, v, indexing='xy'); x.unfold(1, 3, 2)
    b.unfold(1, 2, 2); F.pad(x, (1, -2, 0, 1), value=2); F.pad(b, (2, 1), 'reflect')
    F.pad(im, (1, 2, 2, 0), 'reflect'); F.pad(im, (1, 0, 2, 1), 'replicate')
    F.pad(b, (2, 3), 'circular'); F.pixel_shuffle(im, 2); F.pixel_unshuffle(q, 2)
    F.channel_shuffle(im, 2); torch.slice_scatter(x, z, 1, 0, 6, 2)
    torch.select_scatter(x, v, 0, 1); torch.zeros_like(x); torch.ones_like(n); torch.full_like(x, 2)
    x.new_zeros(3); x.new_full((2,), 3); torch.full((2, 3), 7); torch.ones(3); torch.arange(5)
    torch.arange(1, 2, 0.25); torch.eye(3, 4); torch.linspace(-1, 2, 5)
    torch.tensor([1.0, 2.0]) * s; torch.rand(3) < 1; torch.rand_like(x) >= 0
    torch.randn(3).isfinite(); torch.randperm(5).sort()[0]; torch.randint(3, 4, (2,))
    """,
    "aten_indexing": """
    x[i]; x[:, i]; x[:, -i]; x[i[:, None], label]; im[:, i, :, i]; b[:, i, i]; im[..., at]
    x[torch.arange(4), label]; b[torch.arange(2)[:, None], i]
    x[torch.arange(4)[:, None], torch.arange(6)]; x.as_strided((3, 2), (2, 5), 1)
    (x * 2).T.as_strided((4, 3), (1, 7)); x[:, :1] * x[:, 1:4].sum() + x[:, 4:].sum()
    torch.view_as_real(torch.view_as_complex(q) * torch.polar(p, y)[None] * 2 * p)
    x.index_select(1, i); x.gather(1, at); x.gather(1, at[:2]); x.take_along_dim(at, 1); x.take(at)
    F.embedding(at, w); F.embedding(at, w, padding_idx=2); F.one_hot(label, 6); x.scatter(1, at, z)
    x.scatter(1, at, 2.0); x.scatter_add(1, at // 2, z); x.scatter_reduce(1, at // 2, z, 'amax')
    x.scatter_reduce(1, at // 2, z, 'mean', include_self=False); x.scatter_reduce(1, at, z, 'prod')
    x.index_add(1, i // 2, z, alpha=2); x.index_copy(0, i, y[:3]); x.index_fill(1, i, 2)
    x.index_put((i,), v); x.index_put((i // 2, i), s, accumulate=True); x.index_put((m,), s)
    x.masked_scatter(m, y); put(x, (slice(None), i), z); put(x, m, 2.0); put(x, m[:, 0], 0.0)
    put(x, (slice(None), m[0]), 1.0); put(x, (1, slice(2, 4)), s); put(b, (..., 0), 3.0)
    x.clone().add_(y).mul_(2).clamp_(min=0); x.clone().fill_diagonal_(2)
    x.clone().index_add_(0, i, y[:3])
    put(x, torch.arange(4) != 1, y[:3]); torch.atleast_2d(v); torch.randint_like(n, 3, 4)
    F.embedding_bag(at, w); F.embedding_bag(label, w, i.sort()[0], mode='sum', per_sample_weights=u)
    """,
    "aten_layers": """
    x @ w; b @ w; b @ c; x @ v; u @ x; v.dot(v); x.mv(v); x.mm(w); b.bmm(c); torch.outer(u, v)
    torch.inner(x, y); F.linear(b, x, u); F.linear(x, y); torch.addmm(u, x, w, beta=2, alpha=0.5)
    torch.baddbmm(u, b, c, beta=0.5, alpha=2); torch.baddbmm(u, b, c, beta=0); torch.addbmm(u, b, c)
    torch.addmv(u, x, v); torch.addr(x, u, v); torch.einsum('bij,jk->bik', b, w)
    torch.einsum('...j, j', b, v); torch.tensordot(b, c, ([0, 2], [0, 1]))
    F.bilinear(x, w.T[:, :4], c); F.conv1d(b, k1, u, 2, 1, groups=2); F.conv1d(x, k1, groups=2)
    F.conv2d(im, k2, u, (2, 1), 1, 1, 2); F.conv2d(im, k2, None, 1, 'same', 1, 2)
    F.conv3d(vol, k3, padding=1); F.conv_transpose1d(b, k1, None, 2, 1, 1)
    F.conv_transpose2d(im, k2, u, 2, groups=2); F.conv_transpose3d(vol, k3)
    F.layer_norm(b, [6], v, p[0]); F.layer_norm(b, [4, 6], x, y); F.layer_norm(x, [6])
    F.rms_norm(b, [6], v); F.rms_norm(b, [4, 6], eps=0.1); F.group_norm(im, 2, u, x[:, 0])
    F.instance_norm(im, weight=u); F.batch_norm(im, i.new_ones(4).float(), label + 1.0, u, x[:, 0])
    F.batch_norm(b, None, None, training=True); torch._weight_norm(k1, u.view(4, 1, 1))
    sdpa(q, q * 2, q + 1, is_causal=True); sdpa(b, b * 2, b, scale=0.5)
    sdpa(q, kv, kv * 2, enable_gqa=True); sdpa(q, q, q, m[:1] & (d[:, None] > 0))
    sdpa(q, q, q, w @ x); sdpa(x, y, p); sdpa(vol, vol * 2, vol); sdpa(q, q[:1], q[:1])
    F.cross_entropy(x, label)
    F.cross_entropy(x, label, d.abs().float(), ignore_index=2, label_smoothing=0.1)
    F.cross_entropy(c, at.T[:2], reduction='none')
    F.cross_entropy(x, p.softmax(1), label_smoothing=0.1); F.nll_loss(x, label, reduction='sum')
    F.nll_loss(c, at.T[:2]); F.mse_loss(x, y); F.l1_loss(x, y, reduction='none')
    F.smooth_l1_loss(x, y, beta=0.5); F.huber_loss(x, y, 'sum')
    F.kl_div(x, p, reduction='batchmean'); F.kl_div(x, y, reduction='sum', log_target=True)
    F.binary_cross_entropy(p, m.float())
    F.binary_cross_entropy_with_logits(x, p, pos_weight=d.abs().float())
    F.soft_margin_loss(x, n.sign().float()); F.margin_ranking_loss(x, y, n.sign(), 0.5)
    """,
    "aten_windows": """
    F.max_pool1d(b, 2); F.max_pool2d(im, 3, 2, 1)
    F.max_pool2d(im.round(), (2, 3), ceil_mode=True, return_indices=True)
    F.max_pool2d(im, 2, 1, dilation=2); F.max_pool3d(vol, 2, return_indices=True)
    F.adaptive_max_pool1d(b, 4); F.adaptive_max_pool2d(im, (3, 4)); F.avg_pool1d(b, 3, 2, 1)
    F.avg_pool2d(im, 2); F.avg_pool3d(vol, 2); F.avg_pool2d(im, 3, 2, 1, True, False)
    F.avg_pool2d(im, 3, 2, 1, True); F.avg_pool2d(im, 2, divisor_override=3)
    F.adaptive_avg_pool1d(b, 1); F.adaptive_avg_pool2d(im, (3, 2)); F.adaptive_avg_pool2d(im, 1)
    F.adaptive_avg_pool3d(vol, 3); F.interpolate(b, 9); F.interpolate(im, scale_factor=2)
    F.interpolate(vol, scale_factor=1.5); F.interpolate(im, (4, 9), mode='nearest-exact')
    F.interpolate(b, 4, mode='linear')
    F.interpolate(im, (9, 4), mode='bilinear', align_corners=True)
    F.interpolate(im, scale_factor=1.7, mode='bilinear'); F.interpolate(im, (5, 9), mode='bicubic')
    F.interpolate(im, (3, 4), mode='bicubic', antialias=True)
    F.interpolate(im, (3, 9), mode='bilinear', antialias=True)
    F.interpolate(vol, 3, mode='trilinear'); F.interpolate(im, 3, mode='area')
    F.unfold(im, (3, 2), padding=1, stride=2); F.unfold(im, 2, dilation=2); F.fold(b, (3, 4), 2)
    F.fold(b, (3, 5), 2, padding=(0, 1), stride=(1, 2))
    F.grid_sample(im, grid, align_corners=False)
    F.grid_sample(im, grid, padding_mode='border', align_corners=True)
    F.grid_sample(im, grid, 'nearest', align_corners=False)
    """,
}


def put(tensor, index, value):
    tensor = tensor.clone()
    tensor[index] = value
    return tensor


class Case(torch.nn.Module):
    FUNCTIONS = {"torch": torch, "F": torch.nn.functional, "put": put}
    FUNCTIONS["sdpa"] = torch.nn.functional.scaled_dot_product_attention

    def __init__(self, text, values):
        super().__init__()
        self.text = text
        self.names = sorted(set(re.findall(r"(?<![.\w'])\w+", text)) & values.keys())
        for name in self.names:
            if values[name].is_floating_point():
                self.register_parameter(name, torch.nn.Parameter(values[name].clone()))
            else:
                self.register_buffer(name, values[name].clone())

    def forward(self):
        results = eval(
            self.text, self.FUNCTIONS | {name: getattr(self, name) for name in self.names}
        )
        return results if isinstance(results, tuple | list) else [results]


class Group(torch.nn.Module):
    """Gives a weighted sum of all results, and then each of them."""

    def __init__(self, texts):
        super().__init__()
        values = tensors()
        # Named so that a gradient's name shows its case.
        names = (f"{i}_" + re.sub(r"\W+", "_", text) for i, text in enumerate(texts))
        self.cases = torch.nn.ModuleDict(zip(names, (Case(t, values) for t in texts), strict=True))

    def forward(self, weights):
        results = [
            one.to(torch.float64, copy=True) for case in self.cases.values() for one in case()
        ]
        terms = torch.cat([one.flatten() for one in results if one.requires_grad])
        return terms @ weights[: len(terms)], *results


def prepare(name):
    """The module, its batch, and PyTorch's step."""
    texts = [text.strip() for text in re.split(r"[;\n]", GROUPS[name]) if text.strip()]
    group = Group(texts)
    results = [(case.text, one) for case in group.cases.values() for one in case()]
    batch = {"weights": torch.randn(sum(one.numel() for _, one in results), dtype=torch.float64)}
    cuts = {
        name: ["dp", "tp", *[-1] * parameter.ndim][: parameter.ndim]
        for name, parameter in group.named_parameters()
    }
    labels = ["the loss", *(text for text, _ in results)]
    return group, batch, run_step(group, batch, cuts, labels)
