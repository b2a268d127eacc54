"""The ops that exported PyTorch models need."""

import torch
from peer import require, torch_call
from torch.nn import functional


@torch_call("full")
def full(shape, value, dtype):
    return torch.full(shape, value, dtype=getattr(torch, dtype))


@torch_call("arange")
def arange(start, end, step, dtype):
    require(dtype != "uint8", "a negative float has no value in uint8")
    return torch.arange(start, end, step, dtype=torch.float64).to(getattr(torch, dtype))


@torch_call("uniform", values=False)
def uniform(shape, dtype):
    return torch.rand(shape, dtype=getattr(torch, dtype))


@torch_call("scaled_dot_product_attention", slack=2)
def attention(q, k, v, mask=None, *, dropout_p, is_causal, scale):
    require(dropout_p == 0, "the random values differ")
    require(scale >= 0, "PyTorch scales before it masks, and takes a root")
    return functional.scaled_dot_product_attention(
        q, k, v, mask, is_causal=is_causal, scale=scale or None, enable_gqa=True
    )


@torch_call("cross_entropy_loss")
def cross_entropy_loss(logits, target, weight=None, **attrs):
    require((target != attrs["ignore_index"]).any(), "PyTorch's mean is NaN")
    return functional.cross_entropy(logits, target.long(), weight, **attrs)


@torch_call("grouped_matmul")
def grouped_matmul(x, weight, offsets):
    *groups, rest = x.tensor_split(offsets.tolist())
    products = [rows @ matrix for rows, matrix in zip(groups, weight, strict=True)]
    return torch.cat([*products, x.new_zeros(len(rest), weight.shape[2])])


@torch_call("histc")
def histc(x, bins, min, max):
    return torch.histc(x if x.dtype == torch.float64 else x.float(), bins, min, max).to(x.dtype)


@torch_call("cumprod")
def cumprod(x, dim, exclusive, reverse):
    rows = (x.flip(dim) if reverse else x).movedim(dim, -1)
    if exclusive:
        rows = functional.pad(rows, [1, -1], value=1)
    out = rows.cumprod(-1, dtype=x.dtype).movedim(-1, dim)
    return out.flip(dim) if reverse else out


def along_rows(function, x, axis):
    """Calls a function of [batch, 1, length] on each row along an axis."""
    rows = x.movedim(axis, -1)
    results = function(rows.reshape(-1, 1, rows.shape[-1]))
    results = results if isinstance(results, tuple) else [results]
    return [one.reshape(*rows.shape[:-1], -1).movedim(-1, axis) for one in results]


@torch_call("max_pool")
def max_pool(x, kernel_size, axis, stride, padding, dilation, ceil_mode, adaptive):
    def pool(rows):
        if adaptive:
            return torch.adaptive_max_pool1d(rows, kernel_size)
        out = torch.max_pool1d_with_indices(rows, kernel_size, stride, padding, dilation, ceil_mode)
        require(out[0].isfinite().all(), "a window holds only padding")
        return out

    return along_rows(pool, x, axis)


@torch_call("avg_pool")
def avg_pool(x, kernel_size, axis, stride, padding, dilation, ceil_mode, adaptive, exclusive):
    def pool(rows):
        if adaptive:
            return torch.adaptive_avg_pool1d(rows, kernel_size)
        require(dilation == 1, "PyTorch has no dilation here")
        return torch.avg_pool1d(rows, kernel_size, stride, padding, ceil_mode, not exclusive)

    return along_rows(pool, x, axis)


@torch_call("interpolate")
def interpolate(x, size, axis, mode, scale, align_corners, antialias):
    def resample(rows):
        images, scales = rows.unsqueeze(2), (None, scale if scale > 0 else None)
        require(scale <= 0 or int(rows.shape[-1] * scale) == size, "the scale and size disagree")
        require(size != rows.shape[-1] or scale in (0, 1), "PyTorch copies x")
        if mode.startswith("nearest"):
            name = "upsample_nearest2d" if mode == "nearest" else "_upsample_nearest_exact2d"
            return getattr(torch.ops.aten, name)(images, [1, size], *scales)
        name = f"_upsample_bi{mode}2d_aa" if antialias else f"upsample_bi{mode}2d"
        return getattr(torch.ops.aten, name)(images, [1, size], align_corners, *scales)

    return along_rows(resample, x, axis)


def convolution(x, weight, attrs, output_padding=None):
    rank = x.ndim - 2
    plain = attrs["padding_algorithm"] == "EXPLICIT" and not attrs["data_format"].endswith("C")
    require(plain and len(attrs["paddings"]) <= rank, "conv2d's calls cover the other forms")
    geometry = [attrs["strides"] or [1], attrs["paddings"] or [0], attrs["dilations"] or [1]]
    transposed = output_padding is not None
    return torch.convolution(
        x, weight, None, *geometry, transposed, output_padding or [0], attrs["groups"]
    )


@torch_call("conv1d")
def conv1d(x, weight, **attrs):
    return convolution(x, weight, attrs)


@torch_call("conv1d_transpose", "conv3d_transpose")
def conv_transpose(x, weight, **attrs):
    require(not attrs["output_size"], "PyTorch takes only output_padding")
    return convolution(x, weight, attrs, attrs["output_padding"])


@torch_call("safe_softmax")
def safe_softmax(x, axis):
    return torch.ops.aten._safe_softmax(x, axis)


@torch_call("torch_embedding")
def embedding(weight, x, padding_idx):
    return torch.embedding(weight, x, padding_idx)


@torch_call("leaky_relu")
def leaky_relu(x, negative_slope):
    """Paddle's CPU kernel has another gradient at 0."""
    return functional.leaky_relu(x, negative_slope)
